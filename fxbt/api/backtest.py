"""`fxbt.backtest`: run models or strategies over historical bars."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from fxbt.api.request import (
    Configs,
    InstrumentFeed,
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
from fxbt.api.results import Backtest
from fxbt.configs.layers import user_layer
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import account_records
from fxbt.engine.backtest import run_backtest
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.export.runtimes import device_for
from fxbt.kernels.device import Cpu
from fxbt.kernels.sim.specialisation import account_uses
from fxbt.report.folder import write_backtest
from fxbt.report.sampling import report_samples

if TYPE_CHECKING:
    pass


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
) -> Backtest:
    """Backtest models or strategies on one account, on `data` or on replay servers."""
    request = MarketRequest(
        data, feed, instrument, user_layer(listed(config), settings), start, end
    )
    specs = request.choose(model, strategy, runtime)
    # With no network to run, a GPU has nothing to do in parallel.
    has_model = any(spec.space for spec in specs)
    place = device_for(runtime, device, gains_from_gpu=has_model)
    with ExitStack() as stack:
        market_feeds = open_feeds(request, stack, specs, [spec.columns for spec in specs])
        contexts, strategies = [market_feed.context for market_feed in market_feeds], []
        streams: list[Iterable[BarSeries]] = []
        for spec, market_feed in zip(specs, market_feeds, strict=True):
            series = market_feed.series() if spec.needs_history else None
            strategies.append(spec.build(market_feed.context, place, series, {}))
            streams.append(market_feed.chunks() if series is None else series.split(CHUNK_BARS))
        folder, samples = output_folder(out), []
        if folder:
            samples = report_samples(specs, contexts)
            streams = [g.watching(stream) for g, stream in zip(samples, streams, strict=True)]
        warnings = request.announce(contexts)
        expected_bars = max(market_feed.feed.bars for market_feed in market_feeds)
        keeper = Cpu() if device == "auto" and not _walks_in_parallel(market_feeds) else place
        history = run_backtest(contexts, streams, strategies, keeper, expected_bars)

    results = Results(history, contexts)
    summary = summarise(results, [spec.space for spec in specs])
    for spec, market_feed, leg in zip(specs, market_feeds, history.legs, strict=True):
        caveats = spec.caveats(market_feed.context, leg.open_ns, leg.close_ns) + spec.remarks(leg)
        warnings += warn(
            market_feed.feed.warnings + caveats, market_feed.context, len(market_feeds)
        )
    warnings += warn(summary["warnings"])
    summary |= about_run(specs, contexts, place.name, warnings)
    if folder:
        write_backtest(folder, results, summary, samples)
    return Backtest(results, summary)


def _walks_in_parallel(market_feeds: Sequence[InstrumentFeed]) -> bool:
    """Otherwise one GPU thread would walk the account, tens of times slower than the CPU."""
    has_books = any(market_feed.context.info.bar_spec.has_books for market_feed in market_feeds)
    return not account_uses(
        *account_records([market_feed.context for market_feed in market_feeds]), has_books
    )
