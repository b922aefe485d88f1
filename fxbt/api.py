"""The public functions. `fxbt` exports them, and docs/python.md describes them."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fxbt.configs.layers import Layer, resolve, user_layer
from fxbt.configs.settings import Costs, Settings
from fxbt.data.market import MarketInfo, Span, load_market
from fxbt.data.sources import find_files
from fxbt.data.symbols import instrument_of, same_symbol
from fxbt.data.times import parse_span
from fxbt.engine.backtest import run_backtest
from fxbt.engine.feed import open_feed
from fxbt.engine.replay import embedded_replay
from fxbt.engine.results import Results
from fxbt.errors import InputError
from fxbt.files import make_folder, write_bytes
from fxbt.kernels.device import pick_device
from fxbt.model.bundle import MODEL_FILE, load_run
from fxbt.report.folder import write_results
from fxbt.report.wording import terms_in_force
from fxbt.strategies.choice import choose_strategy
from fxbt.train.dataset import split

if TYPE_CHECKING:
    import pandas as pd

    from fxbt.train.trainer import Progress

PathName = str | PathLike[str]
PathNames = PathName | Iterable[PathName]

log = logging.getLogger(__name__)


class Outcome:
    """What `train` or `export` made. `summary` is what the command prints with --json."""

    def __init__(self, path: Path, summary: dict[str, Any]) -> None:
        self.path, self.summary = path, summary

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<fxbt wrote {self.path}>"


class Backtest:
    def __init__(self, results: Results, summary: dict[str, Any]) -> None:
        self._results, self.summary = results, summary

    @cached_property
    def fills(self) -> "pd.DataFrame":
        return self._results.fills_table().to_pandas()

    @cached_property
    def equity(self) -> "pd.DataFrame":
        return self._results.equity_table().to_pandas()

    def __repr__(self) -> str:
        return f"<fxbt backtest: {self.summary['fills']} fills, net_pnl {self.summary['net_pnl']}>"


def train(
    data: PathNames,
    *,
    out: PathName,
    instrument: str | None = None,
    config: PathNames = (),
    settings: Mapping[str, Any] | None = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
    seed: int | None = None,
    _on_progress: Callable[["Progress"], None] = lambda _: None,
) -> Outcome:
    """Train an agent on `data` and save it in the folder `out`."""
    seeded = {**(settings or {}), **({} if seed is None else {"train.seed": seed})}
    layer, run = user_layer(_paths(config), seeded, instrument), Path(out).expanduser()
    if (run / MODEL_FILE).exists():
        raise InputError(f"{run}: already holds a trained model; choose another --out or delete it")
    asked, paths, place = resolve(layer), find_files(_paths(data)), pick_device(device)
    span = Span(*parse_span(start, end, asked.data.timezone))
    market = load_market(paths, layer, asked.features.columns, span)
    resolved = market.info.settings(layer)
    dataset = split(market, resolved)
    make_folder(run)
    warnings = _announce(resolved, market.info)

    from fxbt.train.trainer import fit

    return Outcome(run, fit(dataset, resolved, place, run, warnings, _on_progress))


def export(run: PathName, *, out: PathName, format: str = "onnx") -> Outcome:
    """Write the model in the folder `run` as one ONNX file, after checking that it agrees."""
    from fxbt.export.onnx_file import to_onnx
    from fxbt.export.verify import verify_onnx

    if format != "onnx":
        raise InputError(f"cannot export to {format}: this version writes onnx only")
    folder, path = Path(run).expanduser(), Path(out).expanduser()
    model = load_run(folder)
    if path.name == MODEL_FILE:
        raise InputError(f"{path}: that name belongs to a run's own model; use one ending in .onnx")
    graph = to_onnx(model)
    check = verify_onnx(model, graph)
    write_bytes(path, graph)
    return Outcome(path, {"format": format, "path": str(path), "bytes": len(graph), **check})


def backtest(
    data: PathNames = (),
    *,
    feed: str | None = None,
    model: PathName | None = None,
    strategy: str | None = None,
    runtime: str | None = None,
    out: PathName | None = None,
    instrument: str | None = None,
    config: PathNames = (),
    settings: Mapping[str, Any] | None = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
) -> Backtest:
    """Backtest a model or a rule, on files or on the replay server at `feed`."""
    files = _paths(data)
    if bool(files) == (feed is not None):
        raise InputError("give either data files or --feed")
    layer = user_layer(_paths(config), settings, instrument)
    choice = choose_strategy(None if model is None else Path(model), strategy, runtime, layer)
    asked, place = resolve(choice.layer), pick_device(device)
    span = Span(*parse_span(start, end, asked.data.timezone))

    with ExitStack() as stack:
        if feed is None:
            market = load_market(find_files(files), choice.layer, choice.columns, span)
            feed = stack.enter_context(embedded_replay(market))
        source = stack.enter_context(open_feed(feed, asked.feed.timeout_s))
        _check_instrument(feed, source.info, choice.layer)
        resolved = source.info.settings(choice.layer)
        decider = choice.build(resolved, place)
        if out is not None:
            make_folder(Path(out).expanduser())
        announced = _announce(resolved, source.info)
        chunks = source.chunks(resolved.instrument.tick, choice.columns, span)
        history = run_backtest(chunks, decider, place, resolved)

    results = Results(history, resolved, source.info)
    summary = results.summary(choice.space)
    late = [*source.warnings, *choice.caveats(history, source.info), *summary["warnings"]]
    for warning in late:
        log.warning(warning)
    summary |= {
        "strategy": choice.name,
        "device": place.name,
        "runtime": choice.runtime,
        "warnings": announced + late,
    }
    if out is not None:
        write_results(Path(out).expanduser(), results, summary)
    return Backtest(results, summary)


def _paths(names: PathNames) -> list[Path]:
    if hasattr(names, "columns"):
        raise InputError("pass the path of a file, not a table; save it with to_parquet first")
    return [Path(name) for name in ([names] if isinstance(names, str | PathLike) else names)]


def _check_instrument(feed: str, info: MarketInfo, layer: Layer) -> None:
    served, wanted = info.instrument.symbol, layer.get("instrument.symbol", "")
    if served and wanted and not same_symbol(*(instrument_of(s.upper()) for s in (served, wanted))):
        raise InputError(f"{feed}: has no bars of {wanted}, only of {served}")


def _announce(settings: Settings, info: MarketInfo) -> list[str]:
    """Say what is in force before the long part starts, and return the warnings given."""
    log.info(terms_in_force(settings))
    warnings = list(info.warnings)
    if settings.costs == Costs():
        warnings.append(
            "costs are 0, so results are better than real trading would give; "
            "name a known contract with --instrument, or set costs.fee_per_unit and the rest"
        )
    for warning in warnings:
        log.warning(warning)
    return warnings
