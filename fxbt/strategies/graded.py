"""The rules that trend followers run: momentum, trend and carry.

They use differences of roll-adjusted prices, never ratios, since those prices may cross zero. Each
gives the same bits however its bars are cut into chunks.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fxbt.core.arrays import Floats
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data.market import BarSeries
from fxbt.data.raw_bars import refuse
from fxbt.engine.account import InstrumentContext
from fxbt.kernels import _cpu
from fxbt.kernels.sim.params import SIZING_BARS
from fxbt.strategies.base import LiveStrategy
from fxbt.strategies.rules import column_of, whole_bars

VOLATILITY_BARS, LEAST_VOLATILITY_TICKS = 60, 0.25
# A full exposure is a signal of this many deviations, or a carry of this many volatilities.
FULL_TREND, FULL_CARRY = 2.0, 2 / 3
MAX_SPEEDS = 12


class GradedRule(LiveStrategy):
    """The base of these rules. It keeps exponential means, and is flat for its `idle_bars`."""

    def __init__(self, idle_bars: int, spans: Sequence[int] = (), kept_bars: int = 1) -> None:
        self.idle_bars, self._spans, self._kept_bars = (
            idle_bars,
            (VOLATILITY_BARS, *spans),
            kept_bars,
        )
        self._means = np.zeros((len(self._spans), 2))  # each one's count and value
        self._earlier, self._bars_seen = np.zeros(0), 0

    def save_state(self) -> list[bytes]:
        return [self._means.tobytes(), self._earlier.tobytes(), b"%d" % self._bars_seen]

    def restore_state(self, saved: Sequence[bytes]) -> None:
        self._means = np.frombuffer(saved[0]).reshape(-1, 2).copy()
        self._earlier, self._bars_seen = np.frombuffer(saved[1]), int(saved[2])

    def decide(self, chunk: BarSeries) -> Floats:
        closes = np.r_[self._earlier, chunk.bars["close_ticks"] + chunk.bars["adjust_ticks"]]
        exposures = np.clip(self._signal(closes, chunk), -1, 1)
        exposures[: max(0, self.idle_bars - self._bars_seen)] = 0
        self._earlier, self._bars_seen = closes[-self._kept_bars :], self._bars_seen + len(chunk)
        return exposures

    def _signal(self, closes_ticks: Floats, chunk: BarSeries) -> Floats:
        """The exposure on each of the chunk's bars, whose closes follow those that were kept."""
        raise NotImplementedError

    def _mean(self, index: int, values: Floats) -> Floats:
        means, weight = np.empty(len(values)), 2 / (self._spans[index] + 1)
        _cpu.exponential_means(values, len(values), weight, self._means[index], means)
        return means

    def _volatility_ticks(self, closes_ticks: Floats, bars: int) -> Floats:
        variances = self._mean(0, np.diff(closes_ticks) ** 2)
        variances = np.r_[np.zeros(bars - len(variances)), variances]
        return np.maximum(np.sqrt(variances), LEAST_VOLATILITY_TICKS)


class Momentum(GradedRule):
    """Long if the close is above that of `window` bars before, and short if it is below."""

    def __init__(self, context: InstrumentContext, window: Any) -> None:
        bars = (
            max(1, round(context.year.bars))
            if window == "year"
            else whole_bars("momentum", "window", window)
        )
        super().__init__(bars, kept_bars=bars)

    def _signal(self, closes_ticks: Floats, chunk: BarSeries) -> Floats:
        now = np.arange(len(closes_ticks) - len(chunk), len(closes_ticks))
        return np.sign(closes_ticks[now] - closes_ticks[np.maximum(now - self.idle_bars, 0)])


class Trend(GradedRule):
    """The mean of some crossovers of exponential averages, each twice as slow as the last."""

    def __init__(self, context: InstrumentContext, fast: Any, ratio: Any, speeds: Any) -> None:
        given = {"fast": fast, "ratio": ratio, "speeds": speeds}
        fast, ratio, speeds = (whole_bars("trend", key, value) for key, value in given.items())
        if ratio < 2 or speeds > MAX_SPEEDS:
            raise InputError(f"trend: ratio is 2 or more, and speeds at most {MAX_SPEEDS}")
        spans = [(fast << speed) * times for speed in range(speeds) for times in (1, ratio)]
        super().__init__(max(SIZING_BARS, fast * ratio), spans)
        self._weights = _crossover_weights(tuple(spans))

    def _signal(self, closes_ticks: Floats, chunk: BarSeries) -> Floats:
        own, total = closes_ticks[len(closes_ticks) - len(chunk) :], np.zeros(len(chunk))
        for speed, weight in enumerate(self._weights):
            total += weight * (self._mean(2 * speed + 1, own) - self._mean(2 * speed + 2, own))
        return total / self._volatility_ticks(closes_ticks, len(chunk))


@lru_cache
def _crossover_weights(spans: tuple[int, ...]) -> list[float]:
    """The weight of each crossover. `spans` has its fast span and then its slow one."""
    # On a random walk of unit steps, these are the covariances of the close less each average.
    decays = 1 - 2 / (np.array(spans) + 1)
    products = np.outer(decays, decays)
    covariances = products / (1 - products)
    pairs = np.kron(np.eye(len(spans) // 2), [1, -1])
    deviations = np.sqrt(np.einsum("ps,st,pt->p", pairs, covariances, pairs))
    weights = (pairs / deviations[:, None]).sum(axis=0)
    deviation = math.sqrt(np.einsum("s,st,t->", weights, covariances, weights))
    # Rounded, so that no machine's order of summing shows in the last bit.
    return [float(f"{w:.10g}") for w in weights[::2] / deviation / FULL_TREND]


class Carry(GradedRule):
    """A column of carry, in price points a year, over the yearly volatility, and smoothed."""

    def __init__(self, context: InstrumentContext, column: Any, smoothing: Any) -> None:
        super().__init__(SIZING_BARS, [whole_bars("carry", "smoothing", smoothing)])
        self._column, tick_size = str(column), float(context.settings.instrument.tick)
        self._full_points = FULL_CARRY * tick_size * math.sqrt(context.year.bars)

    def _signal(self, closes_ticks: Floats, chunk: BarSeries) -> Floats:
        carry = np.ascontiguousarray(column_of(chunk, self._column))
        refuse(
            np.isnan(carry),
            lambda row: f"{self._column} at {iso(chunk.bars['open_ns'][row])}",
            lambda _: "is empty; fill it in, with 0 for no carry",
        )
        volatility_ticks = self._volatility_ticks(closes_ticks, len(chunk))
        return self._mean(1, carry) / (self._full_points * volatility_ticks)


RULES: dict[str, Callable[..., GradedRule]] = {"momentum": Momentum, "trend": Trend, "carry": Carry}
