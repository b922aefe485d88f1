"""The orders that should be at the broker for one instrument, given what it holds.

It works from the present state and never from a backlog. A partial fill, a rejection, a missed
limit and an outage therefore all end alike, with an order for what is still missing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Decimal

from msgspec.structs import replace

from fxbt.feed.orders import Intent, WorkingOrderInfo
from fxbt.gateway.book import TARGET, Hold
from fxbt.gateway.config import decimal
from fxbt.gateway.records import ZERO, Terms

ENTRY, STOP_LOSS, TAKE_PROFIT = "entry", "stop_loss", "take_profit"
Plan = dict[str, Terms]  # by purpose, each with the quantity that is still to trade


def is_exit(purpose: str) -> bool:
    return purpose.startswith((STOP_LOSS, TAKE_PROFIT))


def sibling_of(purpose: str) -> str:
    """The other leg of a bracket."""
    role, space, number = purpose.partition(" ")
    return (TAKE_PROFIT if role == STOP_LOSS else STOP_LOSS) + space + number


def closing_part(quantity: Decimal, held: Decimal) -> Decimal:
    """As much of a quantity as brings the position nearer to flat."""
    return min(abs(quantity), abs(held)).copy_sign(quantity) if quantity * held < 0 else ZERO


def _price(given: float | None) -> Decimal | None:
    return None if given is None else decimal(given)


@dataclass(frozen=True)
class Planner:
    intent: Intent
    scale: Decimal  # the broker's quantity for one of our units
    held: Decimal
    close: Decimal  # of this contract, which in a roll is not the intent's
    market_as_limit_ticks: int | None
    entry_price: Decimal | None = None
    hold: Hold | None = None

    def at_market(self, quantity: Decimal) -> Terms:
        if self.market_as_limit_ticks is None:
            return Terms(quantity, "day")
        reach = self.market_as_limit_ticks * decimal(self.intent.tick_size)
        return Terms(quantity, "ioc", self.close + reach.copy_sign(quantity))

    def flatten(self) -> Plan:
        return {TARGET: self.at_market(-self.held)} if self.held else {}

    def toward_target(self, has_had_its_turn: bool) -> Plan:
        """`has_had_its_turn` says that this bar's order was sent and has ended."""
        intent, target = self.intent, self._scaled(self.intent.target)
        # A fill that the simulator has yet to see may be built on, but not undone.
        if self.hold and (target - self.held) * sum(self.hold.filled.values()) <= 0:
            return {}
        if intent.limit is None:
            return {TARGET: self.at_market(target - self.held)} if target != self.held else {}
        # Only the step that the simulator has yet to take may wait for its price.
        low, high = sorted((self._scaled(intent.position), target))
        if behind := min(max(self.held, low), high) - self.held:
            return {TARGET: self.at_market(behind)}
        is_ioc = intent.order_type == "ioc"
        if target == self.held or (is_ioc and has_had_its_turn):
            return {}
        return {TARGET: Terms(target - self.held, "ioc" if is_ioc else "day", _price(intent.limit))}

    def entries(self) -> Plan:
        """An event strategy's resting entries, cut as the simulator would to the most it holds."""
        plan, most = {}, self._scaled(self.intent.max_position)
        room = {1: most - self.held, -1: most + self.held}
        entries = self._working(ENTRY)
        decided = {own.group: own.id for own in entries if own.group and self._filled(own)}
        for own in entries:
            is_at_market = own.limit is None and own.stop is None  # so it is part of the target
            if is_at_market or (own.group and decided.get(own.group, own.id) != own.id):
                continue
            side = 1 if own.quantity > 0 else -1
            size = min((self._scaled(own.quantity) - self._filled(own)) * side, room[side])
            if size > 0:
                room[side] -= size
                plan[f"{ENTRY} {own.id}"] = Terms(
                    size * side,
                    "gtc" if own.good == "cancel" else "day",
                    _price(own.limit),
                    _price(own.stop),
                )
        return plan

    def exits(self, role: str, covered: Decimal) -> Plan:
        """The stops or take-profits for `covered` of the position. They never add up to more."""
        side, plan, rest = 1 if self.held > 0 else -1, {}, abs(covered)
        nearest = -side if role == STOP_LOSS else side
        for purpose, price, size in sorted(self._exits(role, side), key=lambda x: x[1] * nearest):
            if (size := min(size, rest)) > 0 and purpose not in plan:
                rest -= size
                terms = Terms(-size * side, "gtc", stop=price)
                plan[purpose] = (
                    terms if role == STOP_LOSS else replace(terms, limit=price, stop=None)
                )
        return plan

    def _exits(self, role: str, side: int) -> Iterator[tuple[str, Decimal, Decimal]]:
        intent, is_stop = self.intent, role == STOP_LOSS
        away = -side if is_stop else side
        level = _price(intent.stop_loss if is_stop else intent.take_profit)
        if level is None or intent.position * side <= 0:
            level = self._from_entry(
                intent.stop_distance if is_stop else intent.take_profit_distance, away
            )
        if level is not None:
            yield role, level, abs(self.held)
        legs = [own for own in self._working(role) if own.quantity * side < 0]
        sizes = {own.id: abs(self._scaled(own.quantity)) - self._left(own) for own in legs}
        prices = {own.id: _price(own.stop if is_stop else own.limit) for own in legs}
        # A bracket is needed from the entry's fill, which is a bar before the simulator has one.
        ahead = abs(self.held) - max(self._scaled(intent.position) * side, ZERO)
        for own in self._working(ENTRY):
            if own.quantity * side > 0:
                is_at_market = own.limit is None and own.stop is None
                size = abs(self._scaled(own.quantity) if is_at_market else self._filled(own))
                size = max(min(size - self._left(own), ahead), ZERO)
                levels = [_price(own.stop_loss if is_stop else own.take_profit)]
                levels += [self._from_entry(own.trail, away)] if is_stop else []
                if size and (known := [price for price in levels if price is not None]):
                    sizes[own.id] = sizes.get(own.id, ZERO) + size
                    prices.setdefault(own.id, max(known) if side > 0 else min(known))
        for number, price in prices.items():
            if price is not None:
                yield f"{role} {number}", price, sizes[number]

    def _from_entry(self, distance: float | None, away: int) -> Decimal | None:
        if distance is None or self.entry_price is None:
            return None
        tick = decimal(self.intent.tick_size)
        entry = (self.entry_price / tick).to_integral_value(ROUND_HALF_EVEN) * tick
        return entry + away * decimal(distance)

    def _working(self, role: str) -> list[WorkingOrderInfo]:
        return [own for own in self.intent.working if own.role == role]

    def _filled(self, own: WorkingOrderInfo, role: str = ENTRY) -> Decimal:
        return self.hold.filled.get(f"{role} {own.id}", ZERO) if self.hold else ZERO

    def _left(self, own: WorkingOrderInfo) -> Decimal:
        """How much has left through this order's bracket, unknown to the simulator."""
        return abs(self._filled(own, STOP_LOSS) + self._filled(own, TAKE_PROFIT))

    def _scaled(self, units: float) -> Decimal:
        return decimal(units) * self.scale
