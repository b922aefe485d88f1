"""Pairs one leg's fills into round trips, and measures how far the price went during each."""

import numpy as np

from fxbt.core.arrays import Ints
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
    adjust_ticks = leg.ranges.adjust_ticks.at(leg.open_ns).astype(np.int64)
    ends = fills[np.c_[trips["entry_fill"], exits]]
    bars = leg.open_ns.searchsorted(ends["open_ns"])
    entry, exit_ = (
        ends["price_halfticks"] + 2 * adjust_ticks[bars.clip(max=len(adjust_ticks) - 1)]
    ).T
    # Of the exit's bar only the fill is known to have come before the exit.
    reaches = []
    for side, ticks in (1, leg.ranges.high_ticks), (-1, leg.ranges.low_ticks):
        furthest = np.maximum.reduceat(np.r_[2 * side * (ticks + adjust_ticks), 0], bars.ravel())[
            ::2
        ]
        furthest = np.where(bars[:, 0] < bars[:, 1], furthest, side * entry)
        reaches.append(np.maximum(np.maximum(furthest, side * exit_) - side * entry, 0))
    is_long = trips["peak_lots"] > 0
    trips["favourable_halfticks"] = np.where(is_long, *reaches)
    trips["adverse_halfticks"] = np.where(~is_long, *reaches)
    return trips
