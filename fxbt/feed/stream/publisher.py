"""`fxbt.Publisher`: a user's own market data as a live feed."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from os import PathLike
from typing import Any, Self, cast

import msgspec
import numpy as np

from fxbt.configs.bar_rule import bar_rule
from fxbt.configs.layers import checked
from fxbt.configs.settings import FeedSettings
from fxbt.core.errors import InputError
from fxbt.feed.frames import WireError
from fxbt.feed.sockets import ServerKeys
from fxbt.feed.stream import protocol
from fxbt.feed.stream.retransmit_buffer import RetransmitBuffer
from fxbt.feed.stream.server import StreamServer, Topic, new_stream

RETRANSMIT_BYTES = 256 << 20

Time = int | str | datetime | np.datetime64
PathName = str | PathLike[str]
Ladder = Sequence[Sequence[float]]


class Publisher:
    """Publishes one contract's bars, trades, quotes or book as a feed for `fxbt paper`.

    Use it as a context manager, or call `close` at the end. docs/reference/live-feed.md describes
    its arguments.
    """

    def __init__(
        self,
        endpoint: str,
        symbol: str,
        kind: str = "bars",
        *,
        tick_size: float | None = None,
        bars: str = "1m",
        columns: Sequence[str] = (),
        has_trades: bool = False,
        wait_for: int = 0,
        key: PathName | None = None,
        clients: PathName | Sequence[PathName] = (),
        recovery: str | None = None,
        insecure: bool = False,
    ) -> None:
        rule = bar_rule(bars)
        given = checked({} if tick_size is None else {"instrument.tick_size": tick_size})
        stated = {
            "kind": kind,
            "instrument": {"tick_size": given.get("instrument.tick_size")},
            "bar_ns": rule.length_ns if rule else 0,
            "making": {"bars": str(rule or "")},
            "columns": [columns] if isinstance(columns, str) else list(columns),
            "has_trades": has_trades,
        }
        self._description = _converted(stated, protocol.TopicDescription)
        if kind == "bars" and not self._description.bar_ns:
            raise InputError(f"Publisher: bars is the length of a bar, such as 1m, not {bars!r}")
        listed = [clients] if isinstance(clients, str | PathLike) else clients
        keys = ServerKeys.of(
            FeedSettings(key=str(key or ""), clients=tuple(map(str, listed))), insecure
        )
        self._name = symbol.encode()
        self._topic = Topic(RetransmitBuffer(RETRANSMIT_BYTES), self._description)
        self._server = StreamServer(endpoint, keys, {symbol: self._topic}, new_stream(), recovery)
        self._readers, self._is_closed = wait_for, False
        self.endpoint = self._server.endpoint
        try:
            self._server.wait_for(wait_for)
        except BaseException:
            self._server.close()
            raise

    def bar(
        self,
        time: Time,
        open: float,
        high: float,
        low: float,
        close: float,
        volume: float = 0.0,
        *,
        columns: Mapping[str, float] | None = None,
        contract: str = "",
    ) -> None:
        """Send a bar that has closed. `time` is its open."""
        values = {name: _plain(value) for name, value in (columns or {}).items()}
        if differing := set(values) ^ set(self._description.columns):
            raise InputError(f"Publisher: {min(differing)} is not in both the bar and `columns`")
        prices = {"open": open, "high": high, "low": low, "close": close, "volume": volume}
        self._send(
            protocol.Bar,
            self._description.kind == "bars",
            time,
            prices,
            columns=values,
            contract=contract,
        )

    def trade(self, time: Time, price: float, size: float, side: str | None = None) -> None:
        """Send a trade. `side` is the aggressor's: buy or sell."""
        fits = self._description.capabilities.has_trades and self._description.kind != "bars"
        self._send(protocol.Trade, fits, time, {"price": price, "size": size}, side=side)

    def quote(
        self,
        time: Time,
        bid: float,
        ask: float,
        bid_size: float | None = None,
        ask_size: float | None = None,
    ) -> None:
        """Send the best bid and ask. A size that is left out is taken to be unlimited."""
        numbers = {"bid": bid, "ask": ask, "bid_size": bid_size, "ask_size": ask_size}
        stated = {name: value for name, value in numbers.items() if value is not None}
        self._send(protocol.Quote, self._description.kind == "quotes", time, stated)

    def book(self, time: Time, bids: Ladder, asks: Ladder) -> None:
        """Send a snapshot of the book. Each side is a list of (price, size), best first."""
        depth = self._description.depth
        sides = {"bids": _plain(bids[:depth]), "asks": _plain(asks[:depth])}
        self._send(protocol.Book, self._description.kind == "book", time, {}, **sides)

    def dbn(self, records: bytes) -> None:
        """Send whole DBN records of one instrument, with no metadata."""
        head = (
            protocol.MAGIC,
            protocol.VERSION,
            protocol.DBN,
            0,
            self._server.stream,
            self._next_seq(),
        )
        message = protocol.HEAD.pack(*head) + bytes(records)
        if len(message) > protocol.MAX_MESSAGE_BYTES:
            raise InputError("Publisher: a message may be 1 MiB; send these records in parts")
        self._server.send(self._name, message)

    def advance(self, time: Time) -> None:
        """Promise that all data from before `time` has been sent. This closes a quiet bar."""
        self._next_seq()
        self._topic.watermark_ns = _nanoseconds(time)
        self._server.beat(self._name)

    def close(self) -> None:
        """End the stream, and serve recovery until the subscribers have all of it."""
        try:
            if not self._is_closed:
                self._server.end(max(self._readers, min(self._server.subscribers, 1)))
        finally:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        # A crash is not the end of the market, and subscribers must not take it for one.
        if error:
            self._release()
        else:
            self.close()

    def _release(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._server.close()

    def _next_seq(self) -> int:
        if self._is_closed:
            raise InputError("Publisher: it has been closed")
        return self._topic.retransmit_buffer.last + 1

    def _send(
        self,
        kind: type[protocol.Numbered],
        fits: bool,
        time: Time,
        numbers: dict[str, Any],
        **rest: Any,
    ) -> None:
        """Checks and sends one message. `fits` says whether this feed takes its kind."""
        name = kind.__name__.lower()
        if not fits:
            could_trade = name == "trade" and self._description.kind != "bars"
            hint = " unless has_trades is set" if could_trade else ""
            raise InputError(f"Publisher: a feed of {self._description.kind} takes no {name}{hint}")
        fields = {
            "stream": self._server.stream,
            "seq": self._next_seq(),
            "time": _nanoseconds(time),
        }
        message = _converted(fields | {k: _plain(v) for k, v in numbers.items()} | rest, kind)
        for field in numbers:
            if not np.isfinite(getattr(message, field)):
                raise InputError(f"Publisher: the {name}'s {field} is {getattr(message, field)}")
        self._server.send(self._name, protocol.encode(message))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _converted(fields: dict[str, Any], kind: type[Any]) -> Any:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Publisher: {error}") from None


def _nanoseconds(time: Time) -> int:
    if isinstance(time, np.datetime64):
        return int(time.astype("M8[ns]").astype(np.int64))
    if not isinstance(time, datetime):
        time = _converted({"time": _plain(time)}, _Timed).time
    try:
        return protocol.nanoseconds(cast(protocol.Time, time))
    except WireError as error:
        raise InputError(f"Publisher: was given {error}") from None


class _Timed(msgspec.Struct):
    time: protocol.Time
