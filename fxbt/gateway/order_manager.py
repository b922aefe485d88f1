"""Sends, amends and cancels orders until those at the broker are those of a plan."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from msgspec.structs import replace

from fxbt.gateway.audit_trail import AuditTrail
from fxbt.gateway.book import TARGET, Book
from fxbt.gateway.broker import Broker
from fxbt.gateway.contracts import Contract
from fxbt.gateway.controls import Controls
from fxbt.gateway.order import Order
from fxbt.gateway.planner import Plan, closing_part, is_exit, sibling_of
from fxbt.gateway.records import Amended, AnyRecord, Basis, Cancelled, Sent, Terms

# How long an order that closes a position waits for the exits of that position to be withdrawn.
WITHDRAWAL_WAIT_S = 1.0
_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 60.0

log = logging.getLogger(__name__)

Slot = tuple[Contract, str]  # with a purpose, which at most one open order has


@dataclass(frozen=True)
class Goal:
    """One contract's plan, with what is needed to carry it out."""

    contract: Contract
    plan: Plan
    held: Decimal
    basis: Basis
    cause: str  # for the cancels


class OrderManager:
    def __init__(
        self,
        book: Book,
        trail: AuditTrail,
        broker: Broker,
        controls: Controls,
        answer_s: float,
        on_looping: Callable[[str], None],
    ) -> None:
        self._book, self._trail, self._broker, self._controls = book, trail, broker, controls
        self._answer_s, self._on_looping = answer_s, on_looping
        self._asked_s: dict[str, float] = {}  # by order, the last request on this connection
        self._retries: dict[Slot, tuple[float, float]] = {}  # when, and the wait that led to it

    def record(self, record: AnyRecord) -> None:
        self._trail.append(record)
        self._book.apply(record)

    def reconnected(self) -> None:
        self._asked_s.clear()

    def age_s(self, order: Order, now_s: float) -> float:
        """The time since the last request for an order."""
        return now_s - self._asked_s.get(order.id, -float("inf"))

    def is_overdue(self, order: Order, now_s: float) -> bool:
        return order.unanswered is not None and self.age_s(order, now_s) >= self._answer_s

    def back_off(self, order: Order, now_s: float) -> None:
        """After a failure, waits twice as long as the last time before the next try."""
        slot = order.contract, order.sent.purpose
        wait_s = min(2 * self._retries.get(slot, (0, _FIRST_RETRY_S / 2))[1], _LAST_RETRY_S)
        self._retries[slot] = now_s + wait_s, wait_s

    def forgive(self, contract: Contract, purpose: str) -> None:
        self._retries.pop((contract, purpose), None)

    def forgive_all(self) -> None:
        self._retries.clear()

    def is_backing_off(self, slot: Slot, now_s: float) -> bool:
        return now_s < self._retries.get(slot, (0, 0))[0]

    def open_orders(self, contract: Contract) -> list[Order]:
        return [
            own for own in self._book.open[contract.symbol].values() if own.contract == contract
        ]

    def pursue(self, goal: Goal, now_s: float) -> bool:
        """Takes the next steps toward a plan. Returns whether the broker's orders now match it."""
        found: dict[str, Order] = {}
        is_met = True
        for order in self.open_orders(goal.contract):
            is_first = found.setdefault(order.sent.purpose, order) is order
            wanted = goal.plan.get(order.sent.purpose) if is_first else None
            if wanted and self._needs_link(order.sent.purpose, goal) and not order.sent.link:
                self.cancel(order, "it must join a group", now_s)
            elif wanted != replace(order.terms, quantity=order.remaining):
                self._correct(order, wanted, goal, now_s)
            elif not order.unanswered:
                is_met &= not order.terms.is_immediate
                continue
            elif order.pending and self.is_overdue(order, now_s):
                self.cancel(order, "its last change was not answered", now_s)
            is_met = False
        # Protection goes first, in case the message rate allows only some of them.
        for purpose in sorted(goal.plan.keys() - found.keys(), key=lambda x: (not is_exit(x), x)):
            is_met = False
            if not self._must_wait(purpose, goal, found, now_s):
                self._place(purpose, goal, found, now_s)
        return is_met

    def cancel(self, order: Order, cause: str, now_s: float) -> None:
        is_waiting = isinstance(order.pending, Cancelled) and not self.is_overdue(order, now_s)
        was_refused = bool(order.changes) and isinstance(order.changes[-1], Cancelled)
        is_resting = was_refused and self.is_backing_off(
            (order.contract, order.sent.purpose), now_s
        )
        if not (is_waiting or is_resting) and self._controls.may_send(now_s):
            request = Cancelled(order.id, order.next_request(), self._broker.ticket(order), cause)
            self._send(request, now_s)

    def _correct(self, order: Order, wanted: Terms | None, goal: Goal, now_s: float) -> None:
        terms = order.terms
        if terms.is_immediate and self.age_s(order, now_s) < WITHDRAWAL_WAIT_S:
            return  # it is about to end by itself
        if terms.is_immediate and order.state == "sent" and not self._broker.can_query_orders:
            return  # only the session's own recovery can say what became of it
        is_alike = wanted is not None and _shape(wanted) == _shape(terms) and not terms.is_immediate
        # TWS refuses to amend an order that is in a group, with error 10326.
        if not (wanted and is_alike) or order.sent.link or self.is_overdue(order, now_s):
            return self.cancel(order, goal.cause, now_s)
        slot = goal.contract, order.sent.purpose
        if order.unanswered or self.is_backing_off(slot, now_s):
            # A stop that is too large could open a position, so it may not wait for a retry.
            if not order.unanswered and abs(order.remaining) > abs(wanted.quantity):
                self.cancel(order, "the broker would not make it smaller", now_s)
            return
        if self._obstructed(order.sent.purpose, wanted, goal, now_s):
            return
        whole = replace(wanted, quantity=wanted.quantity + order.filled)
        ticket = self._broker.ticket(order)
        self._send(Amended(order.id, order.next_request(), ticket, whole, goal.basis), now_s)

    def _must_wait(
        self, purpose: str, goal: Goal, found: Mapping[str, Order], now_s: float
    ) -> bool:
        """Whether a new order could trade the same quantity as one that is being withdrawn."""
        terms = goal.plan[purpose]
        if self.is_backing_off((goal.contract, purpose), now_s):
            return True
        for other, order in found.items():
            planned = goal.plan.get(other)
            kept = planned.quantity * terms.side if planned else 0
            if order.terms.side == terms.side and order.remaining * terms.side > kept:
                # An exit may not be doubled by the target's order, however long that one takes.
                is_closing = closing_part(terms.quantity, goal.held) != 0
                is_urgent = is_closing and other != TARGET and order.pending is not None
                if not (is_urgent and self._withdrawn_s(order, now_s) >= WITHDRAWAL_WAIT_S):
                    return True
        return False

    def _withdrawn_s(self, order: Order, now_s: float) -> float:
        """For how long it has been asked to go. A cancel that is repeated does not begin anew."""
        is_repeated = len(order.changes) > 1 and isinstance(order.changes[-2], Cancelled)
        return float("inf") if is_repeated else self.age_s(order, now_s)

    def _place(self, purpose: str, goal: Goal, found: dict[str, Order], now_s: float) -> None:
        terms, link = goal.plan[purpose], ""
        if self._obstructed(purpose, terms, goal, now_s):
            return
        order_id = self._book.next_id()
        if self._needs_link(purpose, goal):
            sibling = found.get(sibling_of(purpose))
            is_live = sibling is not None and not isinstance(sibling.pending, Cancelled)
            link = (sibling.sent.link if sibling and is_live else "") or order_id
        ticket = self._broker.ticket(None)
        self._send(Sent(order_id, ticket, goal.contract, purpose, terms, goal.basis, link), now_s)
        found[purpose] = self._book.orders[order_id]

    def _needs_link(self, purpose: str, goal: Goal) -> bool:
        return self._broker.links_orders and is_exit(purpose) and sibling_of(purpose) in goal.plan

    def _obstructed(self, purpose: str, terms: Terms, goal: Goal, now_s: float) -> bool:
        if not self._controls.may_send(now_s):
            return True
        adds_risk = (
            not is_exit(purpose) and closing_part(terms.quantity, goal.held) != terms.quantity
        )
        if adds_risk and self._controls.is_looping(goal.contract.symbol, now_s):
            self._on_looping(goal.contract.symbol)
            raise Interrupted
        return False

    def _send(self, request: Sent | Amended | Cancelled, now_s: float) -> None:
        self.record(request)
        self._trail.sync()
        order = self._book.orders[request.order]
        self._asked_s[order.id] = now_s
        self._controls.count_message(now_s)
        self._broker.send(order, request)
        if isinstance(request, Cancelled):
            log.info(f"{request.request}: cancel, as {request.cause}")
        else:
            doing = "" if isinstance(request, Sent) else "amend to "
            log.info(f"{order.id}: {doing}{request.terms}, {order.contract} ({order.sent.purpose})")


class Interrupted(Exception):
    """What is allowed has just changed, so the plan must be made again."""


def _shape(terms: Terms) -> tuple[int, str, str]:
    """What an amendment cannot change."""
    return terms.side, terms.kind, terms.time_in_force
