"""`fxbt.sweep`: backtest every combination of some parameters and settings."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from msgspec.structs import asdict

from fxbt.api.request import (
    Configs,
    MarketRequest,
    PathName,
    Symbols,
    Values,
    describe_run,
    listed,
    open_feeds,
    output_folder,
    warn,
)
from fxbt.api.results import Sweep
from fxbt.configs.layers import user_layer
from fxbt.core.progress import CancelEvent, ProgressCallback, monitored
from fxbt.core.summaries import widened
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import run_backtest
from fxbt.engine.grid import combination, parse_grid
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.engine.summary_types import SweepSummary
from fxbt.engine.sweep import run_sweep
from fxbt.export.runtimes import device_for
from fxbt.kernels.device import Cpu, Device
from fxbt.report.folder import write_sweep
from fxbt.report.sampling import report_samples
from fxbt.report.sections import BacktestView
from fxbt.strategies.spec import StrategySpec
from fxbt.strategies.variants import strategy_keys, variant_groups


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
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
) -> Sweep:
    """Backtest every combination in `grid`, whose keys are settings or strategy parameters."""
    values, layer = parse_grid(grid), user_layer(listed(config), settings)
    request = MarketRequest(data, None, instrument, layer, start, end)
    specs, place = request.choose(model, strategy, runtime), device_for(runtime, device)
    outer, inner = strategy_keys(values, specs)
    with monitored(progress, cancel):
        with ExitStack() as stack:
            feeds = open_feeds(request, stack, specs, [spec.columns_for(values) for spec in specs])
            contexts, series = [feed.context for feed in feeds], [feed.series() for feed in feeds]
        folder = output_folder(out)
        warnings = request.announce(contexts, list(values))
        for spec, feed, chunk in zip(specs, feeds, series, strict=True):
            caveats = spec.caveats(feed.context, chunk.bars["open_ns"], chunk.bars["close_ns"])
            warnings += warn(feed.client.warnings + caveats, feed.context, len(feeds))
        groups = variant_groups(values, specs, contexts, series, place)
        table, figures = run_sweep(contexts, series, values, outer + inner, groups, place)

    warnings += warn(figures.warnings)
    run = describe_run(specs, contexts, place.name, warnings)
    summary = widened(figures, SweepSummary, **asdict(run))
    if folder:
        best = None
        if summary.best:
            row = int(np.nanargmax(table["sharpe"].to_numpy()))
            best = _run_of(combination(values, row), specs, contexts, series, place)
        write_sweep(folder, table, summary, contexts, best)
    return Sweep(table, summary)


def _run_of(
    values: Mapping[str, Any],
    specs: Sequence[StrategySpec],
    contexts: Sequence[InstrumentContext],
    series: Sequence[BarSeries],
    device: Device,
) -> BacktestView:
    """One run of a sweep again, with its whole history."""
    contexts = [h.with_settings({k: v for k, v in values.items() if "." in k}) for h in contexts]
    strategies = [
        spec.build(context, device, bars, {k: values[k] for k in spec.parameters if k in values})
        for spec, context, bars in zip(specs, contexts, series, strict=True)
    ]
    samples = report_samples(specs, contexts)
    streams = [g.watching(s.split(CHUNK_BARS)) for g, s in zip(samples, series, strict=True)]
    results = Results(run_backtest(contexts, streams, strategies, Cpu()), contexts)
    return BacktestView(results, summarise(results, [spec.space for spec in specs]), samples)
