"""The public functions. `fxbt` exports them, and docs/python.md describes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fxbt.configs.layers import user_layer
from fxbt.data.market import Chunk
from fxbt.desk import Desk, Request, about_run, by_symbol, listed, warn
from fxbt.engine.account import Holding, account_records
from fxbt.engine.backtest import run_backtest
from fxbt.engine.grid import combination, parse_grid
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.engine.sweep import run_sweep
from fxbt.engine.wire import MAX_CHUNK_BARS
from fxbt.errors import InputError
from fxbt.export.runtimes import device_for
from fxbt.files import make_folder, write_bytes
from fxbt.kernels.device import Cpu, Device, pick_device
from fxbt.kernels.uses import account_uses
from fxbt.model.bundle import MODEL_FILE, load_run
from fxbt.outcomes import Backtest, Bars, Export, Run, Sweep, Tuning, WalkForward
from fxbt.report.folder import write_backtest, write_sweep
from fxbt.report.glimpse import glimpses_of
from fxbt.report.sections import Shown
from fxbt.signals import stop_requests
from fxbt.strategies.choice import Choice
from fxbt.strategies.variants import strategy_keys, variant_groups
from fxbt.training import Order, run_training

if TYPE_CHECKING:
    from fxbt.live.session import Show
    from fxbt.train.trainer import Progress

PathName = str | PathLike[str]
Configs = PathName | Sequence[PathName]
Symbols = str | Sequence[str] | None
Values = Mapping[str, Any] | None


def load(
    data: Any,
    *,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
) -> Bars:
    """Read and roll one instrument's bars, from paths or a pandas, Polars or Arrow table."""
    request = Request(data, None, instrument, user_layer(listed(config), settings), start, end)
    layer = request.only_layer()
    bars = Bars(request.market(layer, None))
    warn(bars.summary["warnings"])
    if any({"account", "costs", "risk"} & set(key.split(".")) for key in layer):
        warn(["account, costs and risk settings do not travel with bars; give them to each run"])
    return bars


def train(
    data: Any,
    *,
    out: PathName,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
    seed: int | None = None,
    resume: bool = False,
    _on_progress: Callable[["Progress"], None] = lambda _: None,
) -> Run:
    """Train an agent on `data` and save it in the folder `out`, or go on with the run there."""
    seeded = {**(settings or {}), **({} if seed is None else {"train.seed": seed})}
    layer, place = user_layer(listed(config), seeded), pick_device(device)
    order = Order(data, listed(instrument), layer, start, end)
    return run_training(order, Path(out).expanduser(), place, resume, _on_progress)


def export(
    run: PathName, *, out: PathName, format: str = "onnx", precision: str = "fp32"
) -> Export:
    """Write the model in the folder `run` as ONNX or a TensorRT engine, checking that it agrees."""
    from fxbt.export.formats import exported

    folder, path = Path(run).expanduser(), Path(out).expanduser()
    model = load_run(folder)
    if path.name == MODEL_FILE:
        raise InputError(f"{path}: that name belongs to a run's own model; use another")
    if format == "tensorrt" and path.suffix.lower() == ".onnx":
        raise InputError(f"{path}: an engine is not an ONNX file; use a name ending in .engine")
    content, check = exported(model, format, precision)
    write_bytes(path, content)
    return Export(path, {"format": format, "path": str(path), "bytes": len(content), **check})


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
    request = Request(data, feed, instrument, user_layer(listed(config), settings), start, end)
    choices = request.choose(model, strategy, runtime)
    # With no network to run, a GPU has nothing to do in parallel.
    has_model = any(choice.space for choice in choices)
    place = device_for(runtime, device, gains_from_gpu=has_model)
    with ExitStack() as stack:
        desks = _open(request, stack, choices, [choice.columns for choice in choices])
        holdings, strategies = [desk.holding for desk in desks], []
        streams: list[Iterable[Chunk]] = []
        for choice, desk in zip(choices, desks, strict=True):
            series = desk.series() if choice.needs_history else None
            strategies.append(choice.build(desk.holding, place, series, {}))
            streams.append(desk.chunks() if series is None else series.split(MAX_CHUNK_BARS))
        folder, glimpses = _folder(out), []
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
    request = Request(data, None, instrument, user_layer(listed(config), settings), start, end)
    choices, place = request.choose(model, strategy, runtime), device_for(runtime, device)
    outer, inner = strategy_keys(values, choices)
    with ExitStack() as stack:
        desks = _open(request, stack, choices, [choice.columns_for(values) for choice in choices])
        holdings, series = [desk.holding for desk in desks], [desk.series() for desk in desks]
    folder = _folder(out)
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


def walkforward(
    data: Any,
    *,
    out: PathName,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
) -> WalkForward:
    """Train on each fold's past, test on what follows, and say whether there is an edge."""
    from fxbt import studying

    order = Order(data, listed(instrument), user_layer(listed(config), settings), start, end)
    return studying.run_walkforward(
        order, studying.Workplace(Path(out).expanduser(), device, jobs, cluster)
    )


def tune(
    data: Any,
    *,
    out: PathName,
    space: PathName | Mapping[str, Any] | None = None,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
) -> Tuning:
    """Search `space` by walk-forward tests, then test the best settings on a final span."""
    from fxbt import studying

    order = Order(data, listed(instrument), user_layer(listed(config), settings), start, end)
    return studying.run_tuning(
        order, space, studying.Workplace(Path(out).expanduser(), device, jobs, cluster)
    )


def paper(
    feed: str | Sequence[str],
    *,
    out: PathName,
    model: Any = None,
    strategy: Any = None,
    runtime: str | None = None,
    resume: bool = False,
    exit_at_end: bool = False,
    warm_up: Any = None,
    orders: str | None = None,
    metrics: str | int | None = None,
    insecure: bool = False,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
    _show: "Show" = lambda _: None,
) -> Backtest:
    """Trade a live feed on a simulated account, until Ctrl-C or SIGTERM, or the feed's end."""
    from fxbt.trading import Paper, run_paper

    given = Paper(
        feeds=listed(feed),
        model=model,
        strategy=strategy,
        runtime=runtime,
        folder=Path(out).expanduser(),
        resume=resume,
        exit_at_end=exit_at_end,
        warm_up=by_symbol(warm_up),
        orders=orders or "tcp://127.0.0.1:*",
        metrics=None if metrics is None else str(metrics),
        insecure=insecure,
        instrument=instrument,
        layer=user_layer(listed(config), settings),
        start=start,
        end=end,
        device=device,
    )
    with stop_requests() as stopped:
        return run_paper(given, stopped, _show)


def _open(
    request: Request,
    stack: ExitStack,
    choices: Sequence[Choice],
    columns: Sequence[Sequence[str] | None],
) -> list[Desk]:
    layers = [choice.under(layer) for choice, layer in zip(choices, request.layers(), strict=True)]
    return request.open(stack, layers, columns)


def _run_of(
    values: Mapping[str, Any],
    choices: Sequence[Choice],
    holdings: Sequence[Holding],
    series: Sequence[Chunk],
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
    streams = [g.watching(s.split(MAX_CHUNK_BARS)) for g, s in zip(glimpses, series, strict=True)]
    results = Results(run_backtest(holdings, streams, strategies, Cpu()), holdings)
    return Shown(results, summarise(results, [choice.space for choice in choices]), glimpses)


def _walks_in_parallel(desks: Sequence[Desk]) -> bool:
    """Otherwise one GPU thread would walk the account, tens of times slower than the CPU."""
    has_books = any(desk.holding.info.making.has_books for desk in desks)
    return not account_uses(*account_records([desk.holding for desk in desks]), has_books)


def _folder(out: PathName | None) -> Path | None:
    """Made before the run, so that a folder that cannot be written does not waste one."""
    folder = None if out is None else Path(out).expanduser()
    if folder:
        make_folder(folder)
    return folder
