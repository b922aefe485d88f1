"""A broker that speaks FIX 4.4."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from fxbt.gateway.book import Book
from fxbt.gateway.broker import Listener, QueryError, Snapshot
from fxbt.gateway.config import GatewayConfig
from fxbt.gateway.contracts import Contract, Contracts
from fxbt.gateway.fix import reports, requests
from fxbt.gateway.fix.codec import FieldError, Message
from fxbt.gateway.fix.session import REJECT, Session
from fxbt.gateway.fix.store import SequenceStore
from fxbt.gateway.order import Order, order_id_of
from fxbt.gateway.records import ZERO, Amended, Cancelled, Failed, Sent

_EXECUTION_REPORT, _CANCEL_REJECT, _BUSINESS_REJECT = "8", "9", "j"
_POSITIONS_ACK, _POSITION_REPORT = "AO", "AP"

log = logging.getLogger(__name__)


@dataclass
class _Query:
    """The answers to one reconciliation, as they come."""

    id: str
    asked: dict[int, str] = field(default_factory=dict)  # by number, the key that turns it off
    failure: str = ""
    heard_of: set[str] = field(default_factory=set)
    unknown: list[str] = field(default_factory=list)
    positions: dict[Contract, Decimal] = field(default_factory=dict)
    reports: int = 0
    expected_reports: int | None = None


class FixBroker:
    links_orders = False

    def __init__(
        self, config: GatewayConfig, book: Book, folder: Path, is_real_money: bool
    ) -> None:
        assert config.fix
        self._config, self._fix, self._book = config, config.fix, book
        self.can_query_orders = config.fix.status_requests
        self._contracts = Contracts(config)
        self._session = Session(config.fix, config.zone, SequenceStore(folder), self, is_real_money)
        self._listener: Listener
        self._query = _Query("")
        self._others: dict[str, str] = {}

    @property
    def is_up(self) -> bool:
        return self._session.is_up

    async def connect(self, listener: Listener) -> None:
        self._listener = listener
        await self._session.connect()

    async def watch(self) -> None:
        await self._session.until(lambda: False, None)

    async def disconnect(self) -> None:
        await self._session.disconnect()

    def obstacle(self, contract: Contract, on_ready: Callable[[], None]) -> str | None:
        return None

    def ticket(self, order: Order | None) -> str:
        return self._ticket(self._session.store.next_out)

    def send(self, order: Order, request: Sent | Amended | Cancelled) -> None:
        self._session.send(*requests.order_request(self._config, order, request))

    async def snapshot(self, doubtful: list[Order]) -> Snapshot:
        config = self._config
        query = self._query = _Query(f"q{time.time_ns()}")
        if self._fix.status_requests:
            self._ask(requests.mass_status_request(config, query.id), "status_requests")
        # Some brokers do not answer at all when there is no order.
        await self._session.barrier(config.execution.answer_s)
        if self._fix.status_requests:
            missing = {own.id for own in doubtful if own.is_open} - query.heard_of
            for order_id in sorted(missing):
                order = self._book.orders[order_id]
                self._ask(requests.status_request(config, order), "status_requests")
            await self._answered(lambda: missing <= query.heard_of, "order status")
        if self._fix.position_requests:
            self._ask(requests.position_request(config, query.id), "position_requests")
            await self._answered(lambda: query.reports == query.expected_reports, "position")
        others = dict(self._others)
        if self._fix.status_requests:
            self._others = {}  # those that are still there are reported again
        return Snapshot(
            query.positions if self._fix.position_requests else None, others, query.unknown
        )

    def sync(self) -> None:
        self._listener.sync()

    def skipped(self, first: int, after: int) -> None:
        for order in self._book.open_orders():
            for request in (order.sent, order.pending):
                began, _, seq = request.ticket.partition(":") if request else ("", "", "")
                if (
                    request
                    and began == str(self._session.store.began_ns)
                    and first <= int(seq) < after
                ):
                    self._listener.hear(Failed(order.id, _id_of(request), False, "not delivered"))

    def receive(self, message: Message) -> None:
        try:
            if message.type == _EXECUTION_REPORT:
                self._execution_report(message)
            elif message.type == _CANCEL_REJECT and (order := self._order_of(message)):
                self._listener.hear(Failed(order.id, message.text(11), True, message.remark))
            elif message.type in (REJECT, _BUSINESS_REJECT):
                self._rejection(message)
            elif message.type in (_POSITIONS_ACK, _POSITION_REPORT):
                self._position_report(message)
        except FieldError as error:
            if message.type in (_POSITIONS_ACK, _POSITION_REPORT):
                self._query.failure = f"a position report cannot be read: {error}"
            self._listener.doubt()
            raise

    def _ticket(self, seq: int) -> str:
        return f"{self._session.store.began_ns}:{seq}"

    def _ask(self, request: requests.Request, key: str) -> None:
        self._query.asked[self._session.send(*request)] = key

    async def _answered(self, condition: Callable[[], bool], what: str) -> None:
        query = self._query
        is_done = await self._session.until(
            lambda: query.failure or condition(), self._config.execution.answer_s
        )
        if query.failure or not is_done:
            raise QueryError(query.failure or f"the {what} request was not answered")

    def _order_of(self, message: Message) -> Order | None:
        # A cancel by the broker's desk has an id of its own, and ours as the original.
        ids = (order_id_of(message.text(tag)) for tag in (11, 41))
        return next((self._book.orders[own] for own in ids if own in self._book.orders), None)

    def _is_other_account(self, message: Message) -> bool:
        return bool(self._config.account) and message.text(1) not in ("", self._config.account)

    def _execution_report(self, message: Message) -> None:
        order = self._order_of(message)
        if order and reports.is_unknown_order(message):
            self._query.heard_of.add(order.id)
            self._query.unknown.append(order.id)
        elif order:
            events = reports.order_events(message, order)
            self._query.heard_of.add(order.id)
            for event in events:
                self._listener.hear(event)
        elif not (self._is_other_account(message) or message.text(37) in ("", "NONE")):
            key = "".join(filter(str.isprintable, message.text(37)))
            if reports.is_open(message):
                side = "buy" if message.text(54) == "1" else "sell"
                contract = reports.contract_of(message, self._contracts)
                self._others[key] = f"{side} {message.optional(38) or 'some'} {contract}"
            else:
                self._others.pop(key, None)
            if message.text(150) != "I":
                self._listener.doubt()

    def _rejection(self, message: Message) -> None:
        seq = message.count(45) if message.text(45) else 0
        text = message.remark or "it gave no reason"
        text += f" (tag {message.count(371)})" if message.text(371) else ""
        if key := self._query.asked.get(seq):
            self._query.failure = f"the broker refused a query: {text}; see fix.{key}"
            return
        for order in self._book.open_orders():
            for request in filter(None, (order.sent, order.pending)):
                if request.ticket == self._ticket(seq) or _id_of(request) == message.text(379):
                    return self._listener.hear(Failed(order.id, _id_of(request), True, text))
        log.warning(f"the broker rejected our message {seq}: {text}")

    def _position_report(self, message: Message) -> None:
        query = self._query
        if message.text(710) != query.id:
            return
        result = message.text(728)
        if result == "2":  # there are no positions
            query.expected_reports = query.reports
        elif result not in ("", "0") or message.text(729) == "2":
            query.failure = f"the position request failed: {message.remark or f'result {result}'}"
        else:
            if message.text(727):
                query.expected_reports = message.count(727)
            if message.type == _POSITION_REPORT and query.expected_reports != 0:
                query.reports += 1
                if not self._is_other_account(message):
                    contract = reports.contract_of(message, self._contracts)
                    if self._contracts.lacks_month(contract):
                        raise FieldError(200, True)
                    held = query.positions.get(contract, ZERO) + reports.position_of(message)
                    query.positions[contract] = held


def _id_of(request: Sent | Amended | Cancelled) -> str:
    return request.order if isinstance(request, Sent) else request.request
