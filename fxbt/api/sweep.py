"""`fxbt.sweep`: backtest every combination of some parameters and settings."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from fxbt.api.request import (
    Configs,
    MarketRequest,
    PathName,
    Symbols,
    Values,
    about_run,
    listed,
    open_feeds,
    output_folder,
    warn,
)
from fxbt.api.results import Sweep
from fxbt.configs.layers import user_layer
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import run_backtest
from fxbt.engine.grid import combination, parse_grid
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.engine.sweep import run_sweep
from fxbt.export.runtimes import device_for
from fxbt.kernels.device import Cpu, Device
from fxbt.report.folder import write_sweep
from fxbt.report.sampling import glimpses_of
from fxbt.report.sections import Shown
from fxbt.strategies.spec import StrategySpec
from fxbt.strategies.variants import strategy_keys, variant_groups

if TYPE_CHECKING:
    pass


def sweep(
    data: Any,
    *,
    grid: Mapping[str, Any],
    model: Any = None,
    strategy: Any = None,
    runtime: str | None = None,
    out: PathName | None = None,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
) -> Sweep:
    """Backtest every combination in `grid`, whose keys are settings or strategy parameters."""
    values = parse_grid(grid)
    request = MarketRequest(
        data, None, instrument, user_layer(listed(config), settings), start, end
    )
    choices, place = request.choose(model, strategy, runtime), device_for(runtime, device)
    outer, inner = strategy_keys(values, choices)
    with ExitStack() as stack:
        desks = open_feeds(
            request, stack, choices, [choice.columns_for(values) for choice in choices]
        )
        holdings, series = [desk.holding for desk in desks], [desk.series() for desk in desks]
    folder = output_folder(out)
    warnings = request.announce(holdings, list(values))
    for choice, desk, chunk in zip(choices, desks, series, strict=True):
        caveats = choice.caveats(desk.holding, chunk.bars["open_ns"], chunk.bars["close_ns"])
        warnings += warn(desk.feed.warnings + caveats, desk.holding, len(desks))

    groups = variant_groups(values, choices, holdings, series, place)
    table, summary = run_sweep(holdings, series, values, outer + inner, groups, place)
    warnings += warn(summary["warnings"])
    summary |= about_run(choices, holdings, place.name, warnings)
    if folder:
        best = None
        if summary["best"]:
            row = int(np.nanargmax(table["sharpe"].to_numpy()))
            best = _run_of(combination(values, row), choices, holdings, series, place)
        write_sweep(folder, table, summary, holdings, best)
    return Sweep(table, summary)


def _run_of(
    values: Mapping[str, Any],
    choices: Sequence[StrategySpec],
    holdings: Sequence[InstrumentContext],
    series: Sequence[BarSeries],
    device: Device,
) -> Shown:
    """One run of a sweep again, with its whole history."""
    holdings = [h.under({k: v for k, v in values.items() if "." in k}) for h in holdings]
    strategies = [
        choice.build(
            holding, device, bars, {k: values[k] for k in choice.parameters if k in values}
        )
        for choice, holding, bars in zip(choices, holdings, series, strict=True)
    ]
    glimpses = glimpses_of(choices, holdings)
    streams = [g.watching(s.split(CHUNK_BARS)) for g, s in zip(glimpses, series, strict=True)]
    results = Results(run_backtest(holdings, streams, strategies, Cpu()), holdings)
    return Shown(results, summarise(results, [choice.space for choice in choices]), glimpses)
