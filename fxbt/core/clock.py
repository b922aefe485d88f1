"""Times, which are UTC nanoseconds since 1970 everywhere in fxbt."""

import numpy as np

FIRST_YEAR, LAST_YEAR = 1900, 2199
EARLIEST_NS, LATEST_NS = (
    int(np.datetime64(str(year), "ns").astype(np.int64)) for year in (FIRST_YEAR, LAST_YEAR + 1)
)


def iso(time_ns: int | np.integer) -> str:
    """A time as ISO 8601 text in UTC, with no trailing zeros in its fraction of a second."""
    text = str(np.datetime64(int(time_ns), "ns"))
    return text.rstrip("0").removesuffix(".") + "Z"
