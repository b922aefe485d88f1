"""`fxbt feed ccxt`: an exchange's closed candles, by polling."""

import logging
import math
import time
from collections.abc import Callable

from fxbt.core.errors import FeedError
from fxbt.data.raw_bars import BarSpec
from fxbt.feed.stream.protocol import TopicDescription
from fxbt.vendors.access import (
    PassingError,
    pause,
    reconnect_wait_s,
)
from fxbt.vendors.ccxt_client import MS_NS, Exchange
from fxbt.vendors.ccxt_download import SETTLE_MS
from fxbt.vendors.outlet import Outlet

# How long a candle may be overdue before it is taken that nothing traded in it.
_OVERDUE_MS = 15_000
_AFTER_CLOSE_S, _RETRY_S, _PROBE_S = 0.25, 0.5, 5.0

log = logging.getLogger(__name__)


def publish(
    exchange: Exchange,
    symbols: list[str],
    bars: str,
    start_ns: int | None,
    outlet: Outlet,
    stopped: Callable[[], bool],
) -> None:
    bar_ms, names = exchange.bar_ms(bars), exchange.names(symbols)
    first_ms = exchange.now_ms() if start_ns is None else start_ns // MS_NS + bar_ms - 1
    # The open of each symbol's next candle. Asking from there is also what refills a gap.
    next_ms = dict.fromkeys(names, first_ms // bar_ms * bar_ms)
    outlet.open(
        {
            name: TopicDescription(
                "bars",
                {"tick_size": exchange.tick_size(symbol)},
                bar_ns=bar_ms * MS_NS,
                bar_spec=BarSpec(bars=bars),
            )
            for name, symbol in names.items()
        }
    )
    exchange.attempt = lambda call: call()
    failures = 0
    while not stopped():
        try:
            now_ms, asked_s = exchange.now_ms(), time.monotonic()
            for name, symbol in names.items():
                if now_ms >= next_ms[name] + bar_ms and not stopped():
                    next_ms[name] = _poll(
                        exchange, symbol, bars, next_ms[name], now_ms, name, outlet
                    )
                outlet.advance(name, min(now_ms, next_ms[name] + bar_ms - 1) * MS_NS, True)
        except FeedError as error:
            asked = error.wait_s if isinstance(error, PassingError) else None
            wait_s = asked or reconnect_wait_s(failures)
            if (failures := failures + 1).bit_count() == 1:
                log.warning(f"{error}; trying again in {wait_s:g} s")
        else:
            if failures:
                log.info(f"{exchange.name} answers again, and the gap is filled.")
            due_s = (min(next_ms.values()) + bar_ms - now_ms) / 1000 - (time.monotonic() - asked_s)
            failures, wait_s = 0, min(due_s + _AFTER_CLOSE_S if due_s > 0 else _RETRY_S, _PROBE_S)
        pause(wait_s, stopped)


def _poll(
    exchange: Exchange, symbol: str, bars: str, next_ms: int, now_ms: int, name: str, outlet: Outlet
) -> int:
    """Publishes the candles that are final, and returns the open of the next."""
    bar_ms = exchange.bar_ms(bars)
    rows = exchange.candles(symbol, bars, next_ms, now_ms + 1)
    # A candle is final once a later one has begun, or else after a moment.
    final = [own for own in rows if own is not rows[-1] or own[0] + bar_ms + SETTLE_MS <= now_ms]
    if any(own is None or not math.isfinite(own) for row in final for own in row[1:5]):
        raise PassingError(f"{exchange.name}: a candle of {symbol} lacks a price")
    for open_ms, *prices, volume in (row[:6] for row in final):
        outlet.bar(name, open_ms * MS_NS, [*prices, volume or 0.0])
        next_ms = open_ms + bar_ms
    if len(final) < len(rows):
        return int(rows[-1][0])
    return next_ms + max(now_ms - _OVERDUE_MS - next_ms, 0) // bar_ms * bar_ms
