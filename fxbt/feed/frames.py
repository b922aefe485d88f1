"""The binary layouts and limits that the history and stream protocols share."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from fxbt.data.books import BEST
from fxbt.data.ticks import MAX_TICKS
from fxbt.kernels.records import BOOK, Records

MAX_FRAME_BYTES = 16 << 20

# Spelled out, not derived from the kernels' struct: that may change, and this may not.
WIRE_BAR = np.dtype(
    [
        ("open_ns", "<i8"),
        ("close_ns", "<i8"),
        ("open_ticks", "<i8"),
        ("high_ticks", "<i8"),
        ("low_ticks", "<i8"),
        ("close_ticks", "<i8"),
        ("volume", "<f8"),
        ("adjust_ticks", "<i8"),
        ("roll_open_ticks", "<i8"),
        ("contract", "<i8"),
    ]
)
WIRE_BOOK = np.dtype(
    [
        ("touch_ticks", "<i8", 2),
        ("level_ticks", "<i8", 20),
        ("level_size", "<f8", 20),
        ("crossed_ticks", "<i8", 2),
        ("spare_size", "<f8", 2),
    ]
)
TICK_FIELDS = tuple(name for name in WIRE_BAR.names or () if name.endswith("_ticks"))

Count = Annotated[int, Meta(ge=0, le=2**62)]


class WireError(ValueError):
    """A message does not follow the protocol."""


def checked_books(frame: memoryview) -> Records:
    """Decodes a frame of books, and raises WireError for any that a kernel could not trust."""
    books = np.frombuffer(frame, WIRE_BOOK).astype(BOOK, copy=False)
    for name in WIRE_BOOK.names or ():
        lowest, highest = (-MAX_TICKS, MAX_TICKS) if name.endswith("_ticks") else (0, np.inf)
        if not lowest <= books[name].min() <= books[name].max() <= highest:
            raise WireError(f"a book whose {name} is out of range")
    bid, ask = books["level_ticks"][:, BEST].T
    has_bid, has_ask = books["level_size"][:, BEST].T > 0
    if np.any((has_bid != has_ask) | (has_bid & (bid > ask))):
        raise WireError("a book that is crossed or has one side")
    return books
