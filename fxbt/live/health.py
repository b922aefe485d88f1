"""How a session is doing, for the terminal, the metrics and the summary."""

import math
from dataclasses import dataclass
from typing import Any

_PER_DOUBLING = 16


class Latencies:
    """A histogram, so that it stays the same size however long the session runs."""

    def __init__(self) -> None:
        self._counts = [0] * (64 * _PER_DOUBLING)

    def add(self, time_ns: int) -> None:
        self._counts[int(math.log2(time_ns + 1) * _PER_DOUBLING)] += 1

    def figures(self) -> dict[str, Any]:
        """Each is the top of its bucket, so at most 4.4% too high."""
        total, shares = sum(self._counts), {"p50_us": 0.5, "p99_us": 0.99, "max_us": 1.0}
        found: dict[str, Any] = dict.fromkeys(shares)
        below = 0
        for bucket, count in enumerate(self._counts):
            if count:
                below += count
                for name, share in shares.items():
                    if found[name] is None and below >= share * total:
                        found[name] = round(2 ** ((bucket + 1) / _PER_DOUBLING) / 1000, 1)
        return {"count": total, **found}


@dataclass(frozen=True)
class Decision:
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
    symbol: str
    position: float
    net_pnl: float
    feed: str  # waiting, live, recovering, stale or ended
    silent_s: float


@dataclass(frozen=True)
class SessionHealth:
    title: str
    equity: float
    net_pnl: float
    blocked: str | None
    legs: list[LegHealth]
    decisions: list[Decision]
    counts: dict[str, int]
    latency: dict[str, Any]
