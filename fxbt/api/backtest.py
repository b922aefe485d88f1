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
from fxbt.report.sampling import glimpses_of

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
    choices = request.choose(model, strategy, runtime)
    # With no network to run, a GPU has nothing to do in parallel.
    has_model = any(choice.space for choice in choices)
    place = device_for(runtime, device, gains_from_gpu=has_model)
    with ExitStack() as stack:
        desks = open_feeds(request, stack, choices, [choice.columns for choice in choices])
        holdings, strategies = [desk.holding for desk in desks], []
        streams: list[Iterable[BarSeries]] = []
        for choice, desk in zip(choices, desks, strict=True):
            series = desk.series() if choice.needs_history else None
            strategies.append(choice.build(desk.holding, place, series, {}))
            streams.append(desk.chunks() if series is None else series.split(CHUNK_BARS))
        folder, glimpses = output_folder(out), []
        if folder:
            glimpses = glimpses_of(choices, holdings)
            streams = [g.watching(stream) for g, stream in zip(glimpses, streams, strict=True)]
        warnings = request.announce(holdings)
        expected_bars = max(desk.feed.bars for desk in desks)
        keeper = Cpu() if device == "auto" and not _walks_in_parallel(desks) else place
        history = run_backtest(holdings, streams, strategies, keeper, expected_bars)

    results = Results(history, holdings)
    summary = summarise(results, [choice.space for choice in choices])
    for choice, desk, leg in zip(choices, desks, history.legs, strict=True):
        caveats = choice.caveats(desk.holding, leg.open_ns, leg.close_ns) + choice.remarks(leg)
        warnings += warn(desk.feed.warnings + caveats, desk.holding, len(desks))
    warnings += warn(summary["warnings"])
    summary |= about_run(choices, holdings, place.name, warnings)
    if folder:
        write_backtest(folder, results, summary, glimpses)
    return Backtest(results, summary)


def _walks_in_parallel(desks: Sequence[InstrumentFeed]) -> bool:
    """Otherwise one GPU thread would walk the account, tens of times slower than the CPU."""
    has_books = any(desk.holding.info.making.has_books for desk in desks)
    return not account_uses(*account_records([desk.holding for desk in desks]), has_books)
