"""`fxbt.load`: read bars once, to use them in several calls."""

from typing import Any

from fxbt.api.notices import warn
from fxbt.api.request import Configs, MarketRequest, Symbols, Values
from fxbt.api.results import Bars
from fxbt.api.tables import Tables, listed
from fxbt.configs.layers import user_layer
from fxbt.core.progress import CancelEvent, ProgressCallback, monitored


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
) -> Bars:
    """Read and roll one instrument's bars, to pass as `data` to other calls.

    The result's `bars` is a DataFrame. It keeps its instrument, but not account, costs or risk
    settings.

    Args:
        data: A file, folder or glob; a pandas, Polars or Arrow table; a list of those; or the
            result of `fxbt.load`.
        instrument: The symbol to use, such as NQ.
        universe: A table with a row for each instrument: its symbol, group and own settings.
        config: A preset's name or a TOML file of settings, or a list of them.
        settings: Settings that override `config`, nested or with dotted keys.
        start, end: Use only bars that open from `start` and before `end`, given like 2023-06-01 or
            2023-06-01T14:30.
        progress: A function that is called with an `fxbt.Progress` as the work goes on.
        cancel: A `threading.Event` or the like. Setting it raises `fxbt.CancelledError`.
    """
    request = MarketRequest(
        data, None, instrument, user_layer(listed(config), settings), start, end, Tables(universe)
    )
    layer = request.only_layer()
    with monitored(progress, cancel):
        market = request.market(layer, None)
    warn(market.info.warnings)
    if any(
        {"account", "costs", "risk"} & set(key.split("."))
        for key in user_layer(listed(config), settings)
    ):
        warn(["account, costs and risk settings do not travel with bars; give them to each run"])
    return Bars(market)
