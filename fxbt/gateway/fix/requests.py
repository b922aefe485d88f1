"""The business messages that the gateway sends over FIX 4.4, as a type and its fields."""

from datetime import datetime

from fxbt.gateway.config import GatewayConfig
from fxbt.gateway.fix.codec import Value, timestamp
from fxbt.gateway.order import Order
from fxbt.gateway.records import Amended, Cancelled, Sent

Request = tuple[str, list[tuple[int, Value]]]

_ORDER_TYPES = {"market": 1, "limit": 2, "stop": 3, "stop limit": 4}
_TIMES_IN_FORCE = {"day": 0, "gtc": 1, "ioc": 3}


def _subject(config: GatewayConfig, order: Order) -> list[tuple[int, Value]]:
    """The account, instrument and side."""
    contract = order.contract
    own = config.symbols[contract.symbol]
    return [
        (1, config.account),
        (55, contract.name),
        (167, own.security_type),
        (200, contract.month),
        (207, own.exchange),
        (54, 1 if order.terms.side > 0 else 2),
    ]


def order_request(
    config: GatewayConfig, order: Order, request: Sent | Amended | Cancelled
) -> Request:
    fields = [*_subject(config, order), (60, timestamp())]
    if isinstance(request, Sent):
        fields = [(11, order.id), *fields]
    else:
        fields = [(11, request.request), (41, order.request), (37, order.broker_id), *fields]
    if isinstance(request, Cancelled):
        return "F", [*fields, (38, abs(order.terms.quantity))]
    terms = request.terms
    return "D" if isinstance(request, Sent) else "G", [
        *fields,
        (21, 1),  # automated, with no broker's intervention
        (38, abs(terms.quantity)),
        (40, _ORDER_TYPES[terms.kind]),
        (44, terms.limit),
        (99, terms.stop),
        (15, config.symbols[order.contract.symbol].currency),
        (59, _TIMES_IN_FORCE[terms.time_in_force]),
    ]


def status_request(config: GatewayConfig, order: Order) -> Request:
    return "H", [(11, order.request), (37, order.broker_id), *_subject(config, order)]


def mass_status_request(config: GatewayConfig, query: str) -> Request:
    return "AF", [(584, query), (585, 7), (1, config.account)]  # 7 is all orders


def position_request(config: GatewayConfig, query: str) -> Request:
    party: list[tuple[int, Value]] = [(453, 1), (448, config.account), (447, "D"), (452, 24)]
    today = datetime.now(config.zone).strftime("%Y%m%d")
    account: list[tuple[int, Value]] = [(1, config.account), (581, 1)]
    return "AN", [(710, query), (724, 0), *party, *account, (715, today), (60, timestamp())]
