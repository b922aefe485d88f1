"""Serves markets over ZeroMQ. It sends only what was asked for, so it never has to drop."""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import zmq

from fxbt.core.long_arrays import release
from fxbt.data.market import Market
from fxbt.feed.frames import WireError
from fxbt.feed.history import protocol
from fxbt.feed.sockets import AuthenticatedBinder, ServerKeys, endpoint_of, new_socket

MAX_REQUEST_BYTES = 1 << 20
_STOP_CHECK_MS = 200


class ReplayServer:
    """Answers requests for a market's bars.

    It keeps no state for a client, so any number can come and go. If it has several markets, a
    second frame of each request holds the index of the one that is meant.
    """

    def __init__(self, markets: Market | Sequence[Market], endpoint: str, keys: ServerKeys) -> None:
        self._markets = [markets] if isinstance(markets, Market) else markets
        self._stream = secrets.token_hex(8)
        self._binder = AuthenticatedBinder(keys, is_in_process=endpoint.startswith("inproc://"))
        self._socket = self._binder.bind(zmq.ROUTER, endpoint, MAX_REQUEST_BYTES)
        self.endpoint = endpoint_of(self._socket)

    def serve(self, stopped: Callable[[], bool]) -> None:
        with closing(self._binder):
            while not stopped():
                if self._socket.poll(_STOP_CHECK_MS):
                    client, *request = self._socket.recv_multipart()
                    self._socket.send_multipart([client, *self._answer(request)], copy=False)

    def _answer(self, request: Sequence[bytes]) -> list[bytes | memoryview]:
        try:
            index = int(request[1]) if len(self._markets) > 1 else 0
            return self._reply(self._markets[index], request[0])
        except WireError as error:
            cause = f"the replay got {error}"
        # Whatever went wrong, the client must hear of it now, and not wait for its timeout.
        except Exception as error:
            cause = f"the replay failed with {type(error).__name__}: {error!a}"
        return [protocol.encode(protocol.Refusal(cause=cause))]

    def _reply(self, market: Market, frame: bytes) -> list[bytes | memoryview]:
        request, series = protocol.decode(frame), market.series
        if isinstance(request, protocol.Describe):
            return [protocol.encode(self._description(market))]
        if not isinstance(request, protocol.Fetch):
            raise WireError("a message that is not a request")
        if unknown := set(request.columns) - set(series.extra):
            raise WireError(f"a request for the unknown column {min(unknown)}")
        if request.books and (series.books is None or request.count > protocol.MAX_BOOK_CHUNK_BARS):
            raise WireError("a request for books that it lacks, or for too many")
        chunk = series[request.first : request.first + request.count]
        # A client in this process reads the same memory, and has finished with these bars by now.
        behind = (max(0, request.first - chunks * request.count) for chunks in (32, 16))
        release(*series[slice(*behind)].arrays)
        head = protocol.BarsReply(stream=self._stream, first=request.first, count=len(chunk))
        return [
            protocol.encode(head),
            *protocol.chunk_frames(chunk, request.columns, request.books),
        ]

    def _description(self, market: Market) -> protocol.Description:
        info = market.info
        return protocol.Description(
            stream=self._stream,
            bars=len(market.series),
            bar_ns=info.bar_ns,
            instrument=info.instrument,
            contracts=info.contracts,
            known_contract=info.known_contract,
            columns=list(market.series.extra),
            warnings=info.warnings,
            bar_spec=info.bar_spec,
        )


@contextmanager
def embedded_replay(
    markets: Market | Sequence[Market], endpoint: str | None = None
) -> Iterator[str]:
    """Serves from one thread of this process, and yields the endpoint."""
    server = ReplayServer(
        markets, endpoint or f"inproc://fxbt-{secrets.token_hex(8)}", ServerKeys()
    )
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
