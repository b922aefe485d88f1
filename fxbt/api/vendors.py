"""`fxbt.download` and `fxbt.feed`: a vendor's history as files, and its live data as a feed."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from fxbt.api.notices import warn
from fxbt.api.request import Configs, PathName, Values
from fxbt.api.tables import listed
from fxbt.configs.layers import resolve_partial, user_layer
from fxbt.core.errors import InputError, require_extra, suggestion
from fxbt.core.progress import CancelEvent, ProgressCallback, monitored
from fxbt.core.signals import stop_requests
from fxbt.core.summaries import as_dict
from fxbt.data.readers.times import parse_span
from fxbt.feed.sockets import ServerKeys
from fxbt.vendors.outlet import Outlet

_OWN_ARGUMENTS = {
    "databento": ("dataset", "schema", "max_cost"),
    "ccxt": ("exchange", "bars", "funding"),
}


def download(
    vendor: str,
    *,
    symbol: str | Sequence[str],
    start: str,
    end: str | None = None,
    out: PathName,
    dataset: str | None = None,
    schema: str | None = None,
    max_cost: float | None = None,
    exchange: str | None = None,
    bars: str | None = None,
    funding: bool = False,
    url: str | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
    _confirm: Callable[[float], bool] = lambda _: False,
) -> dict[str, Any]:
    """Fetch what a folder lacks of a vendor's history, and return a summary.

    Args:
        vendor: databento or ccxt.
        symbol: The vendor's symbol, such as NQ.FUT or BTC/USDT, or a list of them.
        start, end: The span in UTC, given like 2023-06-01. By default it ends at the present.
        out: A folder, which then serves as the data of any other function.
        dataset, schema: For Databento, such as GLBX.MDP3 and ohlcv-1m, the default.
        max_cost: The most to spend at Databento, in US dollars. By default it is nothing.
        exchange, bars: For ccxt, such as binance and 1m, the default.
        funding: For ccxt, fetch a perpetual's funding rates, and not bars.
        url: Another address for the vendor, such as a regional one.
        progress: A function that is called with an `fxbt.Progress` as the work goes on.
        cancel: A `threading.Event` or the like. Setting it raises `fxbt.CancelledError`.
    """
    given = {"dataset": dataset, "schema": schema, "max_cost": max_cost, "exchange": exchange}
    symbols, source = _checked(vendor, symbol, given | {"bars": bars, "funding": funding or None})
    if not start:
        raise InputError("give --start, the first time to fetch")
    if funding and bars:
        raise InputError("give either --bars or --funding; each needs a folder of its own")
    span, folder = parse_span(start, end, "UTC"), Path(out).expanduser()
    with monitored(progress, cancel):
        if vendor == "ccxt":
            from fxbt.vendors import ccxt_client, ccxt_download

            client = ccxt_client.Exchange(source, url)
            rule = None if funding else bars or "1m"
            summary = ccxt_download.download(client, symbols, rule, span, folder)
        else:
            from fxbt.vendors import databento_download

            def may_spend(cost: float) -> bool:
                return _confirm(cost) if max_cost is None else cost <= max_cost

            kind = schema or "ohlcv-1m"
            summary = databento_download.download(
                source, symbols, kind, span, folder, url, may_spend
            )
    warn(summary.warnings)
    return as_dict(summary)


def feed(
    vendor: str,
    *,
    symbol: str | Sequence[str],
    bind: str,
    start: str | None = None,
    dataset: str | None = None,
    schema: str | None = None,
    exchange: str | None = None,
    bars: str | None = None,
    url: str | None = None,
    recovery: str | None = None,
    insecure: bool = False,
    config: Configs = (),
    settings: Values = None,
    cancel: CancelEvent | None = None,
) -> None:
    """Publish a vendor's live data as a feed for `fxbt.paper`, until it is stopped.

    Args:
        vendor: databento or ccxt.
        symbol: The vendor's symbol, such as NQ.v.0 or BTC/USDT, or a list of them.
        bind: The endpoint to publish at, such as tcp://127.0.0.1:5555.
        start: A UTC time to begin from. By default it is the present.
        dataset, schema: For Databento, such as GLBX.MDP3 and ohlcv-1m, the default.
        exchange, bars: For ccxt, such as binance and 1m, the default.
        url: Another address for the vendor. For Databento it is HOST:PORT.
        recovery: The endpoint at which missed messages are served. By default it is a free port.
        insecure: Allow binding beyond loopback without keys.
        config, settings: As for other functions. Only `feed.key` and `feed.clients` are used.
        cancel: A `threading.Event` or the like. Setting it stops the feed as Ctrl-C does.
    """
    given = {"dataset": dataset, "schema": schema, "exchange": exchange, "bars": bars}
    symbols, source = _checked(vendor, symbol, given)
    start_ns = parse_span(start, None, "UTC")[0] if start else None
    keys = ServerKeys.of(resolve_partial(user_layer(listed(config), settings)).feed, insecure)
    with (
        monitored(None, cancel),
        stop_requests() as stopped,
        closing(Outlet(bind, keys, recovery)) as outlet,
    ):
        if vendor == "ccxt":
            from fxbt.vendors import ccxt_client, ccxt_feed

            client = ccxt_client.Exchange(source, url)
            ccxt_feed.publish(client, symbols, bars or "1m", start_ns, outlet, stopped)
        else:
            from fxbt.vendors.databento_feed import DatabentoFeed

            DatabentoFeed(source, symbols, schema or "ohlcv-1m", url, outlet).publish(
                start_ns, stopped
            )


def _checked(
    vendor: str, symbol: str | Sequence[str], given: dict[str, Any]
) -> tuple[list[str], str]:
    """The symbols, and the dataset or exchange."""
    if vendor not in _OWN_ARGUMENTS:
        raise InputError(f"unknown vendor {vendor!r}; {suggestion(vendor, _OWN_ARGUMENTS)}")
    own = _OWN_ARGUMENTS[vendor]
    for name, value in given.items():
        if value is not None and name not in own:
            raise InputError(f"--{name.replace('_', '-')} is not for {vendor}")
    symbols = list(dict.fromkeys(listed(symbol)))
    if not (symbols and given[own[0]]):
        raise InputError(f"{vendor} needs --{own[0]} and --symbol")
    require_extra(vendor, vendor)
    return symbols, given[own[0]]
