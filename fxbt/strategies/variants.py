"""A sweep's strategies, in as few groups as their decisions allow."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from fxbt.core.errors import InputError
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import Strategy
from fxbt.engine.grid import Grid
from fxbt.engine.sweep import Variants, combinations, setting_keys
from fxbt.kernels.device import Device
from fxbt.kernels.sim.actions import ActionTable
from fxbt.kernels.sim.decisions import Decisions
from fxbt.strategies.rules import WindowRule
from fxbt.strategies.spec import RuleSpec, StrategySpec, require_parameter


def strategy_keys(grid: Grid, choices: Sequence[StrategySpec]) -> tuple[list[str], list[str]]:
    """Keys that need new decisions for each value, and keys that the kernel varies by itself."""
    keys = [key for key in grid if key not in setting_keys(grid)]
    for key in keys:
        if "." not in key:
            require_parameter(key, choices)
        elif not any(choice.space for choice in choices):
            raise InputError(f"{key} applies to a model, and this sweep has none")
    slow = {name for choice in choices if not _is_windowed(choice) for name in choice.parameters}
    outer = [key for key in keys if "." in key or key in slow]
    return outer, [key for key in keys if key not in outer]


def variant_groups(
    grid: Grid,
    choices: Sequence[StrategySpec],
    holdings: Sequence[InstrumentContext],
    series: Sequence[BarSeries],
    device: Device,
) -> Iterator[Variants]:
    """One group at a time, so that only one group's decisions are ever in memory."""
    outer, inner = strategy_keys(grid, choices)
    varied = {key: grid[key] for key in inner}
    for values in combinations(grid, outer):
        decisions, rules = [], {}
        policy = {key: value for key, value in values.items() if "." in key}
        for leg, (choice, holding, bars) in enumerate(zip(choices, holdings, series, strict=True)):
            if _is_windowed(choice):
                rules[leg] = choice.variants(values, varied)
                strategy: Strategy = WindowRule(rules[leg])
            else:
                own = {key: value for key, value in values.items() if key in choice.parameters}
                strategy = choice.build(holding.under(policy), device, bars, own)
            decisions.append(_decide_all(choice, strategy, bars, device))
        yield Variants(decisions, rules, math.prod(map(len, varied.values())))


def _is_windowed(choice: StrategySpec) -> TypeGuard[RuleSpec]:
    return isinstance(choice, RuleSpec) and choice.is_windowed


def _decide_all(
    choice: StrategySpec, strategy: Strategy, series: BarSeries, device: Device
) -> Decisions:
    if choice.space is None:
        return strategy.decide(series)
    # Q values are many times the size of the actions that they lead to.
    tables = [strategy.decide(chunk) for chunk in series.split(CHUNK_BARS)]
    actions = [table.actions for table in tables if isinstance(table, ActionTable)]
    return ActionTable(choice.space, device.join(actions))
