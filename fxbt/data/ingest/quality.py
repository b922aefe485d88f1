"""Finds anomalies in bars. They are counted and reported, and changed only on request."""

import numpy as np

from fxbt.core.arrays import Ints, Mask
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data.locations import DataWarning
from fxbt.data.raw_bars import PRICES, RawBars, refuse
from fxbt.data.sessions import DAY_NS, SECOND_NS

INCONSISTENT = "have a price outside their high and low"
FILLERS = "are fillers, with one price and no volume"
_HOUR_NS = 3600 * SECOND_NS
_SATURDAY = 2  # as days since 1970, modulo 7


def priced(rows: RawBars) -> RawBars:
    """Drops rows with no prices, which some vendors write for a holiday.

    A row that lacks only some of its prices is damaged, and is refused.
    """
    absent = np.isnan(rows.prices)
    empty = np.all(absent, axis=0)
    refuse(
        absent.any(axis=0) & ~empty,
        rows.locate,
        lambda row: f"the {PRICES[int(absent[:, row].argmax())]} price is missing",
    )
    if empty.all():
        raise InputError(f"{rows.locate(0)}: neither this bar nor any other has prices")
    rows.warn(empty, "have no prices and were skipped")
    return rows.take(~empty)


def inconsistent(rows: RawBars) -> Mask:
    """Which bars, or their asks, have a price outside their high and low."""
    flagged = rows.inconsistent()
    if (asks := rows.stated.get("asks")) is not None:
        flagged |= (asks[:, 1] < asks.max(axis=1)) | (asks[:, 2] > asks.min(axis=1))
    return flagged


def fillers(rows: RawBars) -> Mask:
    """Which bars are fillers, with one price and no volume.

    In a file with no volume at all, a filler cannot be told from a quiet bar, so none is flagged.
    """
    is_idle = (rows.volume == 0) & (rows.prices[1] == rows.prices[2])
    return is_idle & bool(np.any(rows.volume > 0)) & (rows.format_info.bar_spec.price != "mid")


def lacks_volume(rows: RawBars) -> Mask:
    """Which bars have no valid volume, in a file where others do."""
    return ~(rows.volume >= 0) & (not np.isnan(rows.volume).all())


def gaps(open_ns: Ints, close_ns: Ints, least_ns: int) -> tuple[int, list[DataWarning]]:
    """Counts pauses of `least_ns` or more, and gives a warning that names the longest.

    Weekends and a break that comes on most days do not count.
    """
    after = np.flatnonzero(open_ns[1:] - close_ns[:-1] >= least_ns)
    start_ns, end_ns = close_ns[after], open_ns[after + 1]
    if not len(after):
        return 0, []
    days = open_ns // DAY_NS
    saturday_noons = [
        (ns - _SATURDAY * DAY_NS - DAY_NS // 2) // (7 * DAY_NS) for ns in (start_ns, end_ns)
    ]
    is_usual = (saturday_noons[0] < saturday_noons[1]) & (end_ns - start_ns < 3 * DAY_NS)
    is_usual &= np.mean(days % 7 == _SATURDAY) < 0.07
    # A break keeps its local time, so in UTC it ends at two times of day in a year.
    _, ending, counts = np.unique(end_ns % DAY_NS, return_inverse=True, return_counts=True)
    most_days = max(2, (np.count_nonzero(np.diff(days)) + 1) / 5)
    is_usual |= (
        (counts[ending] >= most_days)
        & (end_ns - start_ns < DAY_NS)
        & (end_ns - start_ns >= _HOUR_NS / 4)
    )
    if is_usual.all():
        return 0, []
    count = int(np.count_nonzero(~is_usual))
    longest = np.argmax(np.where(is_usual, 0, end_ns - start_ns))
    noun = "gaps" if count > 1 else "gap"
    text = (
        f"{count:,} {noun} beside weekends and daily breaks, left unfilled "
        f"(longest: {iso(start_ns[longest])} to {iso(end_ns[longest])})"
    )
    return count, [DataWarning(text)]
