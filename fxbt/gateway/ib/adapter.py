"""Interactive Brokers, through TWS or IB Gateway."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import ib_async
from ib_async.util import UNSET_DOUBLE

from fxbt.gateway.book import Book
from fxbt.gateway.broker import LinkError, Listener, LogonError, QueryError, Snapshot
from fxbt.gateway.config import GatewayConfig, decimal
from fxbt.gateway.contracts import Contract, Contracts
from fxbt.gateway.ib.link import Link
from fxbt.gateway.ib.orders import order_fields
from fxbt.gateway.order import Order
from fxbt.gateway.records import (
    ZERO,
    Amended,
    Cancelled,
    Charged,
    Executed,
    Failed,
    Reported,
    Sent,
    State,
)

# PendingSubmit and ApiPending say only that TWS has the order, and not that IB has.
_STATES: dict[str, State] = {
    "PreSubmitted": "working",
    "Submitted": "working",
    "PendingCancel": "working",
    "Filled": "filled",
    "Cancelled": "cancelled",
    "ApiCancelled": "cancelled",
    "Inactive": "rejected",
}
_CANCELLED = 202
# Only these end a request. After any other notice the order may be live, so TWS is asked.
_REFUSALS = (
    103,
    104,
    105,
    110,
    111,
    200,
    201,
    203,
    321,
    329,
    382,
    383,
    387,
    388,
    434,
    10224,
    10326,
)
_CANCEL_REFUSALS = (135, 136, 161, 10147, 10148)
_WARNINGS = (399, 404, 10349, *range(2100, 2200))
_LOOK_UP_AGAIN_S = 60.0

log = logging.getLogger(__name__)


class IbBroker:
    links_orders = can_query_orders = True

    def __init__(self, config: GatewayConfig, book: Book) -> None:
        self._config, self._book, self._contracts = config, book, Contracts(config)
        self._link: Link | None = None
        self._listener: Listener
        self._by_number = {int(order.sent.ticket): order for order in book.orders.values()}
        self._by_execution: dict[str, Order] = {}
        self._listed: dict[Contract, ib_async.Contract] = {}
        self._unlisted: dict[Contract, tuple[str, float]] = {}  # why, and when that was found
        self._look_ups: dict[Contract, asyncio.Task[None]] = {}
        self._identities: dict[int, Contract] = {}  # by IB's contract id
        self._other_executions: set[str] = set()

    @property
    def is_up(self) -> bool:
        return self._link is not None and self._link.is_up

    async def connect(self, listener: Listener) -> None:
        self._listener = listener
        self._link = link = Link(self._config.ib, self, self._config.execution.answer_s)
        if self._config.account not in (accounts := await link.connect()):
            raise LogonError(
                f"TWS has no account {self._config.account}, only {', '.join(accounts)}"
            )
        # An id that was journaled but never sent is unknown to TWS, and must not be used again.
        link.client.updateReqId(max(self._by_number, default=0) + 1)

    async def watch(self) -> None:
        assert self._link
        await self._link.watch()

    async def disconnect(self) -> None:
        if self._link:
            self._link.close()
        await asyncio.gather(*self._look_ups.values())

    def obstacle(self, contract: Contract, on_ready: Callable[[], None]) -> str | None:
        if contract in self._listed:
            return None
        cause, found_s = self._unlisted.get(contract, ("", -_LOOK_UP_AGAIN_S))
        if contract not in self._look_ups and time.monotonic() >= found_s + _LOOK_UP_AGAIN_S:
            self._look_ups[contract] = asyncio.create_task(self._look_up(contract, on_ready))
        return cause

    def ticket(self, order: Order | None) -> str:
        assert self._link
        return order.sent.ticket if order else str(self._link.next_id())

    def send(self, order: Order, request: Sent | Amended | Cancelled) -> None:
        link = self._link
        assert link
        number = int(request.ticket)
        self._by_number[number] = order
        if isinstance(request, Cancelled):
            return link.request(link.client.cancelOrder, number)
        theirs = ib_async.Order(**order_fields(self._config, order, request.terms))
        link.request(link.client.placeOrder, number, self._listed[order.contract], theirs)

    async def snapshot(self, doubtful: list[Order]) -> Snapshot:
        link = self._link
        assert link
        account, client = self._config.account, link.client
        ours = {order.id for order in self._book.open_orders()}
        count = len(self._book.orders)
        # In this order, one that fills meanwhile is either still open or among the executions.
        listed, _ = await link.ask("orders", client.reqAllOpenOrders)
        number, own_fills = link.next_id(), ib_async.ExecutionFilter(acctCode=account)
        if error := (await link.ask(number, client.reqExecutions, number, own_fills))[1]:
            raise QueryError(f"TWS would not list the executions: {error}")
        found = {order.orderRef for _, order, _ in listed}
        if missing := [order for order in doubtful if order.id not in found and order.is_open]:
            await self._find_ends({order.id for order in missing})
        held, _ = await link.ask("positions", client.reqPositions)
        link.request(client.cancelPositions)
        sizes = {own.conId: (own, size) for owner, own, size in held if owner == account}
        positions: dict[Contract, Decimal] = {}
        for theirs, size in sizes.values():
            if size:
                contract = await self._identify(theirs)
                positions[contract] = positions.get(contract, ZERO) + decimal(size)
        ours |= set(list(self._book.orders)[count:])
        others = {
            str(order.permId): f"{order.action.lower()} {order.totalQuantity:g} {own.localSymbol}"
            for own, order, status in listed
            if order.orderRef not in ours
            and order.account == account
            and _STATES.get(status, "working") == "working"
        }
        return Snapshot(positions, others, [order.id for order in missing if order.is_open])

    def open_order(self, contract: ib_async.Contract, order: ib_async.Order, status: str) -> None:
        own = self._book.orders.get(order.orderRef)
        if own is None or _STATES.get(status) != "working":
            return
        # An amendment has no id of its own at IB, so it is known by its terms.
        request = ""
        for change in own.changes:
            if isinstance(change, Amended):
                wanted = order_fields(self._config, own, change.terms)
                names = wanted.keys() & {"totalQuantity", "lmtPrice", "auxPrice"}
                if all(getattr(order, name) == wanted[name] for name in names):
                    request = change.request
        self._listener.hear(Reported(own.id, "working", request, broker_id=str(order.permId)))

    def order_status(self, number: int, status: str, filled: float, price: float) -> None:
        if (order := self._by_number.get(number)) and (state := _STATES.get(status)):
            average = decimal(price) if filled else None
            self._listener.hear(Reported(order.id, state, "", decimal(filled), average))

    def execution(self, execution: ib_async.Execution) -> None:
        name, order = execution.execId, self._book.orders.get(execution.orderRef)
        if order is None:
            if name not in self._other_executions:
                self._other_executions.add(name)
                self._listener.doubt()
            return
        self._by_execution[name] = order
        # A correction has the id of its fill, but for a higher last part.
        stem = name.rpartition(".")[0]
        kin = [own for own in order.executions if stem and own.rpartition(".")[0] == stem]
        if not kin or name > kin[0]:
            quantity, price = decimal(execution.shares), decimal(execution.price)
            time_ns, old = int(execution.time.timestamp()) * 10**9, kin[0] if kin else ""
            self._listener.hear(Executed(order.id, name, quantity, price, time_ns, replaces=old))

    def commission(self, report: ib_async.CommissionReport) -> None:
        if (order := self._by_execution.get(report.execId)) and report.commission != UNSET_DOUBLE:
            self._listener.hear(Charged(order.id, report.execId, decimal(report.commission)))

    def notice(self, number: int, code: int, text: str) -> None:
        order = self._by_number.get(number)
        pending = order.pending if order else None
        if order is None or code in _WARNINGS:
            (log.debug if 2100 <= code < 2200 else log.warning)(f"TWS says: {text}")
        elif code == _CANCELLED:
            self._listener.hear(Reported(order.id, "cancelled", text=text))
        elif (code in _CANCEL_REFUSALS and isinstance(pending, Cancelled)) or (
            code in _REFUSALS and isinstance(pending, Amended)
        ):
            self._listener.hear(Failed(order.id, pending.request, True, text))
        elif code in _REFUSALS and order.state == "sent":
            self._listener.hear(Failed(order.id, order.id, True, text))
        else:
            log.warning(f"{order.id}: TWS says: {text}")
            self._listener.doubt()

    def restored(self) -> None:
        self._listener.doubt()

    async def _find_ends(self, order_ids: set[str]) -> None:
        """Tells an order that ended unheard from one that never arrived."""
        assert self._link
        completed = await self._link.completed_orders()
        if completed is None:
            log.warning("TWS did not answer reqCompletedOrders, so an ended order may show as lost")
        for order_id, status in completed or ():
            # A fill counts only by its execution, which has its price.
            if order_id in order_ids and _STATES.get(status) in ("cancelled", "rejected"):
                self._listener.hear(Reported(order_id, _STATES[status]))

    async def _details(
        self, wanted: ib_async.Contract
    ) -> tuple[list[ib_async.ContractDetails], str]:
        link = self._link
        assert link
        number = link.next_id()
        return await link.ask(number, link.client.reqContractDetails, number, wanted)

    async def _look_up(self, contract: Contract, on_ready: Callable[[], None]) -> None:
        own = self._config.symbols[contract.symbol]
        wanted = ib_async.Contract(
            symbol=contract.name,
            secType=own.security_type,
            lastTradeDateOrContractMonth=contract.month,
            exchange=own.exchange,
            currency=own.currency,
            tradingClass=own.trading_class,
        )
        with suppress(LinkError):
            found, error = await self._details(wanted)
            found = [each for each in found if contract.month in ("", each.contractMonth)]
            if len(found) == 1 and found[0].contract:
                number = found[0].contract.conId
                self._listed[contract] = ib_async.Contract(conId=number, exchange=own.exchange)
                self._identities[number] = contract
            else:
                hint = f"; set symbols.{contract.symbol}.trading_class" if found else ""
                cause = error or f"IB has {len(found)} contracts like {contract}{hint}"
                self._unlisted[contract] = cause, time.monotonic()
        del self._look_ups[contract]
        on_ready()

    async def _identify(self, theirs: ib_async.Contract) -> Contract:
        """A position has the last day of trading, which for crude oil is not in its month."""
        if theirs.conId not in self._identities:
            month = ""
            if theirs.secType == "FUT":
                found, error = await self._details(ib_async.Contract(conId=theirs.conId))
                if not found:
                    raise QueryError(f"TWS does not know its contract {theirs.conId}: {error}")
                month = found[0].contractMonth
            contract = self._contracts.identify(
                theirs.symbol, month, theirs.secType, theirs.currency
            )
            own = self._config.symbols.get(contract.symbol)
            if not own or own.trading_class not in ("", theirs.tradingClass):
                contract = Contract("", theirs.localSymbol or contract.name)
            self._identities[theirs.conId] = contract
        return self._identities[theirs.conId]
