"""`fxbt.load`: read bars once, to use them in several calls."""

from typing import Any

from fxbt.api.notices import warn
from fxbt.api.request import Configs, MarketRequest, Symbols, Values
from fxbt.api.results import Bars
from fxbt.api.tables import Tables, listed
from fxbt.configs.layers import Layer, user_layer
from fxbt.core.progress import CancelEvent, ProgressCallback, monitored
from fxbt.core.remarks import summed_up


def load(
    data: Any,
    *,
    instrument: Symbols = None,
    universe: Any = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
) -> Bars | dict[str, Bars]:
    """Read and roll bars, to pass as `data` to other calls.

    The result's `bars` is a DataFrame. It keeps its instrument, but not account, costs or risk
    settings. For several instruments, the result is a dict by symbol.

    Args:
        data: A file, folder or glob; a pandas, Polars or Arrow table; a list of those; or the
            result of `fxbt.load`. For several instruments, it may be a dict by symbol.
        instrument: The symbol to use, such as NQ, a list of them, or all.
        universe: A table with a row for each instrument: its symbol, group and own settings.
        config: A preset's name or a TOML file of settings, or a list of them.
        settings: Settings that override `config`, nested or with dotted keys.
        start, end: Use only bars that open from `start` and before `end`, given like 2023-06-01 or
            2023-06-01T14:30.
        progress: A function that is called with an `fxbt.Progress` as the work goes on.
        cancel: A `threading.Event` or the like. Setting it raises `fxbt.CancelledError`.
    """
    layer = user_layer(listed(config), settings)
    request = MarketRequest(data, None, instrument, layer, start, end, Tables(universe))
    with monitored(progress, cancel):
        found = _loaded(request, request.layers(), layer)
    return found if len(request.symbols) > 1 else next(iter(found.values()))


def load_one(
    data: Any,
    *,
    instrument: Symbols,
    universe: Any,
    config: Configs,
    settings: Values,
    start: str | None,
    end: str | None,
) -> Bars:
    """`load` for the commands that take a single instrument."""
    layer = user_layer(listed(config), settings)
    request = MarketRequest(data, None, instrument, layer, start, end, Tables(universe))
    return next(iter(_loaded(request, [request.only_layer()], layer).values()))


def _loaded(request: MarketRequest, layers: list[Layer], given: Layer) -> dict[str, Bars]:
    if len(layers) == 1:
        markets = {0: request.market(layers[0], None)}
    else:
        markets = request.markets(layers, [None] * len(layers), warms_up=False)
    symbols = request.symbols or [""]
    read = [(symbols[leg], market.info.warnings) for leg, market in markets.items()]
    warn(summed_up(read, is_prefixed=len(layers) > 1) + request.absence_warnings())
    if any({"account", "costs", "risk"} & set(key.split(".")) for key in given):
        warn(["account, costs and risk settings do not travel with bars; give them to each run"])
    return {symbols[leg]: Bars(market) for leg, market in markets.items()}
