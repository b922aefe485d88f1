"""The records of the audit trail. All of the gateway's state follows from them.

They are a stored format, which docs/reference/gateway.md describes. Quantities are the broker's,
and positive to buy.
"""

from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from fxbt.feed.orders import FillNotice, Intent
from fxbt.gateway.contracts import Contract

ZERO = Decimal(0)
TimeInForce = Literal["day", "gtc", "ioc"]
# `sent` is an order that the broker has not answered, and `lost` one that it does not have.
State = Literal["sent", "working", "filled", "cancelled", "rejected", "lost"]


def plain(number: Decimal) -> str:
    """A number with no exponent and no trailing zeros."""
    return format(number.normalize() + 0, "f")


class Terms(Struct, frozen=True, omit_defaults=True):
    quantity: Decimal
    time_in_force: TimeInForce
    limit: Decimal | None = None
    stop: Decimal | None = None

    @property
    def side(self) -> int:
        return 1 if self.quantity > 0 else -1

    @property
    def kind(self) -> str:
        if self.stop is None:
            return "market" if self.limit is None else "limit"
        return "stop" if self.limit is None else "stop limit"

    @property
    def is_immediate(self) -> bool:
        return self.time_in_force == "ioc" or self.kind == "market"

    def __str__(self) -> str:
        prices = "".join(
            f" {plain(price)}" for price in (self.stop, self.limit) if price is not None
        )
        verb = "buy" if self.side > 0 else "sell"
        return f"{verb} {plain(abs(self.quantity))} {self.kind}{prices} {self.time_in_force}"


class Basis(Struct, frozen=True):
    """The decision behind a request."""

    bar_ns: int  # the close of the bar
    close: Decimal
    model: str
    reason: str
    position: float  # the simulator's, in its units, as is the target
    target: float
    q_gap: float | None


class Record(Struct, frozen=True, tag_field="type", omit_defaults=True):
    pass


class Started(Record, frozen=True, tag="started"):
    broker: str
    account: str
    session: str  # which of the broker's sessions the order ids belong to
    prefix: str  # of the client order ids
    is_real_money: bool
    is_dry_run: bool
    quantities_per_unit: dict[str, float]
    config: dict[str, Any]


class Stopped(Record, frozen=True, tag="stopped"):
    pass


class Followed(Record, frozen=True, tag="followed"):
    """The paper session that is followed, from the message after `seq`."""

    stream: int
    seq: int


class Decided(Record, frozen=True, tag="decided"):
    symbol: str
    contract: Contract
    intent: Intent


class Simulated(Record, frozen=True, tag="simulated"):
    symbol: str
    fill: FillNotice  # whose own `symbol` is the feed's name for the contract
    bar_ns: int  # the last close that was known when it arrived


class Sent(Record, frozen=True, tag="sent"):
    """A new order. `ticket` is its place on the wire: a FIX sequence number or an IB order id."""

    order: str
    ticket: str
    contract: Contract
    purpose: str
    terms: Terms
    basis: Basis
    link: str = ""  # the broker cancels or reduces the other orders with this link as it fills


class Amended(Record, frozen=True, tag="amend"):
    order: str
    request: str
    ticket: str
    terms: Terms
    basis: Basis


class Cancelled(Record, frozen=True, tag="cancel"):
    order: str
    request: str
    ticket: str
    cause: str


class Reported(Record, frozen=True, tag="status"):
    """The broker's word on an order. `request` is the one whose terms it now has, if known."""

    order: str
    state: State
    request: str = ""
    filled: Decimal = ZERO  # in all, and never negative
    average_price: Decimal | None = None
    broker_id: str = ""
    text: str = ""


class Executed(Record, frozen=True, tag="execution"):
    """A fill. One that `replaces` another corrects it, or with no quantity takes it back."""

    order: str
    execution: str
    quantity: Decimal  # never negative
    price: Decimal
    time_ns: int
    fee: Decimal | None = None
    replaces: str = ""
    bar_ns: int = 0  # the last close that was known when it arrived


class Charged(Record, frozen=True, tag="commission"):
    order: str
    execution: str
    fee: Decimal


class Failed(Record, frozen=True, tag="failed"):
    """A request that the broker refused, or that provably never reached it."""

    order: str
    request: str
    was_delivered: bool
    text: str


class Refused(Record, frozen=True, tag="refused"):
    """An order that the gateway's own controls kept back."""

    contract: Contract
    purpose: str
    terms: Terms
    control: str
    text: str
    basis: Basis


class Blocked(Record, frozen=True, tag="blocked"):
    """All that now blocks new risk, each with its explanation."""

    causes: dict[str, str]


class Adopted(Record, frozen=True, tag="adopted"):
    """A person's acceptance of what the broker has: changes of position, and others' orders."""

    changes: list[tuple[Contract, Decimal]]
    orders: list[str]


class HoldEnded(Record, frozen=True, tag="hold_ended"):
    symbol: str


class DayStarted(Record, frozen=True, tag="day"):
    day: str
    closes: list[tuple[Contract, Decimal]]


class LossLimitReached(Record, frozen=True, tag="loss_limit"):
    loss: Decimal


BrokerEvent = Reported | Executed | Charged | Failed
AnyRecord = (
    Started
    | Stopped
    | Followed
    | Decided
    | Simulated
    | Sent
    | Amended
    | Cancelled
    | BrokerEvent
    | Refused
    | Blocked
    | Adopted
    | HoldEnded
    | DayStarted
    | LossLimitReached
)
