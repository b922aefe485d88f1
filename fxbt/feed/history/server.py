"""Serves a market over ZeroMQ. It sends only what was asked for, so it never has to drop."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import zmq

from fxbt.data.market import Market
from fxbt.feed.frames import WireError
from fxbt.feed.history import protocol
from fxbt.feed.sockets import AuthenticatedBinder, ServerKeys, endpoint_of, new_socket

MAX_REQUEST_BYTES = 1 << 20
_STOP_CHECK_MS = 200


class ReplayServer:
    """Answers requests for a market's bars.

    It keeps no state for a client, so any number can come and go.
    """

    def __init__(self, market: Market, endpoint: str, keys: ServerKeys) -> None:
        self._series, info = market.series, market.info
        self._description = protocol.Description(
            stream=secrets.token_hex(8),
            bars=len(market.series),
            bar_ns=info.bar_ns,
            instrument=info.instrument,
            contracts=info.contracts,
            known_contract=info.known_contract,
            columns=list(market.series.extra),
            warnings=info.warnings,
            bar_spec=info.bar_spec,
        )
        self._binder = AuthenticatedBinder(keys, is_in_process=endpoint.startswith("inproc://"))
        self._socket = self._binder.bind(zmq.ROUTER, endpoint, MAX_REQUEST_BYTES)
        self.endpoint = endpoint_of(self._socket)

    def serve(self, stopped: Callable[[], bool]) -> None:
        with closing(self._binder):
            while not stopped():
                if self._socket.poll(_STOP_CHECK_MS):
                    client, request, *_ = self._socket.recv_multipart()
                    self._socket.send_multipart([client, *self._reply(request)], copy=False)

    def _reply(self, frame: bytes) -> list[bytes | memoryview]:
        try:
            request = protocol.decode(frame)
            if isinstance(request, protocol.Describe):
                return [protocol.encode(self._description)]
            if not isinstance(request, protocol.Fetch):
                raise WireError("a message that is not a request")
            if unknown := set(request.columns) - set(self._series.extra):
                raise WireError(f"a request for the unknown column {min(unknown)}")
            if request.books and (
                self._series.books is None or request.count > protocol.MAX_BOOK_CHUNK_BARS
            ):
                raise WireError("a request for books that it lacks, or for too many")
        except WireError as error:
            return [protocol.encode(protocol.Refusal(cause=f"the replay got {error}"))]
        chunk = self._series[request.first : request.first + request.count]
        head = protocol.BarsReply(
            stream=self._description.stream, first=request.first, count=len(chunk)
        )
        return [
            protocol.encode(head),
            *protocol.chunk_frames(chunk, request.columns, request.books),
        ]


@contextmanager
def embedded_replay(market: Market, endpoint: str | None = None) -> Iterator[str]:
    """Serve from a thread of this process, and yield the endpoint."""
    server = ReplayServer(market, endpoint or f"inproc://fxbt-{secrets.token_hex(8)}", ServerKeys())
    stop = threading.Event()
    thread = threading.Thread(target=server.serve, args=(stop.is_set,), daemon=True)
    thread.start()
    try:
        yield server.endpoint
    finally:
        with new_socket(zmq.DEALER, server.endpoint, MAX_REQUEST_BYTES) as waker:
            waker.connect(server.endpoint)
            stop.set()
            # Any message ends the server's wait at once. If it has gone, a send would block.
            with suppress(zmq.Again):
                waker.send(b"", zmq.NOBLOCK)
            thread.join()
