"""ZeroMQ sockets, set up the same way everywhere, and who may reach them."""

import ipaddress
import logging
from dataclasses import dataclass
from typing import Self

import zmq

from fxbt.configs.settings import FeedSettings
from fxbt.core.errors import InputError, ResourceError
from fxbt.feed.keys import own_keys, public_keys

ENDPOINT_FORM = "an endpoint looks like tcp://127.0.0.1:5555 or ipc://PATH"
# TCP notices a connection that died without a word, within a minute. ZeroMQ's own pings must stay
# off on both sides: one that meets a full queue on a broken connection aborts the process (libzmq
# issue 4364).
KEEPALIVE = {
    "tcp_keepalive": 1,
    "tcp_keepalive_idle": 20,
    "tcp_keepalive_intvl": 10,
    "tcp_keepalive_cnt": 4,
}
_DOMAIN = "fxbt"

Socket = zmq.Socket[bytes]

log = logging.getLogger(__name__)


def new_socket(
    kind: int, endpoint: str, max_frame_bytes: int, context: zmq.Context[Socket] | None = None
) -> Socket:
    try:
        socket: Socket = (context or zmq.Context.instance()).socket(kind)
    except zmq.ZMQError as error:
        raise ResourceError(
            f"{endpoint}: no socket ({error}); raise the limit, as in ulimit -n"
        ) from None
    # Otherwise a peer that has gone away makes the process hang on exit.
    socket.setsockopt(zmq.LINGER, 0)
    socket.setsockopt(zmq.MAXMSGSIZE, max_frame_bytes)
    socket.setsockopt(zmq.IPV6, int("[" in endpoint))
    return socket


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False  # a host name or *


@dataclass(frozen=True)
class ClientKeys:
    """What a client needs to reach one server. With no keys, it connects in the clear."""

    own: tuple[bytes, bytes] | None = None
    server: bytes = b""

    @classmethod
    def each(cls, feed: FeedSettings, count: int) -> list[Self]:
        """Reads the keys that the settings name, for each of `count` servers."""
        if not feed.server_key:
            if feed.key and not feed.clients:
                raise InputError("feed.key needs feed.server_key, the public key of the feed")
            return [cls()] * count
        if not feed.key:
            raise InputError("feed.server_key needs feed.key, your own; fxbt keygen makes one")
        own, servers = own_keys(feed.key), public_keys(feed.server_key)
        if len(servers) not in (1, count):
            raise InputError("give one feed.server_key, or one for each --feed in the same order")
        return [cls(own, server) for server in servers * (count // len(servers))]

    def connect(self, socket: Socket, endpoint: str) -> None:
        if self.own:
            socket.curve_publickey, socket.curve_secretkey = self.own
            socket.curve_serverkey = self.server
        try:
            socket.connect(endpoint)
        except zmq.ZMQError:
            raise InputError(f"{endpoint}: {ENDPOINT_FORM}") from None


@dataclass(frozen=True)
class ServerKeys:
    """A server's secret key and the clients it admits. With no keys, anyone may connect."""

    secret: bytes = b""
    clients: frozenset[bytes] = frozenset()
    insecure: bool = False

    @classmethod
    def of(cls, feed: FeedSettings, insecure: bool) -> Self:
        if not feed.clients:
            if feed.key and not feed.server_key:
                # CURVE alone would admit anyone who knows our public key.
                raise InputError("feed.key needs feed.clients, the public keys that may connect")
            return cls(insecure=insecure)
        if not feed.key:
            raise InputError("feed.clients needs feed.key, your own; fxbt keygen makes one")
        return cls(own_keys(feed.key)[1], frozenset(public_keys(feed.clients)))

    def permitted(self, endpoint: str) -> str:
        """Returns the endpoint as ZeroMQ takes it, or raises if it may not be bound."""
        scheme, _, address = endpoint.partition("://")
        if scheme in ("ipc", "inproc"):
            return endpoint
        host, _, port = address.rpartition(":")
        is_port = port == "*" or (port.isdecimal() and int(port) < 65536)
        if scheme != "tcp" or not host or not is_port:
            raise InputError(f"{endpoint}: {ENDPOINT_FORM}")
        if not (is_loopback(host) or self.secret or self.insecure):
            raise InputError(
                f"{endpoint}: with no keys, fxbt binds only to loopback (127.0.0.1); "
                "set feed.key and feed.clients (see fxbt keygen), or pass --insecure"
            )
        return f"tcp://{'127.0.0.1' if host == 'localhost' else host}:{port}"


class AuthenticatedBinder:
    """Binds sockets that admit only the listed clients, and closes them."""

    def __init__(self, keys: ServerKeys, is_in_process: bool = False) -> None:
        self._keys, self._sockets, self._guard = keys, list[Socket](), None
        self._refused = 0
        # A context has one authenticator, and ending it is what flushes the last messages.
        self._context = None if is_in_process else zmq.Context[Socket]()
        if keys.secret:
            from zmq.auth.thread import ThreadAuthenticator

            self._guard = ThreadAuthenticator(self._context)
            self._guard.configure_curve_callback(_DOMAIN, self)
            self._guard.start()

    def callback(self, domain: str, key: bytes) -> bool:
        """Tells ZeroMQ's authenticator whether to admit a key.

        A refused client tries again, so only some refusals are logged.
        """
        if key not in self._keys.clients:
            self._refused += 1
            if self._refused.bit_count() == 1:
                log.warning(f"refused a client whose key is not in feed.clients: {key.decode()}")
        return key in self._keys.clients

    def bind(self, kind: int, endpoint: str, max_frame_bytes: int, **options: int) -> Socket:
        """Makes and binds a socket. `options` are ZeroMQ's socket options, in lower case."""
        endpoint = self._keys.permitted(endpoint)
        socket = new_socket(kind, endpoint, max_frame_bytes, self._context)
        self._sockets.append(socket)
        for name, value in options.items():
            setattr(socket, name, value)
        if self._keys.secret:
            socket.curve_secretkey, socket.curve_server = self._keys.secret, True
            socket.zap_domain = _DOMAIN.encode()
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise ResourceError(
                f"{endpoint}: cannot bind: {zmq.strerror(error.errno or 0)}"
            ) from None
        return socket

    def close(self) -> None:
        for socket in self._sockets:
            socket.close()
        if self._guard:
            self._guard.stop()
        if self._context:
            self._context.term()
        self._guard = self._context = None


def endpoint_of(socket: Socket) -> str:
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)
