"""Reads a paper session's orders topic for the gateway."""

import logging
import time
from typing import Any

import msgspec
import zmq

from fxbt.feed import orders
from fxbt.feed.frames import WireError
from fxbt.feed.sockets import ClientKeys, Socket
from fxbt.feed.stream import protocol
from fxbt.feed.stream.server import MAX_RECOVERED
from fxbt.gateway.engine import Engine
from fxbt.live.marketdata.connection import Connection
from fxbt.live.marketdata.sequencer import FeedCounters

_RETRY_S = 2.0
_MOST_AT_ONCE = 10_000

log = logging.getLogger(__name__)


class _Head(msgspec.Struct):
    type: str
    version: int
    stream: int
    seq: int


class _Beat(msgspec.Struct):
    recovery: str = ""
    status: orders.SessionStatus | None = None


_head, _beat = msgspec.json.Decoder(_Head).decode, msgspec.json.Decoder(_Beat).decode
_fill = msgspec.json.Decoder(orders.FillNotice).decode


class OrdersSubscriber:
    """Orders follow from each heartbeat's status. The numbered fills serve only to be compared."""

    def __init__(self, endpoint: str, keys: ClientKeys, engine: Engine, stale_s: float) -> None:
        self._context = zmq.Context[Socket]()
        self._engine, self._stale_s = engine, stale_s
        try:
            self._connection = Connection(self._context, endpoint, keys, FeedCounters())
        except BaseException:
            self._context.term()
            raise
        self._connection.narrow([orders.TOPIC])
        self._heard_s = time.monotonic()
        self._stream = self._seq = 0  # all messages up to this number have been read
        self._asked_s: float | None = None
        self._malformed = 0

    @property
    def descriptor(self) -> Any:
        """Becomes readable when `read` should be called. `tick` may replace it."""
        return self._connection.stream.getsockopt(zmq.FD)

    def read(self) -> None:
        socket = self._connection.stream
        for _ in range(_MOST_AT_ONCE):
            if not int(socket.getsockopt(zmq.EVENTS)) & zmq.POLLIN:
                break
            topic, *frames = socket.recv_multipart()
            if topic == orders.TOPIC and len(frames) == 1:
                self._take(frames[0])

    def tick(self, now_s: float) -> None:
        self.read()
        connection = self._connection
        connection.tick(now_s)
        while connection.requests and connection.requests.poll(0):
            self._recovered(connection.requests.recv_multipart())
        is_stale = now_s > self._heard_s + self._stale_s
        text = f"no orders have been heard from {connection.endpoint} for {self._stale_s:g} s"
        self._engine.block("silent_session", text if is_stale else None)

    def close(self) -> None:
        self._connection.close()
        self._context.term()

    def _take(self, frame: bytes) -> None:
        try:
            head = _head(frame)
            if head.version != protocol.VERSION:
                raise WireError(f"protocol version {head.version}")
            beat = _beat(frame) if head.type == "heartbeat" else None
            fill = _fill(frame) if head.type == "fill" else None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, WireError) as error:
            self._malformed += 1
            if self._malformed.bit_count() == 1:
                log.warning(f"{self._connection.endpoint}: skipped a malformed message ({error})")
            return
        if beat:
            self._heartbeat(head, beat)
        elif (head.stream, head.seq) == (self._stream, self._seq + 1):
            self._seq = head.seq
            if fill:
                self._engine.take_simulated(fill)

    def _heartbeat(self, head: _Head, beat: _Beat) -> None:
        if beat.status is None:  # the session is still starting
            return
        self._heard_s = now_s = time.monotonic()
        self._engine.block("silent_session", None)
        if not self._engine.follows(head.stream, head.seq):
            return
        if head.stream != self._stream:
            self._stream, self._seq = head.stream, self._engine.book.last_seq
        self._engine.take_status(beat.status)
        is_retry = self._asked_s is not None and now_s > self._asked_s + _RETRY_S
        if head.seq > self._seq and (self._asked_s is None or is_retry):
            self._asked_s = now_s
            request = protocol.Recover(
                stream=head.stream,
                topic=orders.TOPIC.decode(),
                first=self._seq + 1,
                count=MAX_RECOVERED,
            )
            self._connection.request(beat.recovery, request, is_retry)

    def _recovered(self, frames: list[bytes]) -> None:
        try:
            head = protocol.decode(frames[0])
        except WireError:
            return
        if isinstance(head, protocol.Recovered) and head.stream == self._stream:
            self._asked_s = None
            if (missed := head.first - self._seq - 1) > 0:
                log.warning(f"{missed:,} old messages are gone, so the slippage report lacks them")
                self._seq = head.first - 1
            for frame in frames[1:]:
                self._take(frame)
