"""The built-in strategies that need no model."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fxbt.core.arrays import Floats
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data.market import BarSeries
from fxbt.data.raw_bars import refuse
from fxbt.data.readers.columns import named_extras
from fxbt.engine.grid import Grid
from fxbt.kernels.records import BAR, DTYPES, Records, record, stacked
from fxbt.kernels.sim.decisions import (
    RULE_SOURCE,
    RuleInputs,
    Rules,
    build_rolling_stats,
    set_rules,
)
from fxbt.strategies.base import LiveStrategy

MAX_WINDOW_BARS = 10**7

# Each rule's parameters and their defaults.
PARAMETERS: dict[str, dict[str, Any]] = {
    "flat": {},
    "hold": {},
    "sma": {"fast": 10, "slow": 30},
    "breakout": {"entry": 20, "exit": 10},
    "meanrev": {"window": 20, "entry": 2.0, "exit": 0.0},
    "targets": {"column": ""},
    "momentum": {"window": "year"},
    "trend": {"fast": 8, "ratio": 4, "speeds": 4},
    "carry": {"column": "carry", "smoothing": 60},
}


def whole_bars(rule: str, key: str, value: Any) -> int:
    if type(value) not in (int, float) or not 1 <= value <= MAX_WINDOW_BARS or value % 1:
        raise InputError(f"{rule}: {key} is a whole number of bars from 1 up, not {value!r}")
    return int(value)


def column_of(chunk: BarSeries, name: str) -> Floats:
    return named_extras(chunk.extra, [name], "the data")[name]


def make_rules(name: str, values: Mapping[str, Any], grid: Grid) -> Rules:
    """Checks a rule's parameters, and makes one variant for each combination in `grid`.

    The last key varies fastest, and `values` gives the parameters that are not in the grid.
    """

    window = partial(whole_bars, name)

    def level(key: str, value: Any) -> float:
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise InputError(f"{name}: {key} is 0 or more deviations, not {value!r}")
        return float(value)

    def columns(check: Callable[[str, Any], float], *keys: str) -> Records:
        sizes, found = [len(listed) for listed in grid.values()], []
        for key in keys:
            checked = [check(key, value) for value in grid.get(key, [values[key]])]
            along = np.reshape(checked, [-1 if other == key else 1 for other in grid])
            found.append(np.broadcast_to(along, sizes).reshape(-1))
        return np.stack(found, axis=1)

    if name == "meanrev":
        return Rules(name, columns(window, "window", "window"), columns(level, "entry", "exit"))
    windows = columns(window, *PARAMETERS[name])
    return Rules(name, windows, np.zeros(windows.shape))


class WindowRule(LiveStrategy):
    """A rule over rolling windows: sma, breakout or meanrev.

    It only computes the rolling statistics, and the kernel applies the rule to them. A backtest
    runs the first of `rules`, and a sweep swaps in the others.
    """

    def __init__(self, rules: Rules) -> None:
        self.rules, self._lookback = rules, int(rules.windows.max())
        self._window_product = int(rules.windows.prod(axis=1).max())
        self._earlier = np.zeros(0, BAR)

    def save_state(self) -> list[bytes]:
        return [self._earlier.tobytes()]

    def restore_state(self, saved: Sequence[bytes]) -> None:
        self._earlier = np.frombuffer(saved[0], BAR)

    def one_bar_source(self) -> tuple[Records, Records]:
        # The latest bar's entry is the last. Before it are its lookback and one entry of zeros.
        latest = self._lookback + 1
        source = record("DecisionSource", kind=RULE_SOURCE, first_entry=latest)
        set_rules(source, self.rules)
        return source, np.zeros(latest + 1, DTYPES["RollingStats"])

    def decide(self, chunk: BarSeries) -> RuleInputs:
        kind, lookback = self.rules.kind, self._lookback
        rolling_stats, reach = build_rolling_stats(
            self._earlier, chunk.bars, lookback if kind == "breakout" else 0
        )
        self._earlier = stacked([self._earlier, chunk.bars[-lookback:]])[-lookback:]
        largest = {"sma": reach, "breakout": 0, "meanrev": reach * reach // 8}[kind]
        if largest * self._window_product >= 2**63:
            raise InputError(f"{kind}: windows this long overflow 64 bits; use a larger tick size")
        return RuleInputs(self.rules, rolling_stats)


class Constant(LiveStrategy):
    """Always holds the same exposure: the strategies flat and hold."""

    def __init__(self, exposure: float) -> None:
        self._exposure = exposure

    def decide(self, chunk: BarSeries) -> Floats:
        return np.full(len(chunk), self._exposure)


class TargetColumn(LiveStrategy):
    """Follows a column of exposures that the user worked out, each known at its bar's close."""

    def __init__(self, column: str) -> None:
        self._column = column

    def decide(self, chunk: BarSeries) -> Floats:
        return checked_exposures(column_of(chunk, self._column), chunk, self._column)


def checked_exposures(exposures: Floats, chunk: BarSeries, source: str) -> Floats:
    refuse(
        ~(np.abs(exposures) <= 1),
        lambda row: f"{source} at {iso(chunk.bars['open_ns'][row])}",
        lambda row: f"{exposures[row]:g} is not an exposure from -1 to 1",
    )
    return exposures
