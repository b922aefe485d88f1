"""NumPy views of the structs in csrc/. The extension reports the layouts, so they cannot drift."""

from collections.abc import Sequence
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fxbt.kernels import _cpu

Records = NDArray[Any]


def _dtype(struct: str) -> np.dtype[np.void]:
    size, fields = _cpu.LAYOUTS[struct]
    return np.dtype(
        {
            "names": [name for name, _, _, _ in fields],
            "formats": [(code, count) if count else code for _, code, count, _ in fields],
            "offsets": [offset for _, _, _, offset in fields],
            "itemsize": size,
        }
    )


DTYPES = {struct: _dtype(struct) for struct in _cpu.LAYOUTS}
ACTION, BAR, BOOK, FILL, ROW = (DTYPES[s] for s in ("Action", "Bar", "Book", "Fill", "Row"))
BOOK_DEPTH: int = _cpu.BOOK_DEPTH

# In the order of the enums in csrc/.
ORDER_KINDS = ("market", "limit", "ioc")
LIQUIDITIES = ("maker", "taker")
REASONS = ("signal", "roll", "stop", "target", "risk")
MATCHES = ("bar", "level", "queue", "cross")
CAUSES = (
    *("none", "volume_cap", "book_depth", "stop", "target", "volatility", "kelly"),
    *("position_limit", "var", "margin", "session_end", "margin_call", "daily_loss", "drawdown"),
    *("warm_up", "feed_gap", "stale_feed", "kill_switch"),
)
RULE_KINDS = ("sma", "breakout", "meanrev")
OVERFLOWED = 1

_STRUCT_CODES = {"u1": "B", "u2": "H", "u4": "I", "i4": "i", "i8": "q", "f4": "f", "f8": "d"}


def record(struct: str, **values: Any) -> Records:
    """One struct, zero wherever no value is given."""
    result = np.zeros(1, DTYPES[struct])
    for name, value in values.items():
        result[name] = value
    return result


def packer(layout: np.dtype[np.void], *names: str) -> Struct:
    """Packs and unpacks these fields of one record, or all of them, faster than NumPy can.

    The fields must be single numbers, named in the order that they lie in.
    """
    assert layout.fields is not None
    form, end = "<", 0
    for name in names or layout.fields:
        kind, offset = layout.fields[name][:2]
        if offset < end:
            raise ValueError(f"{name} lies before the field that is named before it")
        form += "x" * (offset - end) + _STRUCT_CODES[f"{kind.kind}{kind.itemsize}"]
        end = offset + kind.itemsize
    return Struct(form + "x" * (layout.itemsize - end))


def stacked(parts: Sequence[Records]) -> Records:
    """np.concatenate would drop the bytes between the fields that Python knows."""
    if len(parts) == 1 or parts[0].dtype.names is None:
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    return np.concatenate([as_bytes(part) for part in parts]).view(parts[0].dtype)[:, 0]


def joined_books(
    books: Sequence[Records | None], bar_counts: Sequence[int]
) -> tuple[Records, NDArray[np.int64]]:
    """The books of the legs that have them, and each bar's index among those, or -1."""
    has_book = np.repeat([own is not None for own in books], bar_counts)
    indices = np.full(len(has_book), -1)
    indices[has_book] = np.arange(np.count_nonzero(has_book))
    return np.concatenate([np.zeros(0, BOOK), *(own for own in books if own is not None)]), indices


def as_bytes(records: Records) -> Records:
    """Kernels take structs as bytes shaped [count, size], which torch can hold too."""
    if records.dtype.names is None:
        return records
    return records.reshape(-1).view(np.uint8).reshape(records.size, records.dtype.itemsize)
