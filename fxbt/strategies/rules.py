"""The built-in strategies that need no model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fxbt.data.market import Chunk
from fxbt.data.rows import Floats, iso, refuse
from fxbt.errors import InputError
from fxbt.kernels.decisions import Rule, RuleTrail, build_trails
from fxbt.kernels.records import BAR, stacked

MAX_WINDOW_BARS = 10**7

# Each rule's parameters and their defaults.
PARAMETERS: dict[str, dict[str, Any]] = {
    "flat": {},
    "hold": {},
    "sma": {"fast": 10, "slow": 30},
    "breakout": {"entry": 20, "exit": 10},
    "meanrev": {"window": 20, "entry": 2.0, "exit": 0.0},
    "targets": {"column": ""},
}


def make_rule(name: str, values: Mapping[str, Any]) -> Rule:
    def window(key: str) -> int:
        value = values[key]
        if type(value) not in (int, float) or not 1 <= value <= MAX_WINDOW_BARS or value % 1:
            raise InputError(f"{name}: {key} is a whole number of bars from 1 up, not {value!r}")
        return int(value)

    def level(key: str) -> float:
        if type(values[key]) not in (int, float) or not 0 <= values[key] < math.inf:
            raise InputError(f"{name}: {key} is 0 or more deviations, not {values[key]!r}")
        return float(values[key])

    if name == "meanrev":
        return Rule(name, (window("window"),) * 2, (level("entry"), level("exit")))
    first, second = map(window, PARAMETERS[name])
    return Rule(name, (first, second))


class WindowRule:
    """Prepares what the first of `rules` reads. A sweep swaps in the others."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rule = rules[0]
        self._lookback = max(max(rule.windows) for rule in rules)
        self._window_product = max(math.prod(rule.windows) for rule in rules)
        self._earlier = np.zeros(0, BAR)

    def decide(self, chunk: Chunk) -> RuleTrail:
        bars = stacked([self._earlier, chunk.bars]) if len(self._earlier) else chunk.bars
        self._earlier = bars[-self._lookback :].copy()
        reach = int(np.ptp(bars["close_ticks"] + bars["adjust_ticks"]))
        largest = {"sma": reach, "breakout": 0, "meanrev": reach * reach // 8}[self._rule.kind]
        if largest * self._window_product >= 2**63:
            raise InputError(
                f"{self._rule.kind}: windows this long overflow 64 bits; use a larger tick size"
            )
        is_breakout = self._rule.kind == "breakout"
        return RuleTrail(self._rule, build_trails(bars, self._lookback if is_breakout else 0))


class Constant:
    def __init__(self, exposure: float) -> None:
        self._exposure = exposure

    def decide(self, chunk: Chunk) -> Floats:
        return np.full(len(chunk), self._exposure)


class TargetColumn:
    """Exposures that the user worked out, each known at its bar's close."""

    def __init__(self, column: str) -> None:
        self._column = column

    def decide(self, chunk: Chunk) -> Floats:
        return checked_exposures(chunk.extra[self._column], chunk, self._column)


def checked_exposures(exposures: Floats, chunk: Chunk, source: str) -> Floats:
    refuse(
        ~(np.abs(exposures) <= 1),
        lambda row: f"{source} at {iso(chunk.bars['open_ns'][row])}",
        lambda row: f"{exposures[row]:g} is not an exposure from -1 to 1",
    )
    return exposures
