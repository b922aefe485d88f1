"""The gateway's orders, positions and profit, as they follow from its audit trail."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from fxbt.gateway.config import decimal
from fxbt.gateway.contracts import Contract
from fxbt.gateway.order import Order
from fxbt.gateway.records import (
    ZERO,
    Adopted,
    Amended,
    AnyRecord,
    BrokerEvent,
    Cancelled,
    DayStarted,
    Decided,
    Followed,
    HoldEnded,
    LossLimitReached,
    Sent,
    Simulated,
    Started,
)

# The purpose of the order that moves the position to the simulator's. All others rest.
TARGET = "target"


@dataclass
class Position:
    quantity: Decimal = ZERO
    entry_price: Decimal | None = None  # the average of the fills that opened it
    close: Decimal | None = None
    cost_today: Decimal = ZERO  # what it was worth when the day began, and what was paid since
    changes: int = 0

    def trade(self, quantity: Decimal, cost: Decimal) -> None:
        before, after = self.quantity, self.quantity + quantity
        if quantity and before * after <= 0:
            self.entry_price = cost / quantity if after else None
        elif quantity * before > 0 and self.entry_price is not None:
            self.entry_price = (self.entry_price * before + cost) / after
        self.quantity, self.cost_today = after, self.cost_today + cost
        self.changes += bool(quantity)


@dataclass
class Hold:
    """Resting orders have filled at the broker, and the simulator has yet to see that bar."""

    filled: dict[str, Decimal] = field(default_factory=dict)  # by purpose
    closes: int = 0


class Book:
    def __init__(self) -> None:
        self.started: Started | None = None
        self.followed: Followed | None = None
        self.last_seq = 0  # of the last simulated fill
        self.orders: dict[str, Order] = {}
        self.open: dict[str, dict[str, Order]] = defaultdict(dict)  # by symbol, and then by id
        self.latest: dict[tuple[Contract, str], Order] = {}  # by purpose
        self.positions: dict[Contract, Position] = {}
        self.contracts: dict[str, list[Contract]] = defaultdict(list)
        self.decisions: dict[str, Decided] = {}
        self.holds: dict[str, Hold] = {}
        self.accepted_orders: set[str] = set()
        self.day, self.fees_today, self.is_past_loss_limit = "", ZERO, False

    def position(self, contract: Contract) -> Position:
        if contract not in self.positions:
            self.positions[contract] = Position()
            self.contracts[contract.symbol].append(contract)
        return self.positions[contract]

    def open_orders(self) -> list[Order]:
        return [order for own in self.open.values() for order in own.values()]

    def held(self) -> dict[Contract, Decimal]:
        return {contract: own.quantity for contract, own in self.positions.items() if own.quantity}

    def next_id(self) -> str:
        assert self.started
        return f"{self.started.prefix}-{len(self.orders) + 1}"

    def apply(self, record: AnyRecord) -> None:
        if isinstance(record, BrokerEvent):
            self._hear(self.orders[record.order], record)
        elif isinstance(record, Sent):
            order = self.orders[record.order] = Order(record, record.terms, record.order)
            self.open[record.contract.symbol][order.id] = order
            self.latest[record.contract, record.purpose] = order
        elif isinstance(record, Amended | Cancelled):
            self.orders[record.order].change(record)
        elif isinstance(record, Decided):
            self._decide(record)
        elif isinstance(record, Simulated):
            self.last_seq = record.fill.seq
        elif isinstance(record, HoldEnded):
            del self.holds[record.symbol]
        elif isinstance(record, Started):
            self.started = record
        elif isinstance(record, Followed):
            self.followed, self.last_seq = record, record.seq
            self.holds.clear()
            self.decisions.clear()
        elif isinstance(record, Adopted):
            self._adopt(record)
        elif isinstance(record, DayStarted):
            self._start_day(record)
        elif isinstance(record, LossLimitReached):
            self.is_past_loss_limit = True

    def mark(self, contract: Contract, close: Decimal) -> None:
        own = self.position(contract)
        if own.close is None and not own.cost_today:  # adopted before any price was known
            own.cost_today = own.quantity * close
        if own.quantity and own.entry_price is None:
            own.entry_price = close
        own.close = close

    def _hear(self, order: Order, event: BrokerEvent) -> None:
        filled, cost, fees = order.filled, order.cost, order.fees
        order.apply(event)
        more, symbol = order.filled - filled, order.contract.symbol
        self.position(order.contract).trade(more, order.cost - cost)
        self.fees_today += order.fees - fees
        if more and (purpose := order.sent.purpose) != TARGET:
            hold = self.holds.setdefault(symbol, Hold())
            hold.filled[purpose], hold.closes = hold.filled.get(purpose, ZERO) + more, 0
        if order.is_open:
            self.open[symbol][order.id] = order
        else:
            self.open[symbol].pop(order.id, None)

    def _decide(self, record: Decided) -> None:
        earlier, now = self.decisions.get(record.symbol), record.intent
        if earlier and (earlier.intent.position, earlier.intent.target) != (
            now.position,
            now.target,
        ):
            self.holds.pop(record.symbol, None)
        self.decisions[record.symbol] = record
        self.mark(record.contract, decimal(now.close))

    def _adopt(self, record: Adopted) -> None:
        self.accepted_orders |= set(record.orders)
        for contract, change in record.changes:
            own = self.position(contract)
            own.trade(change, change * (own.close or ZERO))
            if own.close is None:
                own.entry_price = None

    def _start_day(self, record: DayStarted) -> None:
        self.day, self.fees_today, self.is_past_loss_limit = record.day, ZERO, False
        for contract, close in record.closes:
            self.position(contract).close = close
        for own in self.positions.values():
            own.cost_today = own.quantity * (own.close or ZERO)
