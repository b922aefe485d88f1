"""Serves a market over ZeroMQ. It sends only what was asked for, so it never has to drop."""

import ipaddress
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import zmq

from fxbt.data.market import Market
from fxbt.engine import wire
from fxbt.engine.sockets import ENDPOINT_FORM, new_socket
from fxbt.errors import InputError

MAX_REQUEST_BYTES = 1 << 20
_STOP_CHECK_MS = 200


def local_endpoint(endpoint: str) -> str:
    """The replay has no authentication, so it must not be reachable from other machines."""
    scheme, _, address = endpoint.partition("://")
    if scheme == "ipc":
        return endpoint
    host, _, port = address.rpartition(":")
    if scheme != "tcp" or not host or not (port == "*" or (port.isdecimal() and int(port) < 65536)):
        raise InputError(f"{endpoint}: {ENDPOINT_FORM}")
    host = "127.0.0.1" if host == "localhost" else host
    try:
        if ipaddress.ip_address(host.strip("[]")).is_loopback:
            return f"tcp://{host}:{port}"
    except ValueError:
        pass  # a host name or *, refused like any other address
    raise InputError(
        f"{endpoint}: the replay has no authentication, so it binds only to loopback "
        "(127.0.0.1); reach it from elsewhere through an SSH tunnel"
    )


class ReplayServer:
    """Keeps no state for a client, so any number can come and go."""

    def __init__(self, market: Market, endpoint: str) -> None:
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
        self._socket = new_socket(zmq.ROUTER, endpoint, MAX_REQUEST_BYTES)
        try:
            self._socket.bind(endpoint)
        except zmq.ZMQError as error:
            self._socket.close()
            raise InputError(f"{endpoint}: cannot bind: {zmq.strerror(error.errno or 0)}") from None
        self.endpoint: str = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def serve(self, stopped: Callable[[], bool]) -> None:
        with self._socket as socket:
            while not stopped():
                if socket.poll(_STOP_CHECK_MS):
                    client, request, *_ = socket.recv_multipart()
                    socket.send_multipart([client, *self._reply(request)], copy=False)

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
    server = ReplayServer(market, endpoint or f"inproc://fxbt-{secrets.token_hex(8)}")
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
