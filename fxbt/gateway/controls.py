"""The checks before every order. None of them stands in the way of closing a position."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from msgspec.structs import replace

from fxbt.feed.orders import Intent
from fxbt.gateway.book import Book
from fxbt.gateway.config import GatewayConfig, decimal
from fxbt.gateway.order import Order
from fxbt.gateway.planner import closing_part, is_exit
from fxbt.gateway.records import ZERO, Amended, Terms, plain

_LEAST_BAR_AGE_S = 60.0


@dataclass(frozen=True)
class Refusal:
    control: str
    text: str


@dataclass(frozen=True)
class Exposure:
    """What an order is judged against."""

    symbol: str
    intent: Intent
    close: Decimal
    held: Decimal  # in the order's contract
    total: Decimal  # in all of the symbol's contracts
    # What other orders have still to trade, whether they are working or planned.
    others: Sequence[Decimal]


def most_remaining(order: Order) -> Decimal:
    """What an order may still trade. Until it is answered, an amendment counts if it adds."""
    amended = order.pending.terms.quantity if isinstance(order.pending, Amended) else order.filled
    return max(order.remaining, amended - order.filled, key=lambda size: size * order.terms.side)


class Controls:
    def __init__(self, config: GatewayConfig, is_real_money: bool) -> None:
        self._limits = {symbol: config.limits_of(symbol) for symbol in config.symbols}
        self._scales = {
            name: decimal(own.quantity_per_unit) for name, own in config.symbols.items()
        }
        self._is_real_money = is_real_money
        self._messages_s: deque[float] = deque(maxlen=config.limits.messages_per_s)
        self._openings_s: dict[str, deque[float]] = defaultdict(deque)

    def allowed(
        self, purpose: str, terms: Terms, exposure: Exposure, is_resting: bool
    ) -> tuple[Terms | None, Refusal | None]:
        """As much of an order as may be sent, and why if that is less than was asked.

        `is_resting` says that the broker has it already, so that only its size is checked again.
        """
        if not is_resting and (refusal := self._collar(terms, exposure)):
            return None, refusal
        if is_exit(purpose):
            return terms, None
        closing = closing_part(terms.quantity, exposure.held)
        refusal = None
        if closing != terms.quantity:
            refusal = self._size(terms, exposure) or (None if is_resting else self._age(exposure))
            if not refusal:
                return terms, None
        return (
            replace(terms, quantity=self._slice(closing, exposure)) if closing else None
        ), refusal

    def may_send(self, now_s: float) -> bool:
        recent = self._messages_s
        return len(recent) != recent.maxlen or now_s >= recent[0] + 1

    def count_message(self, now_s: float) -> None:
        self._messages_s.append(now_s)

    def is_looping(self, symbol: str, now_s: float) -> bool:
        """Counts an order that adds risk, unless it would be one too many for a minute."""
        recent, most = self._openings_s[symbol], self._limits[symbol].orders_per_minute
        while recent and recent[0] <= now_s - 60:
            recent.popleft()
        if most and len(recent) >= most:
            recent.clear()
            return True
        recent.append(now_s)
        return False

    def profit_today(self, book: Book) -> Decimal:
        """From the real fills and fees, with open positions at the feed's last close."""
        profit = -book.fees_today
        for symbol, decided in book.decisions.items():
            for contract in book.contracts[symbol] if symbol in self._scales else ():
                if (own := book.positions[contract]).close is not None:
                    points = own.quantity * own.close - own.cost_today
                    profit += points * self._point_value(symbol, decided.intent)
        return profit

    def _point_value(self, symbol: str, intent: Intent) -> Decimal:
        return decimal(intent.point_value) / self._scales[symbol]

    def _value(self, price: Decimal, exposure: Exposure) -> Decimal:
        return abs(price * self._point_value(exposure.symbol, exposure.intent))

    def _collar(self, terms: Terms, exposure: Exposure) -> Refusal | None:
        collar = self._limits[exposure.symbol].collar
        if collar is None or terms.limit is None:
            return None
        through = (terms.limit - (terms.stop or exposure.close)) * terms.side
        # A far price on the safe side is how a take-profit looks, but is suspect in an entry.
        is_closing = closing_part(terms.quantity, exposure.held) == terms.quantity
        if (through if is_closing else abs(through)) <= abs(exposure.close) * decimal(collar):
            return None
        reference = plain(terms.stop or exposure.close)
        return Refusal("collar", f"its limit is more than {collar * 100:g}% from {reference}")

    def _size(self, terms: Terms, exposure: Exposure) -> Refusal | None:
        limits, size = self._limits[exposure.symbol], abs(terms.quantity)
        if exposure.symbol in limits.restricted:
            return Refusal("restricted", f"{exposure.symbol} is restricted")
        if limits.max_order_size and size > decimal(limits.max_order_size):
            return Refusal("max_order_size", f"the most is {limits.max_order_size:,g}")
        prices = [price for price in (exposure.close, terms.limit, terms.stop) if price is not None]
        value = size * self._value(max(map(abs, prices)), exposure)
        if limits.max_order_value and value > decimal(limits.max_order_value):
            most = limits.max_order_value
            return Refusal(
                "max_order_value", f"it is worth {value:,.0f}, and the most is {most:,.0f}"
            )
        alongside = sum((other for other in exposure.others if other * terms.side > 0), ZERO)
        worst = (exposure.total + alongside + terms.quantity) * terms.side
        if limits.max_position and worst > decimal(limits.max_position):
            text = f"with the working orders it could make {plain(worst * terms.side)}"
            return Refusal("max_position", f"{text}, and the most is {limits.max_position:,g}")
        return None

    def _age(self, exposure: Exposure) -> Refusal | None:
        most_s, intent = self._limits[exposure.symbol].max_bar_age_s, exposure.intent
        if most_s is None and self._is_real_money:
            most_s = max(2 * intent.bar_ns / 1e9, _LEAST_BAR_AGE_S)
        if most_s is None or time.time() - intent.time / 1e9 <= most_s:
            return None
        return Refusal("max_bar_age_s", f"its bar closed more than {most_s:,g} s ago")

    def _slice(self, closing: Decimal, exposure: Exposure) -> Decimal:
        """The next piece of a closing order that is over the limits for one order."""
        limits, size = self._limits[exposure.symbol], abs(closing)
        if limits.max_order_size:
            size = min(size, decimal(limits.max_order_size))
        if limits.max_order_value and (unit := self._value(exposure.close, exposure)):
            size = min(size, decimal(limits.max_order_value) / unit)
        # The last digit of the quantity is a step that the broker is known to take.
        step = Decimal(1).scaleb(min(int(closing.normalize().as_tuple().exponent), 0))
        return max(size // step * step, step).copy_sign(closing)
