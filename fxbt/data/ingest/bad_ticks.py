"""Finds prices that are far from those around them. They are reported, and never changed.

Distances are differences and not ratios, since back-adjusted prices pass through zero.
"""

from dataclasses import dataclass

import numpy as np

from fxbt.core.arrays import Floats, Ints, Mask
from fxbt.core.clock import iso
from fxbt.data.ticks import infer_tick

LONGEST_RUN = 5
# A bad tick is this many usual ranges from its neighbours, and this share of their price.
_LEAST_RANGES, _LEAST_SHARE = 25, 0.02
# With no bars beyond it or no usual range to go by, the share must be this large.
_DOUBTFUL_SHARE = 0.25
# Where prices are positive, one that is out by this ratio need be only this many ranges away.
_GROSS_RATIO, _GROSS_RANGES = 3, 5
# A gap that lasts is reported from just under the ratio of the commonest split.
_JUMP_RATIO, _JUMP_RANGES = 1.8, 8
_LEAST_TICKS = 5
_BLOCK = 32
_MOST_NAMED = 3


@dataclass(frozen=True)
class Suspects:
    """The bad ticks and the lasting jumps of a series, as ascending positions in it."""

    bad: Ints
    prices: Floats  # of each bad tick
    neighbours: Floats  # the price around each
    jumps: Ints

    def warnings(self, prices: Floats, time_ns: Ints) -> dict[str, Mask]:
        """The end of each sentence "N of M bars ...", and the bars that it is about."""
        found: dict[str, Ints] = {}
        runs = np.split(np.arange(len(self.bad)), np.flatnonzero(np.diff(self.bad) > 1) + 1)
        if len(self.bad):
            distances = np.abs(self.prices - self.neighbours)
            runs.sort(key=lambda run: -distances[run].max())
            for run in runs[:_MOST_NAMED]:
                found[f"look like a bad tick: {self.described(run[0], time_ns)}"] = self.bad[run]
            if rest := runs[_MOST_NAMED:]:
                text = "look like bad ticks, far from the prices around them"
                found[text] = self.bad[np.concatenate(rest)]
        for bar in self.jumps[:_MOST_NAMED]:
            step = f"from {prices[3, bar - 1]:.10g} to {prices[0, bar]:.10g} at {iso(time_ns[bar])}"
            found[f"jump {step} and stay there, as after a split or a change of units"] = bar
        if len(later := self.jumps[_MOST_NAMED:]):
            found["jump and stay there, as after a split or a change of units"] = later
        masks = {text: np.zeros(len(time_ns), bool) for text in found}
        for text, bars in found.items():
            masks[text][bars] = True
        return masks

    def described(self, which: int, time_ns: Ints) -> str:
        """One of the bad ticks in words."""
        return (
            f"{self.prices[which]:.10g} at {iso(time_ns[self.bad[which]])}, "
            f"among prices near {self.neighbours[which]:.10g}"
        )


def suspects(prices: Floats) -> Suspects:
    """Examines a series' prices, which are [4, bars] in time order.

    A bad tick lies far outside both the median close before it and the one after it, so a move
    that lasts is not one, and a run of up to LONGEST_RUN does not hide itself.
    """
    none, closes = np.zeros(0, np.int64), prices[3]
    if len(closes) < 3:
        return Suspects(none, np.zeros(0), np.zeros(0), none)
    before = np.r_[closes[0], closes[:-1]]
    highs, lows = prices.max(axis=0), prices.min(axis=0)
    ranges = np.maximum(highs, before) - np.minimum(lows, before)
    wide = np.flatnonzero(ranges > _LEAST_SHARE * np.abs(before))
    if len(wide):
        usual = _usual(ranges)
        wide = wide[ranges[wide] > _GROSS_RANGES * usual[wide]]
    if not len(wide):
        return Suspects(none, np.zeros(0), np.zeros(0), none)

    bars = np.unique(
        (wide[:, None] + np.arange(-LONGEST_RUN, LONGEST_RUN)).clip(0, len(closes) - 1)
    )
    floor, ceiling = np.sort(_medians_beside(closes, bars), axis=0)
    is_high = highs[bars] - ceiling > floor - lows[bars]
    worst, near = np.where(is_high, highs[bars], lows[bars]), np.where(is_high, ceiling, floor)
    distances = np.where(is_high, worst - near, near - worst)
    is_positive = np.count_nonzero(closes < 0) <= LONGEST_RUN
    is_doubtful = (np.minimum(bars, len(closes) - 1 - bars) <= LONGEST_RUN) | (usual[bars] == 0)
    least_shares = np.where(is_doubtful, _DOUBTFUL_SHARE, _LEAST_SHARE)
    is_bad = (distances > _LEAST_RANGES * usual[bars]) & (distances > least_shares * np.abs(near))
    if is_positive:
        is_bad |= _differ_by(_GROSS_RATIO, worst, near) & (distances > _GROSS_RANGES * usual[bars])
    gaps = np.abs(prices[0, wide] - before[wide])
    is_jump = _differ_by(_JUMP_RATIO, prices[0, wide], before[wide]) & is_positive
    is_jump &= gaps > _JUMP_RANGES * usual[wide]
    if is_bad.any() or is_jump.any():
        # A price of a few ticks moves by large ratios.
        least = _LEAST_TICKS * min(infer_tick(prices[:, bars]), 0.01)
        is_bad &= distances > least
        is_jump &= (gaps > least) & ~np.isin(wide, np.r_[bars[is_bad], bars[is_bad] + 1])
    return Suspects(bars[is_bad], worst[is_bad], near[is_bad], wide[is_jump])


def _usual(ranges: Floats) -> Floats:
    """For each bar, the largest median range of its block of bars and the blocks beside it."""
    size = min(_BLOCK, len(ranges))
    whole = len(ranges) // size * size
    blocks = np.r_[ranges[:whole], ranges[-size:]].reshape(-1, size)
    middle = (size - 1) // 2
    medians = np.pad(np.partition(blocks, middle, axis=1)[:, middle], 1, mode="edge")
    medians = np.max([medians[:-2], medians[1:-1], medians[2:]], axis=0)
    if not medians.all() and len(moves := ranges[ranges > 0]) >= _BLOCK:
        medians[medians == 0] = np.median(moves)  # most bars of a thin market do not move
    return medians.repeat(size)[: len(ranges)]


def _medians_beside(closes: Floats, bars: Ints) -> Floats:
    """The median close before each of the bars, and after it. At an end, the nearest serve."""
    size = min(2 * LONGEST_RUN + 1, len(closes))
    firsts = np.clip([bars - size, bars + 1], 0, len(closes) - size)
    return np.sort(closes[firsts[..., None] + np.arange(size)])[..., size // 2]


def _differ_by(ratio: float, prices: Floats, others: Floats) -> Mask:
    return (others > 0) & ((prices >= ratio * others) | (prices <= others / ratio))
