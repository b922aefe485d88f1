"""Serves a market over ZeroMQ. It sends only what was asked for, so it never has to drop."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import zmq

from fxbt.data.market import Market
from fxbt.engine import wire
from fxbt.engine.sockets import Door, ServerKeys, endpoint_of, new_socket

MAX_REQUEST_BYTES = 1 << 20
_STOP_CHECK_MS = 200


class ReplayServer:
    """Keeps no state for a client, so any number can come and go."""

    def __init__(self, market: Market, endpoint: str, keys: ServerKeys) -> None:
        self._series, info = market.series, market.info
        self._description = wire.Description(
            stream=secrets.token_hex(8),
            bars=len(market.series),
            bar_ns=info.bar_ns,
            instrument=info.instrument,
            contracts=info.contracts,
            known_contract=info.known_contract,
            columns=list(market.series.extra),
            warnings=info.warnings,
            making=info.making,
        )
        self._door = Door(keys, is_in_process=endpoint.startswith("inproc://"))
        self._socket = self._door.bind(zmq.ROUTER, endpoint, MAX_REQUEST_BYTES)
        self.endpoint = endpoint_of(self._socket)

    def serve(self, stopped: Callable[[], bool]) -> None:
        with closing(self._door):
            while not stopped():
                if self._socket.poll(_STOP_CHECK_MS):
                    client, request, *_ = self._socket.recv_multipart()
                    self._socket.send_multipart([client, *self._reply(request)], copy=False)

    def _reply(self, frame: bytes) -> list[bytes | memoryview]:
        try:
            request = wire.decode(frame)
            if isinstance(request, wire.Describe):
                return [wire.encode(self._description)]
            if not isinstance(request, wire.Fetch):
                raise wire.WireError("a message that is not a request")
            if unknown := set(request.columns) - set(self._series.extra):
                raise wire.WireError(f"a request for the unknown column {min(unknown)}")
            if request.books and (
                self._series.books is None or request.count > wire.MAX_BOOK_CHUNK_BARS
            ):
                raise wire.WireError("a request for books that it lacks, or for too many")
        except wire.WireError as error:
            return [wire.encode(wire.Refusal(cause=f"the replay got {error}"))]
        chunk = self._series[request.first : request.first + request.count]
        head = wire.Bars(stream=self._description.stream, first=request.first, count=len(chunk))
        return [wire.encode(head), *wire.chunk_frames(chunk, request.columns, request.books)]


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
