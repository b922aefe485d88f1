"""The state machine of one order, which is the same at every broker.

News may come twice and in any order. So a fill counts by its id, and a status only ever raises
the filled quantity or ends the order.
"""

from dataclasses import dataclass, field
from decimal import Decimal

from msgspec.structs import replace

from fxbt.gateway.contracts import Contract
from fxbt.gateway.records import (
    ZERO,
    Amended,
    Basis,
    BrokerEvent,
    Cancelled,
    Charged,
    Executed,
    Failed,
    Reported,
    Sent,
    State,
    Terms,
)

_ENDED = ("filled", "cancelled", "rejected")


def order_id_of(request: str) -> str:
    """An amendment or a cancel has its order's id, and a number after a dot."""
    return request.partition(".")[0]


@dataclass
class Order:
    sent: Sent
    terms: Terms  # as the broker has them, with the quantity that has filled included
    request: str  # the id by which the broker knows these terms
    status: State = "sent"
    broker_id: str = ""
    changes: list[Amended | Cancelled] = field(default_factory=list)
    pending: Amended | Cancelled | None = None
    executions: dict[str, Executed] = field(default_factory=dict)
    reported: Decimal = ZERO
    reported_price: Decimal | None = None
    _replaced: dict[str, str] = field(default_factory=dict)  # by the id that was corrected

    @property
    def id(self) -> str:
        return self.sent.order

    @property
    def contract(self) -> Contract:
        return self.sent.contract

    @property
    def basis(self) -> Basis:
        amended = [change for change in self.changes if isinstance(change, Amended)]
        return (amended[-1] if amended else self.sent).basis

    @property
    def executed(self) -> Decimal:
        return sum((each.quantity for each in self.executions.values()), ZERO)

    @property
    def filled(self) -> Decimal:
        """Signed. A status may tell of a fill before the fill itself comes."""
        return max(self.reported, self.executed) * self.terms.side

    @property
    def remaining(self) -> Decimal:
        return self.terms.quantity - self.filled

    @property
    def state(self) -> State:
        return "filled" if self.remaining * self.terms.side <= 0 else self.status

    @property
    def is_open(self) -> bool:
        # An amendment that raises the quantity may cross the last fill, and still be accepted.
        may_grow = isinstance(self.pending, Amended) and self.status == "working"
        return may_grow or self.state in ("sent", "working")

    @property
    def cost(self) -> Decimal:
        """The sum of quantity times price, signed as the quantity is."""
        if self.reported > self.executed and self.reported_price is not None:
            return self.filled * self.reported_price
        known = sum((each.quantity * each.price for each in self.executions.values()), ZERO)
        unpriced = abs(self.filled) - self.executed
        return (known + unpriced * self.basis.close) * self.terms.side

    @property
    def fees(self) -> Decimal:
        return sum((each.fee or ZERO for each in self.executions.values()), ZERO)

    @property
    def unanswered(self) -> Sent | Amended | Cancelled | None:
        return self.pending or (self.sent if self.state == "sent" else None)

    def next_request(self) -> str:
        return f"{self.id}.{len(self.changes) + 1}"

    def change(self, request: Amended | Cancelled) -> None:
        self.changes.append(request)
        self.pending = request

    def is_news(self, event: BrokerEvent) -> bool:
        if isinstance(event, Executed):
            return event.execution not in self.executions and event.execution not in self._replaced
        if isinstance(event, Charged):
            known = self.executions.get(event.execution)
            return known is not None and known.fee != event.fee
        if isinstance(event, Failed):
            if event.request == self.id:
                return self.state == "sent"
            return self.pending is not None and self.pending.request == event.request
        return (
            self._status_after(event) != self.status
            or event.filled > self.reported
            or self._accepted(event) is not None
            or bool(event.broker_id and event.broker_id != self.broker_id)
        )

    def apply(self, event: BrokerEvent) -> None:
        if isinstance(event, Executed):
            self._execute(event)
        elif isinstance(event, Charged):
            self.executions[event.execution] = replace(
                self.executions[event.execution], fee=event.fee
            )
        elif isinstance(event, Reported):
            self._report(event)
        elif event.request == self.id:
            self.status = "rejected" if event.was_delivered else "lost"
        else:
            self.pending = None
        if self.status not in ("sent", "working"):
            self.pending = None

    def _execute(self, event: Executed) -> None:
        if self.status in ("sent", "lost"):
            self.status = "working"
        if event.replaces:
            # A second correction may name the original fill, or the first correction.
            old = event.replaces
            while old in self._replaced:
                old = self._replaced[old]
            if old != event.execution:
                self._replaced[old] = event.execution
            if earlier := self.executions.pop(old, None):
                taken_back = max(earlier.quantity - event.quantity, ZERO)
                self.reported = max(self.reported - taken_back, ZERO)
        self.executions[event.execution] = event

    def _report(self, event: Reported) -> None:
        if accepted := self._accepted(event):
            self.terms, self.request = accepted.terms, accepted.request
            if self.pending is accepted:
                self.pending = None
        self.status = self._status_after(event)
        self.broker_id = event.broker_id or self.broker_id
        if event.filled > self.reported:
            self.reported, self.reported_price = event.filled, event.average_price

    def _status_after(self, event: Reported) -> State:
        is_old = event.state == "sent" or (event.state == "lost" and not self.is_open)
        return self.status if is_old or self.status in _ENDED else event.state

    def _accepted(self, event: Reported) -> Amended | None:
        """The amendment that a report shows to be in force, if it is later than the known one."""
        for change in reversed(self.changes):
            if change.request == self.request:
                break
            if isinstance(change, Amended) and change.request == event.request:
                return change
        return None
