"""A stand-in for the broker that prints each request and connects to nothing."""

import asyncio
import time
from collections.abc import Callable

from fxbt.gateway.book import Book
from fxbt.gateway.broker import Listener, Snapshot
from fxbt.gateway.config import BrokerName, GatewayConfig
from fxbt.gateway.contracts import Contract
from fxbt.gateway.ib.orders import order_fields
from fxbt.gateway.order import Order
from fxbt.gateway.records import Amended, BrokerEvent, Cancelled, Executed, Reported, Sent


class DryRunBroker:
    """An order at market fills at the last close, so that its stops show too. Others only rest."""

    can_query_orders = is_up = True

    def __init__(
        self, name: BrokerName, config: GatewayConfig, book: Book, show: Callable[[str], object]
    ) -> None:
        self._name, self._config, self._book, self._show = name, config, book, show
        self.links_orders = name == "ib"
        self._listener: Listener

    async def connect(self, listener: Listener) -> None:
        self._listener = listener

    async def watch(self) -> None:
        await asyncio.Event().wait()

    async def disconnect(self) -> None:
        pass

    async def snapshot(self, doubtful: list[Order]) -> Snapshot:
        return Snapshot(self._book.held(), {}, [own.id for own in doubtful if own.state == "sent"])

    def obstacle(self, contract: Contract, on_ready: Callable[[], None]) -> str | None:
        return None

    def ticket(self, order: Order | None) -> str:
        return ""

    def send(self, order: Order, request: Sent | Amended | Cancelled) -> None:
        self._show(f"would send {self._wire(order, request)}")
        answer: BrokerEvent
        if isinstance(request, Cancelled):
            answer = Reported(order.id, "cancelled")
        elif isinstance(request, Amended):
            answer = Reported(order.id, "working", request.request)
        elif request.terms.is_immediate:
            size = abs(request.terms.quantity)
            answer = Executed(order.id, "dry", size, request.basis.close, time.time_ns())
        else:
            answer = Reported(order.id, "working")
        asyncio.get_running_loop().call_soon(self._listener.hear, answer)

    def _wire(self, order: Order, request: Sent | Amended | Cancelled) -> str:
        if self._name == "fix":
            from fxbt.gateway.fix import codec, requests

            kind, fields = requests.order_request(self._config, order, request)
            return "|".join(f"{tag}={value}" for tag, value in codec.present([(35, kind), *fields]))
        if isinstance(request, Cancelled):
            return f"cancelOrder {order.id}"
        given = order_fields(self._config, order, request.terms)
        return f"placeOrder {order.contract} " + " ".join(f"{k}={v}" for k, v in given.items())
