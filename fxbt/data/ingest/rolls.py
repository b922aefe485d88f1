"""Rolls futures: makes one tradable series from the bars of many contracts."""

from dataclasses import dataclass

import numpy as np

from fxbt.core.arrays import Floats, Ints, Mask
from fxbt.core.clock import iso
from fxbt.data.ticks import MAX_TICKS


@dataclass(frozen=True)
class Rolled:
    """The price adjustments of a rolled series. The arrays have one entry for each kept row."""

    adjust_ticks: Ints
    roll_open_ticks: Ints
    warnings: list[str]


def front_month(open_ns: Ints, days: Ints, expiries: Ints, volume: Floats) -> Mask:
    """Which rows are the front month. Rows are in time order, and `days` are their sessions.

    Each session trades the previous session's volume leader, so no choice uses a later bar.
    """
    months, contracts = np.unique(expiries, return_inverse=True)
    _, session = np.unique(days, return_inverse=True)
    totals = np.bincount(session * len(months) + contracts, volume, (session[-1] + 1) * len(months))
    present = np.bincount(session * len(months) + contracts, minlength=len(totals)) > 0
    leaders = np.where(present, totals, -1).reshape(-1, len(months)).argmax(axis=1)
    at_start = open_ns == open_ns[0]
    # A start chosen on one bar can be wrong, so the first boundary alone may move backward.
    front = np.r_[contracts[at_start][volume[at_start].argmax()], np.maximum.accumulate(leaders)]
    return contracts == front[session]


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
        if len(later):
            roll_opens[bar] = opens[later[0]]
        else:
            roll_opens[bar] = closes[last]
            warnings.append(
                f"{when} the old contract has no next bar, so it trades at its last close"
            )
    if len(warnings) > 4:
        warnings[2:] = [f"{len(warnings) - 2} more such gaps at later rolls"]
    return Rolled(shifts.cumsum(), roll_opens, warnings)
