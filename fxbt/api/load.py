"""`fxbt.load`: read bars once, to use them in several calls."""

from typing import Any

from fxbt.api.request import (
    Configs,
    MarketRequest,
    Symbols,
    Values,
    listed,
    warn,
)
from fxbt.api.results import Bars
from fxbt.configs.layers import user_layer
from fxbt.core.progress import CancelEvent, ProgressCallback, monitored


def load(
    data: Any,
    *,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
) -> Bars:
    """Read and roll one instrument's bars, from paths or a pandas, Polars or Arrow table."""
    request = MarketRequest(
        data, None, instrument, user_layer(listed(config), settings), start, end
    )
    layer = request.only_layer()
    with monitored(progress, cancel):
        market = request.market(layer, None)
    warn(market.info.warnings)
    if any({"account", "costs", "risk"} & set(key.split(".")) for key in layer):
        warn(["account, costs and risk settings do not travel with bars; give them to each run"])
    return Bars(market)
