"""Pairs one leg's fills into round trips, and measures how far the price went during each."""

import numpy as np

from fxbt.core.arrays import Ints
from fxbt.core.long_arrays import blocks, located, picked
from fxbt.engine.backtest import LegHistory
from fxbt.kernels.records import Records

_FIELDS = ("entry_fill", "exit_fill", "peak_lots", "adverse_halfticks", "favourable_halfticks")
TRIP = np.dtype([(name, np.int64) for name in _FIELDS])


def round_trips(fills: Records, own: Ints, leg: LegHistory) -> Records:
    """The trips that have ended. `own` indexes the leg's fills, without those of rolls."""
    exits = own[fills["ends_trip"][own] != 0]
    trips = np.zeros(len(exits), TRIP)
    if not len(trips):
        return trips
    after = fills["lots"][own].cumsum()
    starts = np.flatnonzero((after != 0) & (np.sign(after) != np.sign(np.r_[0, after[:-1]])))
    peaks = np.maximum.reduceat(np.abs(after), starts) * np.sign(after[starts])
    trips["entry_fill"], trips["exit_fill"] = own[starts[: len(exits)]], exits
    trips["peak_lots"] = peaks[: len(exits)]

    assert leg.ranges
    ends = np.c_[trips["entry_fill"], exits]
    bars = located(leg.open_ns, fills["open_ns"][ends])
    ends_ns = picked(leg.open_ns, bars.clip(max=len(leg.open_ns) - 1))
    adjust_ticks = leg.ranges.adjust_ticks.at(ends_ns.ravel()).astype(np.int64).reshape(-1, 2)
    entry, exit_ = (fills["price_halfticks"][ends] + 2 * adjust_ticks).T
    # Of the exit's bar only the fill is known to have come before the exit.
    reaches = []
    for side, furthest in zip((1, -1), _extremes_halfticks(leg, bars), strict=True):
        furthest = np.where(bars[:, 0] < bars[:, 1], furthest, side * entry)
        reaches.append(np.maximum(np.maximum(furthest, side * exit_) - side * entry, 0))
    is_long = trips["peak_lots"] > 0
    trips["favourable_halfticks"] = np.where(is_long, *reaches)
    trips["adverse_halfticks"] = np.where(~is_long, *reaches)
    return trips


def _extremes_halfticks(leg: LegHistory, spans: Ints) -> Ints:
    """The highest adjusted price in each span of bars, and the lowest negated.

    The spans are [trips, 2] and ascend. What an empty one gets means nothing.
    """
    ranges, found = leg.ranges, np.full((2, len(spans)), np.iinfo(np.int64).min)
    assert ranges
    firsts, ends = np.ascontiguousarray(spans.T)
    for part in blocks(leg.open_ns, ranges.high_ticks, ranges.low_ticks):
        own = slice(ends.searchsorted(part.start, "right"), firsts.searchsorted(part.stop))
        if own.start >= own.stop:
            continue
        edges = (spans[own].clip(part.start, part.stop) - part.start).ravel()
        adjust_ticks = ranges.adjust_ticks.at_ascending(leg.open_ns[part]).astype(np.int64)
        for row, (side, ticks) in enumerate([(1, ranges.high_ticks), (-1, ranges.low_ticks)]):
            halfticks = np.r_[2 * side * (ticks[part] + adjust_ticks), 0]
            found[row, own] = np.maximum(
                found[row, own], np.maximum.reduceat(halfticks, edges)[::2]
            )
    return found
