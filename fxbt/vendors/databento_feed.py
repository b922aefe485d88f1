"""`fxbt feed databento`: Databento's live records, with what a reconnect missed replayed."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import databento
import databento_dbn as dbn

from fxbt.core.errors import FeedError, InputError
from fxbt.data.raw_bars import BarSpec
from fxbt.data.symbols import instrument_of, known_contract
from fxbt.feed.stream.protocol import TopicDescription
from fxbt.vendors.access import (
    LAST_RECONNECT_S,
    PassingError,
    pause,
    reconnect_wait_s,
    without_secrets,
)
from fxbt.vendors.databento_client import BAR_NS, api_key, check_request, symbol_type
from fxbt.vendors.outlet import Outlet

_KINDS: dict[str, Literal["trades", "quotes", "book"]] = {
    "trades": "trades",
    "mbp-1": "quotes",
    "mbp-10": "book",
    "mbo": "book",
}
_HEARTBEAT_S, _SILENT_S, _PORT = 5, 20.0, 13_000
# Records of different instruments are not quite in the order of their times.
_SKEW_NS = 2 * 10**9
# A replay is chosen by the exchange's times, and repeats are known by Databento's.
_OVERLAP_NS = 10 * 10**9
_REPLAY_NS = 86_000 * 10**9  # it reaches back 24 hours
_FATAL = ("AUTH_FAILED", "API_KEY_DEACTIVATED", "SYMBOL_RESOLUTION_FAILED", "INVALID_SUBSCRIPTION")

log = logging.getLogger(__name__)


class _BreakError(Exception):
    """What comes next cannot follow on from what was published."""


@dataclass
class _Instrument:
    name: str
    symbol: str
    contract: str = ""
    id: int = 0
    last_ns: int = 0
    sent_at_last: int = 0  # the records that were published with the time `last_ns`
    seen_at_last: int = 0  # those of them that this connection has brought


class DatabentoFeed:
    def __init__(
        self, dataset: str, symbols: list[str], schema: str, url: str | None, outlet: Outlet
    ) -> None:
        check_request(dataset, symbols, schema, [*BAR_NS, *_KINDS])
        self._dataset, self._schema, self._outlet = dataset, schema, outlet
        self._bar_ns, self._key = BAR_NS.get(schema, 0), api_key()
        host, _, port = (url or f":{_PORT}").rpartition(":")
        if not (port.isdecimal() and int(port) < 65_536 and (host or not url)) or "/" in host:
            raise InputError(f"{url}: the --url of a live gateway is HOST:PORT")
        self._address: dict[str, Any] = {"gateway": host or None, "port": int(port)}
        self._instruments = {
            symbol: _Instrument(instrument_of(symbol), symbol) for symbol in symbols
        }
        if parents := [symbol for symbol in symbols if symbol_type(symbol) == "parent"]:
            root = instrument_of(parents[0])
            raise InputError(
                f"{parents[0]} is many contracts; name one, or the front as {root}.v.0"
            )
        if len({own.name for own in self._instruments.values()}) < len(self._instruments):
            raise InputError("two of these symbols are one instrument; give each a feed of its own")
        if len(set(map(symbol_type, symbols))) > 1:
            raise InputError("give either contracts or continuous symbols, and not both")
        self._by_id: dict[int, _Instrument] = {}
        self._lock = threading.Lock()  # the client calls back on a thread of its own
        self._client: object = None
        self._failure: Exception | None = None
        self._resume_ns: int | None = None  # all from before this time has been published
        self._is_replaying = self._has_connected = False
        self._heard_s = 0.0
        # It would repeat our own messages, and a server's may quote the key.
        logging.getLogger("databento").setLevel(logging.CRITICAL)

    def publish(self, start_ns: int | None, stopped: Callable[[], bool]) -> None:
        if start_ns is not None and self._schema == "mbo":
            raise InputError("--start cannot be used with mbo, whose book begins with a snapshot")
        if start_ns is not None and start_ns < time.time_ns() - _REPLAY_NS:
            raise InputError("Databento replays only the last 24 hours; give a later --start")
        failures = 0
        while not stopped():
            began_s = time.monotonic()
            try:
                self._stream(start_ns, stopped)
            except _BreakError as error:
                log.warning(f"{error}, so a new stream begins, after a gap")
                self._outlet.close()
                self._resume_ns = start_ns = None
                for symbol, own in self._instruments.items():
                    self._instruments[symbol] = _Instrument(own.name, symbol)
            except PassingError as error:
                if not self._has_connected:
                    raise FeedError(str(error)) from None
                failures = 1 if time.monotonic() > began_s + LAST_RECONNECT_S else failures + 1
                if failures.bit_count() == 1:
                    log.warning(f"{error}; connecting again")
            pause(reconnect_wait_s(max(failures - 1, 0)), stopped)

    def _stream(self, start_ns: int | None, stopped: Callable[[], bool]) -> None:
        if self._resume_ns is not None:
            start_ns = max(self._resume_ns - _OVERLAP_NS - self._bar_ns, start_ns or 0)
            if self._resume_ns < time.time_ns() - _REPLAY_NS:
                raise _BreakError("Databento replays only the last 24 hours")
            start_ns = max(start_ns, time.time_ns() - _REPLAY_NS)
        client = databento.Live(
            self._key,
            **self._address,
            heartbeat_interval_s=_HEARTBEAT_S,
            slow_reader_behavior="warn",
        )
        self._client, self._failure, self._is_replaying = client, None, start_ns is not None
        self._by_id, self._heard_s = {}, time.monotonic()
        for own in self._instruments.values():
            own.seen_at_last = 0
        symbols = list(self._instruments)
        try:
            client.add_callback(lambda record: self._called_back(client, record))
            is_snapshot = self._schema == "mbo" and start_ns is None
            stype = symbol_type(symbols[0])
            client.subscribe(self._dataset, self._schema, symbols, stype, start_ns, is_snapshot)
            self._has_connected = True
            client.start()
            while client.is_connected() and not (self._failure or stopped()):
                if time.monotonic() > self._heard_s + _SILENT_S:
                    raise PassingError("Databento has gone silent")
                time.sleep(0.02)
            if not stopped():
                raise self._failure or PassingError("Databento closed the connection")
        except InputError:
            raise
        except (databento.BentoError, ValueError) as error:
            raise PassingError(f"Databento: {without_secrets(error)}") from None
        finally:
            with self._lock:
                self._client = None
            client.terminate()

    def _called_back(self, client: object, record: Any) -> None:
        with self._lock:
            if client is self._client and not self._failure:
                self._heard_s = time.monotonic()
                try:
                    self._take(record)
                except Exception as error:  # the client would only warn of it
                    self._failure = error

    def _take(self, record: Any) -> None:
        if isinstance(record, dbn.SymbolMappingMsg):
            self._map(record)
        elif isinstance(record, dbn.ErrorMsg):
            text, code = (
                f"Databento: {without_secrets(record.err)}",
                getattr(record.code, "name", ""),
            )
            is_too_old = code == "INVALID_SUBSCRIPTION" and self._resume_ns is not None
            if is_too_old or code == "REPLAY_DATA_AGED_OUT":
                raise _BreakError(text)
            raise FeedError(text) if code in _FATAL else PassingError(text)
        elif isinstance(record, dbn.SystemMsg):
            self._is_replaying &= record.code != dbn.SystemCode.REPLAY_COMPLETED
            # During a replay, a heartbeat has the present time, which the data has yet to reach.
            if self._is_replaying or not self._outlet.is_open:
                return
            if record.is_heartbeat():
                self._advance(record.ts_event - _SKEW_NS, True)
            elif record.code == dbn.SystemCode.END_OF_INTERVAL:
                self._advance(record.ts_event, True)  # the close of the bars that are all sent
        elif own := self._by_id.get(record.instrument_id):
            if not self._outlet.is_open:
                unknown = next(key for key, each in self._instruments.items() if not each.contract)
                raise FeedError(f"Databento does not know {unknown} in {self._dataset}")
            self._publish(own, record)

    def _map(self, record: dbn.SymbolMappingMsg) -> None:
        if not (own := self._instruments.get(record.stype_in_symbol)):
            return
        if self._outlet.is_open and not self._bar_ns and own.id != record.instrument_id:
            raise _BreakError(f"{own.symbol} is now {record.stype_out_symbol}")
        self._by_id.pop(own.id, None)
        own.contract, own.id = record.stype_out_symbol, record.instrument_id
        self._by_id[own.id] = own
        if not self._outlet.is_open and all(each.contract for each in self._instruments.values()):
            self._outlet.open(
                {each.name: self._described(each) for each in self._instruments.values()}
            )

    def _described(self, own: _Instrument) -> TopicDescription:
        return TopicDescription(
            _KINDS.get(self._schema, "bars"),
            known_contract=known_contract("", own.symbol, {}) or None,
            contracts=[own.contract],
            bar_ns=self._bar_ns,
            bar_spec=BarSpec(bars=self._schema.removeprefix("ohlcv-") if self._bar_ns else ""),
            has_trades=not self._bar_ns,
        )

    def _publish(self, own: _Instrument, record: Any) -> None:
        time_ns = record.ts_index
        if time_ns > own.last_ns:
            own.last_ns, own.sent_at_last, own.seen_at_last = time_ns, 0, 0
        if time_ns == own.last_ns:
            own.seen_at_last += 1
            if own.seen_at_last <= own.sent_at_last:
                return
            own.sent_at_last += 1
        elif not own.seen_at_last or self._bar_ns:
            return  # the replay has yet to reach what was published
        if self._bar_ns:
            prices = [
                price / 10**9 for price in (record.open, record.high, record.low, record.close)
            ]
            self._outlet.bar(own.name, time_ns, [*prices, float(record.volume)], own.contract)
            self._advance(time_ns, False)
        else:
            self._outlet.dbn(own.name, bytes(record))
            self._advance(time_ns - _SKEW_NS, False)

    def _advance(self, time_ns: int, at_once: bool) -> None:
        # Watermarks go out once a second, so a busy feed need not set them at every record.
        if at_once or time_ns > (self._resume_ns or 0) + 10**8:
            self._resume_ns = max(self._resume_ns or 0, time_ns)
            for own in self._instruments.values():
                self._outlet.advance(own.name, time_ns, at_once)
