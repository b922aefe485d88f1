"""Strategies that are a rule. Each gives the lots to hold after every bar."""

import numpy as np

from fxbt.data.market import Chunk
from fxbt.data.rows import Ints, iso, refuse
from fxbt.errors import InputError


class Constant:
    def __init__(self, lots: int) -> None:
        self._lots = lots

    def decide(self, chunk: Chunk) -> Ints:
        return np.full(len(chunk), self._lots, np.int64)


class MovingAverageCross:
    """Long while the fast average is above the slow one, otherwise short."""

    def __init__(self, max_lots: int, fast: int, slow: int) -> None:
        self._max_lots, self._fast, self._slow = max_lots, fast, slow
        self._earlier_ticks = np.zeros(0, np.int64)

    def decide(self, chunk: Chunk) -> Ints:
        fast, slow, bars = self._fast, self._slow, chunk.bars
        closes = np.concatenate([self._earlier_ticks, bars["close_ticks"] + bars["adjust_ticks"]])
        self._earlier_ticks = closes[-(slow - 1) :]
        target_lots = np.zeros(len(bars), np.int64)
        if len(closes) < slow:
            return target_lots
        # Averages are compared as cross-multiplied integer sums, so a tie is exactly a tie.
        moves = closes - closes[0]
        if int(np.abs(moves).max()) * fast * slow >= 2**63:
            raise InputError("sma: these windows overflow 64 bits; use a larger tick size")
        # The running sum may wrap around, which leaves its differences right.
        sums = np.concatenate([[0], moves.cumsum()])
        fast_sums, slow_sums = sums[slow:] - sums[slow - fast : -fast], sums[slow:] - sums[:-slow]
        is_long = fast_sums * slow > slow_sums * fast
        target_lots[-len(is_long) :] = np.where(is_long, self._max_lots, -self._max_lots)
        return target_lots


class TargetColumn:
    """Exposures that the user worked out, each known at its bar's close."""

    def __init__(self, max_lots: int, column: str) -> None:
        self._max_lots, self._column = max_lots, column

    def decide(self, chunk: Chunk) -> Ints:
        exposures = chunk.extra[self._column]
        refuse(
            ~(np.abs(exposures) <= 1),
            lambda row: f"{self._column} at {iso(chunk.bars['open_ns'][row])}",
            lambda row: f"{exposures[row]:g} is not an exposure from -1 to 1",
        )
        # 0.29 * 100 is 28.999999999999996 in binary, and must not round down to 28.
        return np.trunc(exposures * self._max_lots * (1 + 2.0**-51)).astype(np.int64)
