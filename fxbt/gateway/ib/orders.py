"""Our orders in the terms of Interactive Brokers."""

from typing import Any

from fxbt.gateway.config import GatewayConfig
from fxbt.gateway.order import Order
from fxbt.gateway.records import Terms

_ORDER_TYPES = {"market": "MKT", "limit": "LMT", "stop": "STP", "stop limit": "STP LMT"}
_REDUCE_WITH_BLOCK = 2  # a fill reduces the group's other orders, and only one is routed at a time


def order_fields(config: GatewayConfig, order: Order, terms: Terms) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "action": "BUY" if terms.side > 0 else "SELL",
        "totalQuantity": float(abs(terms.quantity)),
        "orderType": _ORDER_TYPES[terms.kind],
        # Without it, TWS applies a preset, and says so in a way that looks like a cancel.
        "tif": terms.time_in_force.upper(),
        "account": config.account,
        "orderRef": order.id,
        "outsideRth": config.ib.outside_regular_hours and not terms.is_immediate,
    }
    if terms.limit is not None:
        fields["lmtPrice"] = float(terms.limit)
    if terms.stop is not None:
        fields["auxPrice"] = float(terms.stop)
    if order.sent.link:
        fields |= {"ocaGroup": order.sent.link, "ocaType": _REDUCE_WITH_BLOCK}
    return fields


def is_paper(config: GatewayConfig) -> bool:
    """Paper accounts begin with D, and TWS and IB Gateway keep two ports for real ones."""
    return config.account.startswith("D") and config.ib.port not in (7496, 4001)
