"""How a session is doing, for the terminal, the metrics and the summary."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from fxbt.live.summary import LatencyFigures, SessionCounts

_PER_DOUBLING = 16


class Latencies:
    """A histogram of latencies, which stays the same size however long the session runs."""

    def __init__(self) -> None:
        self._counts = [0] * (64 * _PER_DOUBLING)

    def add(self, time_ns: int) -> None:
        self._counts[int(math.log2(time_ns + 1) * _PER_DOUBLING)] += 1

    def figures(self) -> LatencyFigures:
        """The median, 99th percentile and maximum.

        Each time is the top of its bucket, so it is at most 4.4% too high.
        """
        cumulative = list(accumulate(self._counts))
        total = cumulative[-1]

        def quantile_us(share: float) -> float | None:
            bucket = bisect_left(cumulative, share * total)
            return round(2 ** ((bucket + 1) / _PER_DOUBLING) / 1000, 1) if total else None

        return LatencyFigures(total, quantile_us(0.5), quantile_us(0.99), quantile_us(1.0))


@dataclass(frozen=True)
class Decision:
    """One recent decision, as the live view shows it."""

    close_ns: int
    symbol: str
    position: float
    target: float
    order_type: str
    q_gap: float | None
    is_late: bool
    blocked: str | None


@dataclass(frozen=True)
class LegHealth:
    """One instrument's position and profit, and the state of its feed."""

    symbol: str
    position: float
    net_pnl: float
    feed: str  # waiting, live, recovering, stale or ended
    silent_s: float


@dataclass(frozen=True)
class SessionHealth:
    """The state of a whole session at one moment."""

    title: str
    equity: float
    net_pnl: float
    blocked: str | None
    legs: list[LegHealth]
    decisions: list[Decision]
    counts: SessionCounts
    latency: LatencyFigures
