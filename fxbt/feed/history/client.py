"""Takes bars from a replay server, a few chunks ahead of the engine."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import TypeVar

import numpy as np
import zmq

from fxbt.core.errors import FeedError, InputError
from fxbt.data.market import BarSeries, MarketInfo, Span
from fxbt.data.order_flow import require_measures
from fxbt.data.readers.columns import extra_column
from fxbt.data.ticks import MAX_TICKS, scaled, snap
from fxbt.feed.frames import MAX_FRAME_BYTES, TICK_FIELDS, WireError
from fxbt.feed.history import protocol
from fxbt.feed.sockets import ClientKeys, new_socket

# Requests in flight. This bounds the memory of both sides, however slow the engine is.
CREDIT = 4
BOOK_CHUNK_BARS = 4096  # with its book, a bar is nearly six times as large

Reply = TypeVar("Reply", bound=protocol.Message)


class Connection:
    """A socket to one replay server, which the clients of all its markets share.

    The server answers in order, so a reply is known by its number.
    """

    def __init__(self, socket: zmq.Socket[bytes], endpoint: str, timeout_s: float) -> None:
        self._socket, self.endpoint, self._timeout_s = socket, endpoint, timeout_s
        self._sent = self._received = 0
        self._unclaimed: dict[int, list[zmq.Frame]] = {}

    def send(self, frames: Sequence[bytes]) -> int:
        """Sends a request, and returns the number of its reply."""
        with suppress(zmq.Again):  # the wait for its reply says what is wrong
            self._socket.send_multipart(frames)
        self._sent += 1
        return self._sent

    def receive(self, number: int) -> list[memoryview]:
        while self._received < number:
            if not self._socket.poll(int(self._timeout_s * 1000)):
                raise FeedError(
                    f"{self.endpoint}: no reply in {self._timeout_s:g} s (feed.timeout_s); "
                    "is fxbt replay running there, and does it take the same keys?"
                )
            self._received += 1
            self._unclaimed[self._received] = self._socket.recv_multipart(copy=False)
        return [frame.buffer for frame in self._unclaimed.pop(number)]


class HistoryClient:
    """Reads one market from a replay server. It asks for its description when it is made.

    `index` chooses among the markets of a server that has several.
    """

    def __init__(self, connection: Connection, index: int | None = None) -> None:
        self._connection, endpoint = connection, connection.endpoint
        self._address = [] if index is None else [b"%d" % index]
        self._awaited = deque[int]()
        self._source = "the data" if endpoint.startswith("inproc://") else endpoint
        self.warnings: list[str] = []  # raised while reading; the server's own are in `info`
        self._send(protocol.Describe())
        self._description, _ = self._receive(protocol.Description)
        description = self._description
        if description.instrument.tick_size is None:
            raise WireError("a description with no tick_size")
        self.columns, self.bars = description.columns, description.bars
        self.info = MarketInfo(
            description.instrument,
            description.known_contract,
            description.contracts,
            description.bar_ns,
            description.warnings,
            description.bar_spec,
        )

    def chunks(
        self,
        tick: Fraction,
        columns: Sequence[str],
        span: Span,
        chunk_bars: int = protocol.MAX_CHUNK_BARS,
        with_history: bool = False,
    ) -> Iterator[BarSeries]:
        """Every bar of `span`, in order and in ticks of `tick`, or an error.

        `with_history` gives the bars before the span too.
        """
        description, books = self._description, self._description.bar_spec.has_books
        if books and tick != description.instrument.tick:
            raise InputError(
                f"{self._source}: has books in ticks of {description.instrument.tick_size:g}, not "
                f"{float(tick):g}; set instrument.tick_size where the data is read"
            )
        chunk_bars = min(chunk_bars, BOOK_CHUNK_BARS) if books else chunk_bars
        require_measures(columns, description.columns, self._source)
        served_columns = [
            description.columns[extra_column(description.columns, c, self._source)] for c in columns
        ]
        firsts = range(0, description.bars, chunk_bars)

        def fetch(ahead: range) -> None:
            for first in ahead:
                request = protocol.Fetch(
                    first=first, count=chunk_bars, columns=served_columns, books=books
                )
                self._send(request)

        fetch(firsts[:CREDIT])
        last_close_ns, snapped, is_empty = None, 0, True
        for index, first in enumerate(firsts):
            head, frames = self._receive(protocol.BarsReply)
            fetch(firsts[index + CREDIT :][:1])
            count = min(chunk_bars, description.bars - first)
            if head.stream != description.stream:
                raise FeedError(f"{self._source}: the replay was restarted during the backtest")
            if (head.first, head.count) != (first, count):
                raise WireError(f"{head.count} bars from {head.first}, not {count} from {first}")
            chunk = protocol.frames_chunk(frames, count, columns, len(description.contracts), books)
            if last_close_ns is not None and chunk.bars["open_ns"][0] < last_close_ns:
                raise WireError("bars that overlap or are out of order")
            last_close_ns = chunk.bars["close_ns"][-1]
            part = span.of(chunk.bars)
            is_empty = is_empty and part.start == part.stop
            chunk = chunk[: part.stop] if with_history else chunk[part]
            if len(chunk) and tick != description.instrument.tick:
                chunk, off_grid = regridded(chunk, description.instrument.tick, tick)
                snapped += off_grid
            if len(chunk):
                yield chunk
            if last_close_ns >= span.end_ns:
                break
        if is_empty:
            raise InputError(f"{self._source}: no bar is between --start and --end")
        if snapped:
            self.warnings.append(f"{snapped:,} bars were snapped to ticks of {float(tick):g}")

    def _send(self, request: protocol.Message) -> None:
        self._awaited.append(self._connection.send([protocol.encode(request), *self._address]))

    def _receive(self, expected: type[Reply]) -> tuple[Reply, list[memoryview]]:
        head, *frames = self._connection.receive(self._awaited.popleft())
        message = protocol.decode(head)
        if isinstance(message, protocol.Refusal):
            raise FeedError(f"{self._source}: {message.cause}")
        if not isinstance(message, expected):
            raise WireError("a reply of the wrong type")
        return message, frames


@contextmanager
def connected(
    endpoint: str, timeout_s: float, keys: ClientKeys | None = None
) -> Iterator[Connection]:
    """Connects to a replay server. A breach of the protocol in the block becomes a FeedError."""
    with new_socket(zmq.DEALER, endpoint, MAX_FRAME_BYTES) as socket:
        # A server that refuses our key leaves nowhere to send to, and a send would wait for ever.
        socket.setsockopt(zmq.SNDTIMEO, 0)
        if endpoint.startswith("inproc://"):
            # Each market has its own credit, and all of them together may pass the usual limit.
            socket.set_hwm(0)
        (keys or ClientKeys()).connect(socket, endpoint)
        try:
            yield Connection(socket, endpoint, timeout_s)
        except WireError as error:
            raise FeedError(f"{endpoint}: the feed sent {error}") from None


@contextmanager
def open_feed(
    endpoint: str, timeout_s: float, keys: ClientKeys | None = None
) -> Iterator[HistoryClient]:
    """Connects to the replay server of one market."""
    with connected(endpoint, timeout_s, keys) as connection:
        yield HistoryClient(connection)


def regridded(chunk: BarSeries, sent: Fraction, wanted: Fraction) -> tuple[BarSeries, int]:
    """Converts bars from ticks of `sent` to ticks of `wanted`, and counts those off the grid.

    It goes back through prices, so that ticks round just as they would from the file.
    """
    bars, off_grid = chunk.bars.copy(), np.zeros(len(chunk), bool)
    for name in TICK_FIELDS:
        ticks, off = snap(scaled(bars[name], sent), wanted)
        if np.abs(ticks).max() > MAX_TICKS:
            raise InputError(f"a price is over {MAX_TICKS:.0e} ticks of {float(wanted):g}")
        bars[name] = ticks
        off_grid |= off
    return BarSeries(bars, chunk.extra), int(np.count_nonzero(off_grid))
