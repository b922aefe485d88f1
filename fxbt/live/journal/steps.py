"""What the journal says of each bar: part of its format, version 1, so this may not change."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

# Then come the bar with its columns and book, the fills, each fill's leg, and the notes.
STEP = np.dtype(
    [
        ("leg", "<u2"),
        ("is_late", "u1"),
        ("imposed", "u1"),
        ("chosen", "<u4"),
        ("fills", "<u2"),
        ("notes", "<u2"),
        ("q_gap", "<f4"),
        ("position_lots", "<i8"),
        ("net_pnl", "<f8"),
        ("equity", "<f8"),
        ("target_lots", "<i8"),
        ("offset_ticks", "<i8"),
        ("kind", "u1"),
        ("reason", "u1"),
    ]
)
STEP_FORM = struct.Struct("<HBBIHHfqddqqBB")
FILL_FORM = struct.Struct("<4qd4qd")  # as Fill in ledger.h
LEG_BYTES, NOTE_BYTES = 4, 40
_SIZES = struct.Struct("<H6xHH")


def split_steps(
    content: bytes, row_bytes: Sequence[int]
) -> Iterator[tuple[int, bytes, bytes, bytes, bytes]]:
    """Each step's leg, its head with its bar, its fills, their legs, and its notes."""
    start = 0
    while start < len(content):
        leg, fills, notes = _SIZES.unpack_from(content, start)
        at_fills = start + STEP_FORM.size + row_bytes[leg]
        at_legs = at_fills + fills * FILL_FORM.size
        at_notes = at_legs + fills * LEG_BYTES
        head, start = content[start:at_fills], at_notes + notes * NOTE_BYTES
        yield (
            leg,
            head,
            content[at_fills:at_legs],
            content[at_legs:at_notes],
            content[at_notes:start],
        )
