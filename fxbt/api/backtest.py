"""`fxbt.backtest`: run models or strategies over historical bars."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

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
from fxbt.api.results import Backtest
from fxbt.configs.layers import user_layer
from fxbt.core.progress import CancelEvent, ProgressCallback, monitored, report
from fxbt.core.summaries import widened
from fxbt.data.market import CHUNK_BARS, BarSeries, Span
from fxbt.engine.account import InstrumentContext, account_records
from fxbt.engine.backtest import run_backtest
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.engine.summary_types import BacktestSummary
from fxbt.export.runtimes import device_for
from fxbt.kernels.device import Cpu
from fxbt.kernels.sim.specialisation import account_flags
from fxbt.report.folder import write_backtest
from fxbt.report.sampling import report_samples


def backtest(
    data: Any = None,
    *,
    feed: str | Sequence[str] | None = None,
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
) -> Backtest:
    """Backtest models or strategies on one account, on `data` or on replay servers."""
    layer = user_layer(listed(config), settings)
    request = MarketRequest(data, feed, instrument, layer, start, end)
    specs = request.choose(model, strategy, runtime)
    # With no network to run, a GPU has nothing to do in parallel.
    has_model = any(spec.space for spec in specs)
    place = device_for(runtime, device, gains_from_gpu=has_model)
    with monitored(progress, cancel), ExitStack() as stack:
        feeds = open_feeds(request, stack, specs, [spec.columns for spec in specs])
        contexts, strategies = [own.context for own in feeds], []
        streams: list[Iterable[BarSeries]] = []
        for spec, own in zip(specs, feeds, strict=True):
            series = own.series() if spec.needs_history else None
            strategies.append(spec.build(own.context, place, series, {}))
            streams.append(own.chunks() if series is None else series.split(CHUNK_BARS))
        folder, samples = output_folder(out), []
        if folder:
            samples = report_samples(specs, contexts)
            streams = [s.watching(stream) for s, stream in zip(samples, streams, strict=True)]
        warnings = request.announce(contexts)
        expected_bars = max(own.client.bars for own in feeds)
        # A feed says how many bars it has, but not how many of them are within a span.
        total_bars = sum(own.client.bars for own in feeds) if request.span == Span() else None
        streams = _reported(streams, total_bars)
        account_device = Cpu() if device == "auto" and not _scans_in_parallel(contexts) else place
        history = run_backtest(contexts, streams, strategies, account_device, expected_bars)

    results = Results(history, contexts)
    figures = summarise(results, [spec.space for spec in specs])
    for spec, own, leg in zip(specs, feeds, history.legs, strict=True):
        caveats = spec.caveats(own.context, leg.open_ns, leg.close_ns) + spec.remarks(leg)
        warnings += warn(own.client.warnings + caveats, own.context, len(feeds))
    warnings += warn(figures.warnings)
    run = describe_run(specs, contexts, place.name, warnings)
    summary = widened(figures, BacktestSummary, **asdict(run))
    if folder:
        write_backtest(folder, results, summary, samples)
    return Backtest(results, summary)


def _reported(
    streams: Sequence[Iterable[BarSeries]], total_bars: int | None
) -> list[Iterable[BarSeries]]:
    """The same streams, which report their bars together as the engine finishes with them."""
    done_bars = 0

    def counted(stream: Iterable[BarSeries]) -> Iterator[BarSeries]:
        nonlocal done_bars
        for chunk in stream:
            yield chunk
            done_bars += len(chunk)
            report("backtest", done_bars, total_bars, "bars")

    return [counted(stream) for stream in streams]


def _scans_in_parallel(contexts: Sequence[InstrumentContext]) -> bool:
    """Whether a GPU can split this account's bars among its threads.

    Otherwise one thread would step through them all, tens of times slower than the CPU does.
    """
    has_books = any(context.info.bar_spec.has_books for context in contexts)
    return not account_flags(*account_records(contexts), has_books)
