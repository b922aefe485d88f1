"""NumPy views of the structs in csrc/. The extension reports the layouts, so they cannot drift."""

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
ACTION, BAR, FILL, MARK = (DTYPES[struct] for struct in ("Action", "Bar", "Fill", "Mark"))

# In the order of the enums in step.h.
ORDER_KINDS = ("market", "limit", "ioc")
LIQUIDITIES = ("maker", "taker")
REASONS = ("signal", "roll")
OVERFLOWED, BAD_DECISION = 1, 2


def record(struct: str, **values: Any) -> Records:
    """One struct, zero wherever no value is given."""
    result = np.zeros(1, DTYPES[struct])
    for name, value in values.items():
        result[name] = value
    return result


def as_bytes(records: Records) -> Records:
    """Kernels take structs as bytes shaped [count, size], which torch can hold too."""
    if records.dtype.names is None:
        return records
    return records.reshape(-1).view(np.uint8).reshape(records.size, records.dtype.itemsize)
