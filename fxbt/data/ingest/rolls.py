"""Rolls futures: makes one tradable series from the bars of many contracts."""

import math
from dataclasses import dataclass

import numpy as np

from fxbt.core.arrays import Floats, Ints, Mask
from fxbt.core.clock import LATEST_NS, iso
from fxbt.data.ticks import MAX_TICKS

_HOUR_NS = 3600 * 10**9
# A contract that leads for this many sessions in a row is followed, whatever its expiry.
_LASTING_LEAD_SESSIONS = 3
_NEAR_MONTHS = 3
# A contract that is due to expire, and has no bar this far into a session, is taken to have.
_EXPIRED_AFTER_NS = 4 * _HOUR_NS
# An open that comes this long after a roll is of another day, and cannot be the roll's price.
_ANOTHER_DAY_NS = 20 * _HOUR_NS


@dataclass(frozen=True)
class Rolled:
    """The price adjustments of a rolled series. The arrays have one entry for each kept row."""

    adjust_ticks: Ints
    roll_open_ticks: Ints
    warnings: list[str]


def front_month(open_ns: Ints, close_ns: Ints, days: Ints, expiries: Ints, volume: Floats) -> Mask:
    """Which rows are the front month. Rows are in time order, and `days` are their sessions.

    Each session's contract is chosen by the volumes of earlier ones, so no choice uses a later bar.
    """
    months, contracts = np.unique(expiries, return_inverse=True)
    _, firsts, session = np.unique(days, return_index=True, return_inverse=True)
    cells, shape = session * len(months) + contracts, (len(firsts), len(months))
    totals = np.bincount(cells, volume, math.prod(shape))
    first_bars_ns = np.full(len(totals), LATEST_NS)
    np.minimum.at(first_bars_ns, cells, open_ns)
    volumes = np.where(first_bars_ns < LATEST_NS, totals, -1).reshape(shape)
    first_bars_ns, overdue_ns = first_bars_ns.reshape(shape), open_ns[firsts] + _EXPIRED_AFTER_NS
    next_months = open_ns[firsts].astype("M8[ns]").astype("M8[M]").astype(np.int64) + 1
    leaders, ends = volumes.argmax(axis=1).tolist(), np.r_[firsts[1:], len(days)]

    at_start = open_ns == open_ns[0]
    # A start chosen on one bar can be wrong, so the first session's leader is followed at once.
    fronts = [contracts[at_start][volume[at_start].argmax()], leaders[0]]
    is_waiting, sessions_led = np.zeros(len(days), bool), 1
    for day in range(1, len(leaders)):
        front, leader = fronts[-1], leaders[day]
        # A contract can lead until it expires, which is in its month or the one before.
        is_silent = first_bars_ns[day, front] >= overdue_ns[day]
        heirs = volumes[day - 1, front + 1 :]
        if is_silent and months[front] <= next_months[day] and heirs.max(initial=-1) >= 0:
            heir, rows = front + 1 + heirs.argmax(), slice(firsts[day], ends[day])
            is_overdue = close_ns[rows] >= overdue_ns[day]
            is_alone = (contracts[rows] == heir) & (open_ns[rows] < first_bars_ns[day, front])
            if np.any(is_overdue & is_alone):
                fronts[-1] = front = heir
                is_waiting[rows] = ~is_overdue
        sessions_led = sessions_led + 1 if leader == leaders[day - 1] else 1
        moves = sessions_led >= _LASTING_LEAD_SESSIONS or (
            leader > front and _is_roll(volumes[day - 1], volumes[day], front, leader, months)
        )
        fronts.append(leader if moves else front)
    return (contracts == np.array(fronts)[session]) & ~is_waiting


def _is_roll(before: Floats, now: Floats, front: int, leader: int, months: Ints) -> bool:
    """Whether a later contract's lead is the market moving on, and not one day's large trade.

    `before` and `now` are each contract's volume in two sessions, or -1 where it had no bar.
    """
    took_over = now[front] <= before[front] / 2 and now[leader] >= before[front] / 4
    was_next = before[leader] == before[front + 1 :].max()
    is_near = months[leader] - months[front] <= _NEAR_MONTHS
    return bool(took_over or (was_next and (is_near or before[leader] >= before[front] / 3)))


def stitch(
    open_ns: Ints,
    contracts: Ints,
    opens: Ints,
    closes: Ints,
    kept: Mask,
    stated: Floats | None = None,
) -> Rolled:
    """Price each change of contract among the kept rows, using the rows that were not kept too.

    `stated` is each row's shift and roll open in ticks, or NaN, where a file has settled them.
    """
    rows = np.flatnonzero(kept)
    shifts, roll_opens = np.zeros((2, len(rows)), np.int64)
    warnings = []
    for bar in np.flatnonzero(contracts[rows[1:]] != contracts[rows[:-1]]) + 1:
        last, first = rows[bar - 1], rows[bar]
        if stated is not None and np.all(np.abs(stated[:, first]) < MAX_TICKS):
            shifts[bar], roll_opens[bar] = stated[:, first]
            continue
        old = np.flatnonzero(contracts == contracts[last])
        new = np.flatnonzero(contracts == contracts[first])
        later, old, new = old[old > last], old[old <= last], new[new < first]
        _, in_old, in_new = np.intersect1d(open_ns[old], open_ns[new], True, return_indices=True)
        when = f"at the roll of {iso(open_ns[first])}"
        if len(in_old):
            shifts[bar] = closes[old[in_old[-1]]] - closes[new[in_new[-1]]]
        else:
            shifts[bar] = closes[last] - opens[first]
            warnings.append(f"{when} the contracts share no bar, so the whole gap is adjusted away")
        if len(later) and open_ns[later[0]] - open_ns[first] < _ANOTHER_DAY_NS:
            roll_opens[bar] = opens[later[0]]
        else:
            roll_opens[bar] = closes[last]
            warnings.append(
                f"{when} the old contract has no next bar, so it trades at its last close"
            )
    if len(warnings) > 4:
        warnings[2:] = [f"{len(warnings) - 2} more such gaps at later rolls"]
    return Rolled(shifts.cumsum(), roll_opens, warnings)
