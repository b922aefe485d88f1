"""Reads the broker's FIX 4.4 execution and position reports."""

from decimal import Decimal

from fxbt.gateway.contracts import Contract, Contracts
from fxbt.gateway.fix.codec import FieldError, Message, number_of
from fxbt.gateway.order import Order
from fxbt.gateway.records import ZERO, BrokerEvent, Executed, Failed, Reported, State

# By OrdStatus. Any other is an order that may yet trade.
_STATES: dict[str, State] = {"2": "filled", "4": "cancelled", "C": "cancelled", "8": "rejected"}
_DONE_FOR_DAY, _PENDING_CANCEL, _PENDING_REPLACE, _STATUS = "3", "6", "E", "I"
# By ExecType. Some engines still send the values that FIX 4.2 had for fills.
_TRADES, _CORRECTION, _BUST = ("F", "1", "2"), "G", "H"


def is_open(message: Message) -> bool:
    return message.required(39) not in _STATES


def is_unknown_order(message: Message) -> bool:
    """Whether this answers a status request by saying that there is no such order."""
    is_refusal = message.text(150) == _STATUS and message.text(39) == "8"
    return is_refusal and (message.text(103) == "5" or message.text(37) in ("", "NONE"))


def order_events(message: Message, order: Order) -> list[BrokerEvent]:
    kind, status, request = message.required(150), message.required(39), message.text(11)
    if kind == "8" and request.startswith(f"{order.id}."):
        return [Failed(order.id, request, True, message.remark)]
    events: list[BrokerEvent] = []
    if kind in (*_TRADES, _CORRECTION, _BUST):
        quantity = ZERO if kind == _BUST else _size(message, 32)
        price = ZERO if kind == _BUST else message.number(31)
        events.append(
            Executed(
                order.id,
                message.required(17),
                quantity,
                price,
                message.time_ns(60 if message.text(60) else 52),
                _fee(message, quantity),
                "" if kind in _TRADES else message.required(19),
            )
        )
    is_over = status == _DONE_FOR_DAY and order.terms.time_in_force != "gtc"
    is_pending = bool({kind, status} & {_PENDING_CANCEL, _PENDING_REPLACE})
    report = Reported(
        order.id,
        "cancelled" if is_over else _STATES.get(status, "working"),
        "" if is_pending and kind != "5" else request,
        _size(message, 14),
        message.optional(6),
        "" if message.text(37) == "NONE" else message.text(37),
        message.remark,
    )
    return [*events, report]


def _size(message: Message, tag: int) -> Decimal:
    if (size := message.number(tag)) < 0:
        raise FieldError(tag, False)
    return size


def _fee(message: Message, quantity: Decimal) -> Decimal | None:
    """In money. A percentage would need the broker's multiplier, which a report need not have."""
    commission, basis = message.optional(12), message.text(13)
    if commission is None or basis not in ("", "1", "3"):
        return None
    return commission * quantity if basis == "1" else commission


def contract_of(message: Message, contracts: Contracts) -> Contract:
    name = "".join(filter(str.isprintable, message.required(55)))
    return contracts.identify(name, message.text(200), message.text(167), "")


def position_of(message: Message) -> Decimal:
    """The long less the short quantity of a report's total, or else of its only entry."""
    entries: dict[str, Decimal] = {}
    kind = ""
    for tag, value in message.pairs:
        if tag == 703:
            kind, entries[value] = value, ZERO
        elif tag in (704, 705) and kind:
            entries[kind] += number_of(tag, value) if tag == 704 else -abs(number_of(tag, value))
    for total in ("TOT", "FIN"):
        if total in entries:
            return entries[total]
    # The position at the start of the day says nothing of the present one.
    if len(entries) != 1 or kind == "SOD":
        raise FieldError(703, not entries)
    return entries[kind]
