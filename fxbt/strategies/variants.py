"""A sweep's strategies, in as few groups as their decisions allow."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeGuard

import numpy as np

from fxbt.core.errors import InputError
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import Strategy
from fxbt.engine.grid import Grid
from fxbt.engine.sweep import Variants, combinations, setting_keys
from fxbt.engine.warm_up import learns_from_decisions
from fxbt.kernels.device import Device
from fxbt.kernels.sim.actions import ActionTable
from fxbt.kernels.sim.decisions import Decisions
from fxbt.strategies.rules import WindowRule
from fxbt.strategies.spec import RuleSpec, StrategySpec, require_parameter


def strategy_keys(grid: Grid, specs: Sequence[StrategySpec]) -> tuple[list[str], list[str]]:
    """Splits the grid's strategy keys into two lists.

    The first need new decisions for each value, and the kernel varies the second by itself.
    """
    keys = [key for key in grid if key not in setting_keys(grid)]
    for key in keys:
        if "." not in key:
            require_parameter(key, specs)
        elif not any(spec.space for spec in specs):
            raise InputError(f"{key} applies to a model, and this sweep has none")
    slow = {name for spec in specs if not _is_windowed(spec) for name in spec.parameters}
    outer = [key for key in keys if "." in key or key in slow]
    return outer, [key for key in keys if key not in outer]


def variant_groups(
    grid: Grid,
    specs: Sequence[StrategySpec],
    contexts: Sequence[InstrumentContext],
    earlier: Sequence[BarSeries],
    series: Sequence[BarSeries],
    device: Device,
) -> Iterator[Variants]:
    """Yields a sweep's groups one at a time, so that only one's decisions are ever in memory.

    `earlier` has each instrument's bars to warm up on.
    """
    outer, inner = strategy_keys(grid, specs)
    varied = {key: grid[key] for key in inner}
    for values in combinations(grid, outer):
        decisions, on_history, rules = [], list[Decisions | None](), {}
        policy = {key: value for key, value in values.items() if "." in key}
        for leg, (spec, context, bars) in enumerate(zip(specs, contexts, series, strict=True)):
            before = earlier[leg]
            if _is_windowed(spec):
                rules[leg] = spec.variants(values, varied)
                strategy: Strategy = WindowRule(rules[leg])
            else:
                whole = BarSeries.joined([before, bars]) if spec.needs_history else None
                tried = context.with_settings(policy)
                strategy = spec.build(tried, device, whole, spec.own(values), len(before))
            is_swept = grid.keys() & {"risk.kelly_fraction", "risk.portfolio_volatility"}
            learns = is_swept or learns_from_decisions(context.settings.risk)
            read = strategy.decide if learns else strategy.observe
            on_history.append(_decide_all(spec, read, before, device) if before else None)
            decisions.append(_decide_all(spec, strategy.decide, bars, device))
        yield Variants(decisions, on_history, rules, math.prod(map(len, varied.values())))


def _is_windowed(spec: StrategySpec) -> TypeGuard[RuleSpec]:
    return isinstance(spec, RuleSpec) and spec.is_windowed


def _decide_all(
    spec: StrategySpec, decide: Callable[[BarSeries], Decisions], series: BarSeries, device: Device
) -> Decisions:
    if spec.space is None:
        return decide(series)
    # Q values are many times the size of the actions that they lead to.
    tables = [decide(chunk) for chunk in series.split(CHUNK_BARS)]
    actions = [table.actions for table in tables if isinstance(table, ActionTable)]
    return ActionTable(spec.space, device.join(actions)) if actions else np.zeros(len(series))
