"""The sockets of one --feed: its stream, its recovery, and a monitor of the connection."""

import logging
from contextlib import suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from fxbt.core.errors import InputError
from fxbt.feed.frames import MAX_FRAME_BYTES
from fxbt.feed.sockets import KEEPALIVE, ClientKeys, Socket, new_socket
from fxbt.feed.stream import protocol
from fxbt.live.marketdata.sequencer import FeedCounters

_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_WATCHED = _REFUSALS | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED
_RECONNECT_S = 0.2

log = logging.getLogger(__name__)


class Connection:
    """Subscribes to one endpoint, and connects again whenever the connection drops."""

    def __init__(
        self, context: zmq.Context[Socket], endpoint: str, keys: ClientKeys, counts: FeedCounters
    ) -> None:
        self._context = context
        self.endpoint = endpoint
        self._keys = keys
        self._counts = counts
        self._topics, self._recovery = [b""], ""
        self.requests: Socket | None = None
        self.is_refused = self.is_connected = False
        self._dropped_s: float | None = None
        self._connect()

    def narrow(self, topics: list[bytes]) -> None:
        """Subscribes to only these topics, in place of all. Later calls do nothing."""
        if self._topics == [b""]:
            self._topics = topics
            for topic in topics:
                self.stream.subscribe(topic)
            self.stream.unsubscribe(b"")

    def tick(self, now_s: float) -> None:
        """Handles the monitor's events, and reconnects if it is time to."""
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.is_connected, self.is_refused, self._dropped_s = True, False, None
                continue
            if event & _REFUSALS and not self.is_refused:
                self.is_refused = True
                log.warning(f"{self.endpoint}: refused the connection; check the feed's keys")
            self._counts["disconnections"] += self.is_connected
            self.is_connected, self._dropped_s = False, self._dropped_s or now_s
        # ZeroMQ dials again by itself, but not after an oversized frame or a refusal.
        if self._dropped_s and now_s > self._dropped_s + _RECONNECT_S and not self.stream.poll(0):
            self._disconnect()
            self._connect()

    def request(self, recovery: str, message: protocol.Message, is_retry: bool = False) -> None:
        """Sends a request to the feed's recovery endpoint without waiting. A retry reconnects."""
        if is_retry or recovery != self._recovery:
            if self.requests:
                self.requests.close(0)
            self.requests, self._recovery = self._requester(recovery), recovery
        if self.requests:
            with suppress(zmq.Again):
                self.requests.send(protocol.encode(message), zmq.NOBLOCK)

    def close(self) -> None:
        self._disconnect()
        if self.requests:
            self.requests.close(500)  # for the last acknowledgement

    def _requester(self, recovery: str) -> Socket | None:
        endpoint = self._reachable(recovery)
        socket = new_socket(zmq.DEALER, endpoint, MAX_FRAME_BYTES, self._context)
        socket.sndhwm = socket.rcvhwm = 16
        try:
            self._keys.connect(socket, endpoint)
        except InputError:
            socket.close()
            self._counts.malformed(ValueError(f"the feed named {recovery!r} for its recovery"))
            return None
        return socket

    def _reachable(self, recovery: str) -> str:
        """The endpoint to use for the recovery that a feed names, or "" if there is none.

        It is always on the feed's own machine, so that a feed cannot send us anywhere else.
        """
        port, is_tcp = recovery.rpartition(":")[2], self.endpoint.startswith("tcp://")
        if recovery.startswith("tcp://") and port.isascii() and port.isdecimal():
            return f"{self.endpoint.rpartition(':')[0] if is_tcp else 'tcp://127.0.0.1'}:{port}"
        is_local = recovery.startswith("ipc://") and not is_tcp and recovery.isprintable()
        return recovery if is_local else ""

    def _connect(self) -> None:
        self.stream = new_socket(zmq.SUB, self.endpoint, MAX_FRAME_BYTES, self._context)
        for name, value in KEEPALIVE.items():
            setattr(self.stream, name, value)
        self._monitor, self._dropped_s = self.stream.get_monitor_socket(_WATCHED), None
        for topic in self._topics:
            self.stream.subscribe(topic)
        try:
            self._keys.connect(self.stream, self.endpoint)
        except InputError:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        self.stream.disable_monitor()
        self._monitor.close(0)
        self.stream.close()
