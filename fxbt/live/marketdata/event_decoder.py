"""Reads the messages of a stream of trades, quotes or books."""

import math
from collections.abc import Sequence

import numpy as np

from fxbt.core.clock import EARLIEST_NS, LATEST_NS
from fxbt.data.events import EVENT, SET_LEVEL, SNAPSHOT, TRADE, EventCapabilities, Events, no_levels
from fxbt.data.readers import dbn
from fxbt.feed.frames import WireError
from fxbt.feed.stream import protocol
from fxbt.kernels import _cpu
from fxbt.kernels.records import as_bytes
from fxbt.live.marketdata.dbn_decoder import DbnDecoder

_SIDES = {"buy": 1, "sell": -1, None: 0}


class EventDecoder:
    """Decodes JSON, binary or DBN messages into events, and checks their ranges."""

    def __init__(self, capabilities: EventCapabilities, contract: str, max_price: float) -> None:
        self.capabilities, self.contract = capabilities, contract
        self._max_price, self._sound = max_price, np.zeros(1, np.int64)
        self._schemas = {
            rtype: schema
            for schema, (_, rtypes, _) in dbn.EVENT_SCHEMAS.items()
            for rtype in rtypes
        }
        self.dbn = DbnDecoder()

    def read(self, frame: bytes, latest_ns: int) -> Events:
        if frame[:2] != protocol.MAGIC:
            events = self._from_json(protocol.decode(frame))
        elif frame[3] == protocol.DBN:
            events = self._from_dbn(frame[protocol.HEAD.size :])
        else:
            events = self._from_binary(frame)
        records, levels = events.records, events.levels
        if levels.shape[2] > self.capabilities.depth:
            raise WireError(f"more levels of the book than the topic's {self.capabilities.depth}")
        if not self.capabilities.has_trades and TRADE in records["action"]:
            raise WireError("a trade on a topic whose has_trades is false")
        _cpu.check_events(
            *(as_bytes(records), levels, len(records), levels.shape[2]),
            *(EARLIEST_NS, latest_ns, self._max_price, self._sound),
        )
        if self._sound[0] < len(records):
            raise WireError("an event whose time, price, size, side or action is out of range")
        return events

    def _from_binary(self, frame: bytes) -> Events:
        _, _, payload, shown, _, _ = protocol.HEAD.unpack_from(frame)
        event_bytes = protocol.EVENT_BYTES + protocol.LEVEL_BYTES * shown
        count, rest = divmod(len(frame) - protocol.HEAD.size, event_bytes)
        if payload != protocol.EVENTS or rest:
            raise WireError("a message that is not whole events")
        records, levels = np.empty(count, EVENT), np.empty((count, 2, shown, 2))
        body = np.frombuffer(frame, np.uint8, offset=protocol.HEAD.size)
        _cpu.unpack_events(body, count, shown, as_bytes(records), levels)
        return Events(self.capabilities, records, levels, [""])

    def _from_dbn(self, body: bytes) -> Events:
        is_consolidated = len(body) > 1 and dbn.is_consolidated(self._schemas.get(body[1], ""))
        raw = self.dbn.of(
            body, self._schemas, bool(self.capabilities.depth) and not is_consolidated
        )
        if not len(raw):
            return Events(self.capabilities, np.zeros(0, EVENT), no_levels(0), [""])
        schema = self._schemas[raw[0, 1]]
        if raw.shape[1] < dbn.event_bytes(schema):
            raise WireError(f"DBN records too short for {schema}")
        records, levels, _ = dbn.decoded_events(raw, schema, 0)
        if len(records) < len(raw):
            raise WireError("a DBN record whose time is undefined")
        records["symbol"] = records["venue"] = 0
        return Events(self.capabilities, records, levels, [""])

    def _from_json(self, sent: object) -> Events:
        if not isinstance(sent, protocol.Trade | protocol.Quote | protocol.Book | protocol.Level):
            raise WireError("a message that is not an event, on a topic of events")
        if not EARLIEST_NS <= (time_ns := protocol.nanoseconds(sent.time)) <= LATEST_NS:
            raise WireError("an event whose time is out of range")
        records, levels = np.zeros(1, EVENT), no_levels(1)
        records["time_ns"], records["price"] = time_ns, math.nan
        if isinstance(sent, protocol.Trade):
            records["action"], records["side"] = TRADE, _SIDES[sent.side]
            records["price"], records["size"] = sent.price, sent.size or 0.0
        elif not self.capabilities.depth:
            raise WireError("a quote or a book on a topic of trades")
        elif isinstance(sent, protocol.Level):
            records["action"], records["side"] = SET_LEVEL, _SIDES[sent.side]
            records["price"], records["size"] = sent.price, sent.size
            records["flags"] = SNAPSHOT if sent.snapshot else 0
        else:
            records["shows_book"] = 1
            levels = np.full((1, 2, self.capabilities.depth, 2), math.nan)
            for side, ladder in enumerate(_ladders(sent)):
                if ladder := ladder[: self.capabilities.depth]:
                    levels[0, side, : len(ladder)] = ladder
        return Events(self.capabilities, records, levels, [""])


def _ladders(sent: protocol.Quote | protocol.Book) -> Sequence[Sequence[tuple[float, float]]]:
    if isinstance(sent, protocol.Book):
        return sent.bids, sent.asks
    sides = (sent.bid, sent.bid_size), (sent.ask, sent.ask_size)
    return [[(price, math.inf if size is None else size)] for price, size in sides]
