"""A broker's books and matching, shared by the FIX and TWS servers. It knows nothing of fxbt."""

import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

ACCOUNT = "DU7"


@dataclass
class VenueOrder:
    ref: str  # the client's first id for it
    contract: tuple  # symbol and month
    quantity: float  # signed
    tif: str = "day"
    limit: float | None = None
    stop: float | None = None
    link: str = ""
    wire: dict = field(default_factory=dict)  # what only one protocol needs
    number: int = 0
    filled: float = 0
    cost: float = 0
    state: str = "working"
    position_before: float = 0

    @property
    def side(self):
        return 1 if self.quantity > 0 else -1

    @property
    def left(self):
        return abs(self.quantity) - self.filled

    @property
    def average(self):
        return self.cost / self.filled if self.filled else 0


@dataclass
class Fill:
    number: int
    order: VenueOrder
    size: float
    price: float


class Venue:
    """Tests change its public fields to make it misbehave. Subclasses speak a protocol."""

    def __init__(self, tls=None):
        self.lock = threading.RLock()
        self.price, self.slippage, self.fee = 100, 0, 2.0
        self.orders, self.fills, self.positions = [], [], Counter()
        self.most_filled = None  # in one match
        self.rejects = 0  # this many of the next orders
        self.cut_at_order = None  # "before" or "after" the next order is taken
        self.is_down = self.is_matching_off = False
        self.ignores_cancels = self.refuses_amendments = self.fails_positions = False
        self.cancels, self.connections, self.errors = 0, [], []
        self.peer, self._numbers, self._tls = None, count(1), tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        assert not self.errors

    def _accept(self):
        with suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                self.connections.append(time.monotonic())
                if self.is_down:
                    peer.close()
                    continue
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer):
        try:
            if self._tls:
                peer = self._tls.wrap_socket(peer, server_side=True)
            with self.lock:
                self.cut()
                self.peer = peer
                self.greet()
            buffer = b""
            while data := peer.recv(1 << 16):
                buffer += data
                with self.lock:
                    while self.peer is peer and (used := self.read(buffer)):
                        buffer = buffer[used:]
        except OSError:
            pass
        except Exception as error:
            self.errors.append(error)
            raise
        finally:
            with self.lock:
                if self.peer is peer:
                    self.cut()
            peer.close()

    def write(self, data):
        if self.peer:
            with suppress(OSError):
                self.peer.sendall(data)

    def cut(self):
        with self.lock:
            if self.peer:
                with suppress(OSError):
                    socket.socket.shutdown(self.peer, socket.SHUT_RDWR)
            self.peer = None

    def go_down(self):
        self.is_down = True
        self.cut()

    @property
    def position(self):
        with self.lock:
            return sum(self.positions.values())

    @property
    def working(self):
        with self.lock:
            return [order for order in self.orders if order.state == "working"]

    def resting(self):
        """What is left of each working order, with its limit and stop."""
        with self.lock:
            found = [(own.left * own.side, own.limit, own.stop) for own in self.working]
            return sorted(found, key=repr)

    def drops_next_order(self):
        """Cuts the link as an order arrives, if asked to. Returns whether the order is lost."""
        when, self.cut_at_order = self.cut_at_order, None
        if when:
            self.cut()
        return when == "before"

    def place(self, order):
        with self.lock:
            order.number, order.position_before = next(self._numbers), self.position
            self.orders.append(order)
            if self.rejects:
                self.rejects, order.state = self.rejects - 1, "rejected"
                return self.tell(order, "rejected")
            self.tell(order, "new")
            self._match(order)
            if order.tif == "ioc" and order.state == "working":
                self.end(order)

    def end(self, order):
        with self.lock:
            order.state = "cancelled"
            self.tell(order, "cancelled")

    def amend(self, order, quantity, limit, stop):
        order.quantity, order.limit, order.stop = quantity, limit, stop
        if order.left <= 0:
            order.state = "filled"
        self.tell(order, "amended")
        self._match(order)

    def move(self, price=None):
        with self.lock:
            self.price = self.price if price is None else price
            for order in self.working:
                self._match(order)

    def _match(self, order):
        if self.is_matching_off or order.state != "working":
            return
        if order.stop is not None and (self.price - order.stop) * order.side < 0:
            return
        if order.limit is not None and (order.limit - self.price) * order.side < 0:
            return
        slipped = self.price + (self.slippage * order.side if order.limit is None else 0)
        self.fill(order, min(order.left, self.most_filled or order.left), slipped)

    def fill(self, order, size, price):
        with self.lock:
            order.filled, order.cost = order.filled + size, order.cost + size * price
            order.state = "working" if order.left else "filled"
            self.positions[order.contract] += size * order.side
            self.fills.append(fill := Fill(next(self._numbers), order, size, price))
            self.tell(order, "fill", fill)
            for other in self.working if order.link else ():
                if other.link == order.link and other is not order:
                    if other.left <= size:
                        self.end(other)
                    else:
                        other.quantity -= size * other.side
            return fill

    def correct(self, fill, size, price):
        with self.lock:
            order = fill.order
            order.filled += size - fill.size
            order.cost += size * price - fill.size * fill.price
            self.positions[order.contract] += (size - fill.size) * order.side
            fill.size, fill.price = size, price
            self.tell_correction(fill)
