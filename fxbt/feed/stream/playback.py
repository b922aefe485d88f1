"""`fxbt replay --live`: files, published as a live feed at a multiple of market time."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from fxbt.core.arrays import Ints
from fxbt.core.clock import EARLIEST_NS, LATEST_NS
from fxbt.data.events import EventCapabilities, Events
from fxbt.data.market import CHUNK_BARS, Market
from fxbt.feed.sockets import ServerKeys
from fxbt.feed.stream import protocol
from fxbt.feed.stream.retransmit_buffer import DiskRetransmitBuffer
from fxbt.feed.stream.server import END_WAIT_S, StreamServer, Topic, new_stream
from fxbt.kernels.records import Records

# Records that are due together share a message, up to about this size.
BATCH_BYTES = 8192
_WATERMARK_S = 0.25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tape:
    """One topic's records, in batches, each with the ascending times at which they are due."""

    topic: str
    description: protocol.TopicDescription
    batches: Iterator[tuple[Ints, Records]]


def bar_tape(market: Market) -> Tape:
    """A market's bars as a tape, on which each is due at its close."""
    series = market.series
    record = protocol.bar_record(len(series.extra), series.books is not None)

    def batches() -> Iterator[tuple[Ints, Records]]:
        for chunk in series.split(CHUNK_BARS):
            records = np.empty(len(chunk), record)
            records["bar"] = chunk.bars
            for index, values in enumerate(chunk.extra.values()):
                records["columns"][:, index] = values
            if chunk.books is not None:
                records["book"] = chunk.books
            yield chunk.bars["close_ns"], records

    description = _topic_description(market, kind="bars", columns=list(series.extra))
    return Tape(_topic(market), description, batches())


def event_tape(market: Market, capabilities: EventCapabilities, stream: Iterator[Events]) -> Tape:
    """A tape of the events of the one contract that `market` was built from."""
    (contract,) = market.info.contracts

    def batches() -> Iterator[tuple[Ints, Records]]:
        latest_ns = EARLIEST_NS
        for events in stream:
            is_own = np.isin(events.symbols, [contract, ""])[events.records["symbol"]]
            if len(events := events.take(is_own)):
                records = np.zeros(len(events), protocol.event_record(events.levels.shape[2]))
                for name in set(records.dtype.names or ()) & set(events.records.dtype.names or ()):
                    records[name] = events.records[name]
                records["levels"] = events.levels
                due_ns = np.maximum.accumulate(np.maximum(events.time_ns, latest_ns))
                latest_ns = int(due_ns[-1])
                yield due_ns, records

    kind = "book" if capabilities.depth > 1 else "quotes" if capabilities.depth else "trades"
    sizes = {
        "has_trade_sizes": capabilities.has_trade_sizes,
        "has_level_sizes": capabilities.has_level_sizes,
    }
    description = _topic_description(
        market,
        kind=kind,
        depth=max(capabilities.depth, 1),
        has_trades=capabilities.has_trades,
        **sizes,
    )
    return Tape(_topic(market), description, batches())


def _topic(market: Market) -> str:
    return market.info.instrument.symbol or market.info.contracts[0]


def _topic_description(market: Market, **fields: object) -> protocol.TopicDescription:
    info = market.info
    common = protocol.TopicDescription(
        "bars",
        structs.asdict(info.instrument),
        info.known_contract,
        info.contracts,
        info.bar_ns,
        bar_spec=info.bar_spec,
        warnings=info.warnings,
    )
    return structs.replace(common, **fields)


class Player:
    """Cuts a tape into messages."""

    def __init__(self, tape: Tape, stream: int) -> None:
        self._batches, self._stream, self._seq = tape.batches, stream, 0
        self._payload = protocol.BARS if tape.description.kind == "bars" else protocol.EVENTS
        self._due_ns, self._records = next(self._batches)

    @property
    def has_more(self) -> bool:
        return bool(len(self._due_ns))

    @property
    def due_ns(self) -> int:
        """When the next record is due, or LATEST_NS if there is none."""
        return int(self._due_ns[0]) if self.has_more else LATEST_NS

    def message(self, clock_ns: int = LATEST_NS) -> bytes:
        """Takes the next records that are due by `clock_ns`, as one binary message."""
        most = max(1, BATCH_BYTES // self._records.itemsize)
        count = int(self._due_ns[:most].searchsorted(clock_ns, "right"))
        records, self._seq = self._records[:count], self._seq + 1
        self._due_ns, self._records = self._due_ns[count:], self._records[count:]
        if not len(self._records):
            self._due_ns, self._records = next(self._batches, (self._due_ns, self._records))
        shown = records["levels"].shape[2] if self._payload == protocol.EVENTS else 0
        head = protocol.HEAD.pack(
            protocol.MAGIC, protocol.VERSION, self._payload, shown, self._stream, self._seq
        )
        return head + records.tobytes()


class LiveReplay:
    """Publishes tapes as one live stream, with a topic for each."""

    def __init__(
        self, tapes: Sequence[Tape], endpoint: str, keys: ServerKeys, recovery: str | None = None
    ) -> None:
        stream = new_stream()
        self._players = {tape.topic.encode(): Player(tape, stream) for tape in tapes}
        self._topics = {
            tape.topic: Topic(DiskRetransmitBuffer(), tape.description) for tape in tapes
        }
        self._server = StreamServer(endpoint, keys, self._topics, stream, recovery)
        self.endpoint = self._server.endpoint

    def serve(self, speed: float, wait_for: int, stopped: Callable[[], bool]) -> None:
        """Waits for `wait_for` subscribers, plays the tapes and closes the server.

        `speed` may be infinite. A replay that is stopped does not announce an end.
        """
        try:
            self._server.wait_for(wait_for, stopped)
            self._play(speed, stopped)
            if not (stopped() or self._server.end(max(wait_for, 1), stopped) or stopped()):
                log.warning(f"not every subscriber acknowledged the end in {END_WAIT_S:g} s")
        finally:
            self._server.close()
            for topic in self._topics.values():
                topic.retransmit_buffer.close()

    def _play(self, speed: float, stopped: Callable[[], bool]) -> None:
        players, started_s = self._players, time.monotonic()
        first_ns, marked_s = min(player.due_ns for player in players.values()), started_s
        while not stopped():
            name = min(players, key=lambda each: players[each].due_ns)
            if (due_ns := players[name].due_ns) == LATEST_NS:
                return
            now_s = time.monotonic()
            played_ns = (now_s - started_s) * speed * 1e9 if speed < math.inf else math.inf
            clock_ns = first_ns + int(min(played_ns, LATEST_NS - first_ns))
            if now_s >= marked_s + _WATERMARK_S:
                marked_s = now_s
                for topic in self._topics.values():
                    topic.watermark_ns = min(clock_ns, due_ns - 1)
                self._server.beat()
            if due_ns <= clock_ns:
                self._server.send(name, players[name].message(clock_ns))
                self._topics[name.decode()].has_ended = not players[name].has_more
            else:
                time.sleep(min((due_ns - clock_ns) / speed / 1e9, _WATERMARK_S / 4))
