"""One exchange, through ccxt: its markets, its clock, and its history by the page."""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import ccxt

from fxbt.core.errors import FeedError, InputError, suggestion
from fxbt.feed.sockets import is_loopback
from fxbt.vendors.access import CCXT_KEYS, PassingError, with_retries, without_secrets

MS_NS = 10**6
_LEAST_PAGE, _FUNDING_PAGE = 100, 100

Row = list[Any]  # its first item is a time in milliseconds
Attempt = Callable[[Callable[[], Any]], Any]


class Exchange:
    """ccxt spaces out the requests, by each exchange's published limits."""

    def __init__(self, name: str, url: str | None) -> None:
        if name not in ccxt.exchanges:
            raise InputError(f"unknown exchange {name!r}; {suggestion(name, ccxt.exchanges)}")
        keys = {
            key: own for key, variable in CCXT_KEYS.items() if (own := os.environ.get(variable))
        }
        self.name, self._client = name, getattr(ccxt, name)(keys | {"enableRateLimit": True})
        self.attempt: Attempt = with_retries
        if url:
            parts = urlsplit(url)
            is_local = parts.scheme == "http" and is_loopback(parts.hostname or "")
            if not (parts.hostname and (parts.scheme == "https" or is_local)):
                raise InputError(f"{url}: --url must begin with https://, or be on loopback")
            self._client.urls["api"] = _moved(self._client.urls["api"], url.rstrip("/"))

    def names(self, symbols: list[str]) -> dict[str, str]:
        """ccxt's symbols, by the names that fxbt gives them, such as BTCUSDT."""
        markets, found = self._call(self._client.load_markets), dict[str, str]()
        for symbol in symbols:
            if symbol not in markets:
                raise InputError(
                    f"{self.name} has no {symbol}; {suggestion(symbol, markets)[:200]}"
                )
            name = re.sub(r":[^-]*|[^\w.]", "", symbol).lstrip(".")
            if found.setdefault(name, symbol) != symbol:
                raise InputError(f"{found[name]} and {symbol} are both {name}; take them apart")
        return found

    def tick_size(self, symbol: str) -> float | None:
        is_stated = self._client.precisionMode == ccxt.TICK_SIZE
        return self._client.markets[symbol]["precision"]["price"] if is_stated else None

    def bar_ms(self, bars: str) -> int:
        # Exchanges differ on when a longer bar begins, and a month has no fixed length.
        known = [own for own in self._client.timeframes or () if re.fullmatch(r"\d+[smh]|1d", own)]
        if not self._client.has.get("fetchOHLCV") or not known:
            raise InputError(f"{self.name} offers no bars")
        if bars not in known:
            raise InputError(f"{self.name} has no {bars} bars; choose from {', '.join(known)}")
        return int(self._client.parse_timeframe(bars)) * 1000

    def now_ms(self) -> int:
        """By the exchange's clock where it tells, since that is the one that closes a candle."""
        if self._client.has.get("fetchTime") and (now := self._call(self._client.fetch_time)):
            return int(now)
        return time.time_ns() // MS_NS

    def candles(self, symbol: str, bars: str, start_ms: int, end_ms: int) -> list[Row]:
        """Those that open in a span. The last may be unfinished."""
        bar_ms = self.bar_ms(bars)
        page = self._client.feature_value(symbol, "fetchOHLCV", "limit") or _LEAST_PAGE

        def fetch(first_ms: int, after_ms: int) -> list[Row]:
            count = min(page, -((first_ms - after_ms) // bar_ms))
            return self._call(lambda: self._client.fetch_ohlcv(symbol, bars, first_ms, count))

        return list(_paged(fetch, start_ms, end_ms, bar_ms, page * bar_ms))

    def funding(self, symbol: str, start_ms: int, end_ms: int) -> list[Row]:
        def fetch(first_ms: int, after_ms: int) -> list[Row]:
            ask, until = self._client.fetch_funding_rate_history, {"until": after_ms}
            found = self._call(lambda: ask(symbol, first_ms, _FUNDING_PAGE, until))
            return [[own["timestamp"], own["fundingRate"]] for own in found]

        return list(_paged(fetch, start_ms, end_ms, 1, end_ms - start_ms))

    def require_funding(self, symbol: str) -> None:
        if not self._client.has.get("fetchFundingRateHistory"):
            raise InputError(f"{self.name} offers no history of funding rates")
        if not self._client.markets[symbol]["swap"]:
            raise InputError(f"{symbol} is not a perpetual, whose symbol is like BTC/USDT:USDT")

    def _call(self, request: Callable[[], Any]) -> Any:
        def once() -> Any:
            self._client.last_response_headers = self._client.last_http_response = None
            try:
                answer = request()
            except ccxt.OperationFailed as error:
                wait = (self._client.last_response_headers or {}).get("Retry-After")
                raise PassingError(self._said(error), wait) from None
            except ccxt.BaseError as error:
                raise FeedError(self._said(error)) from None
            except (TypeError, KeyError, IndexError, AttributeError, ValueError) as error:
                raise PassingError(f"ccxt cannot read an answer: {self._said(error)}") from None
            # ccxt takes a page of HTML, such as a notice of maintenance, for an empty list.
            body = self._client.last_http_response
            if isinstance(body, str) and not body.lstrip().startswith(("[", "{")):
                raise PassingError(f"{self.name}: its answer is not JSON")
            return answer

        return self.attempt(once)

    def _said(self, error: Exception) -> str:
        # A query string may hold a signature.
        text = re.sub(r"\?\S+", "", without_secrets(error))
        return f"{self.name}: {type(error).__name__}: {text.removeprefix(self.name).strip()}"


def _moved(urls: Any, base: str) -> Any:
    if isinstance(urls, dict):
        return {key: _moved(own, base) for key, own in urls.items()}
    return re.sub(r"^\w+://[^/]+", lambda _: base, urls) if isinstance(urls, str) else urls


def _paged(
    fetch: Callable[[int, int], list[Row]], start_ms: int, end_ms: int, step_ms: int, page_ms: int
) -> Iterator[Row]:
    """Pages by time, since ccxt's own paging can stop early without a word.

    An exchange may answer with the first rows from a time, or with the last ones of a window. So
    what comes before a page is asked for too, and an empty page is not taken for the end.
    """

    def rows(first_ms: int, after_ms: int) -> list[Row]:
        found = {own[0]: own for own in fetch(first_ms, after_ms) if own[0] is not None}
        return [found[at] for at in sorted(found) if first_ms <= at < after_ms]

    while start_ms < end_ms:
        page = rows(start_ms, end_ms)
        while page and page[0][0] >= start_ms + step_ms and (earlier := rows(start_ms, page[0][0])):
            page = earlier + page
        yield from page
        start_ms = page[-1][0] + step_ms if page else start_ms + page_ms
