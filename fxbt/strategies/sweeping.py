"""Sweeps any strategies: inside the kernel, or one backtest at a time if they send orders."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fxbt.core.progress import report
from fxbt.data.market import BarSeries
from fxbt.engine import metrics
from fxbt.engine.grid import Grid
from fxbt.engine.summary import run_stats_of
from fxbt.engine.summary_types import SweepFigures
from fxbt.engine.sweep import RunEnds, combinations, run_sweep, tabulated
from fxbt.export.runtimes import cpu_sweep_s, device_for
from fxbt.kernels.device import Device
from fxbt.kernels.records import stacked
from fxbt.kernels.sim.backtest import PORTFOLIO_LEG
from fxbt.strategies.building import LoadedRun
from fxbt.strategies.spec import StrategySpec
from fxbt.strategies.variants import strategy_keys, variant_groups

GPU_ROW_S = 0.4e-6  # however few the runs


def swept(run: LoadedRun, grid: Grid) -> tuple[pa.Table, SweepFigures]:
    """Runs every combination in `grid`. Returns a table with a row for each, and a summary."""
    outer, inner = strategy_keys(grid, run.specs)
    if any(spec.sends_orders for spec in run.specs):
        return _by_backtests(run, grid)
    groups = variant_groups(grid, run.specs, run.contexts, run.earlier, run.series, run.device)
    return run_sweep(run.contexts, run.series, grid, outer + inner, groups, run.device, run.earlier)


def _by_backtests(run: LoadedRun, grid: Grid) -> tuple[pa.Table, SweepFigures]:
    tried, ends, legs = combinations(grid, list(grid)), [], len(run.contexts)
    rows = sum(map(len, (*run.earlier, *run.series)))
    for done, values in enumerate(tried, 1):
        results = run.backtest(values)
        history, cash = results.history, results.contexts[0].settings.account.cash
        periods, per_year = results.periods
        stats = run_stats_of(results, metrics.period_returns(history.equity, periods))
        parts = history.final_portfolio_legs
        parts = parts if len(parts) else np.zeros(legs, PORTFOLIO_LEG)
        ends.append(RunEnds(stats, history.final_legs, parts, history.terms, np.array([cash])))
        report("sweep", done * rows, len(tried) * rows, "steps")
    stats, *by_leg, all_cash = map(stacked, zip(*ends, strict=True))
    final, portfolio, terms = (own.reshape(-1, legs) for own in by_leg)
    first_open_ns = min(int(leg.open_ns[0]) for leg in history.legs)
    runs = RunEnds(stats, final, portfolio, terms, all_cash)
    return tabulated(run.contexts, grid, runs, first_open_ns, history.close_ns, per_year)


def sweep_device(
    specs: Sequence[StrategySpec], series: Sequence[BarSeries], grid: Grid, choice: str
) -> Device:
    """The device for a sweep. A GPU takes one run's rows in turn, so it needs many runs to win."""
    runs, cpu_s = math.prod(map(len, grid.values())), 0.0
    if not any(spec.sends_orders for spec in specs):
        rows = sum(map(len, series))
        cpu_s = sum(spec.cpu_bar_s * len(bars) for spec, bars in zip(specs, series, strict=True))
        cpu_s += cpu_sweep_s(runs * rows) - rows * GPU_ROW_S
    return device_for([spec.runtime for spec in specs], choice, cpu_s)
