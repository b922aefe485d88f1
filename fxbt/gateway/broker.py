"""What the gateway asks of a broker's adapter. An adapter translates, and decides nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Protocol

from fxbt.core.errors import FeedError
from fxbt.gateway.contracts import Contract
from fxbt.gateway.order import Order
from fxbt.gateway.records import Amended, BrokerEvent, Cancelled, Sent


class LinkError(Exception):
    """The link to the broker failed. It is worth trying again."""


class QueryError(Exception):
    """The link is up, but the broker would not say what it has."""


class LogonError(FeedError):
    """The broker is there, and will not have us."""


@dataclass
class Snapshot:
    """What the broker has. The statuses and fills of our own orders have come as events."""

    positions: dict[Contract, Decimal] | None  # None only where the config says not to ask
    other_orders: dict[str, str] = field(default_factory=dict)  # descriptions, by the broker's id
    unknown: list[str] = field(default_factory=list)  # our orders that the broker does not have


class Listener(Protocol):
    def hear(self, event: BrokerEvent) -> None: ...

    def sync(self) -> None:
        """Puts all that was heard on the disk."""

    def doubt(self) -> None:
        """Asks for a reconciliation soon, since something happened that is not ours."""


class Broker(Protocol):
    links_orders: bool
    can_query_orders: bool

    @property
    def is_up(self) -> bool:
        """False from the moment that the link is known to be lost, or to have lost a message."""

    async def connect(self, listener: Listener) -> None:
        """Returns once orders may be sent."""

    async def watch(self) -> None:
        """Keeps the link alive, and raises LinkError when it is lost."""

    async def disconnect(self) -> None: ...

    async def snapshot(self, doubtful: list[Order]) -> Snapshot:
        """`doubtful` are the open orders that are old enough for the broker to know of them."""

    def obstacle(self, contract: Contract, on_ready: Callable[[], None]) -> str | None:
        """None if the contract can be traded now, "" if it is being looked up, or else why not."""

    def ticket(self, order: Order | None) -> str:
        """The place on the wire of the next request, for a new order or for this one."""

    def send(self, order: Order, request: Sent | Amended | Cancelled) -> None: ...
