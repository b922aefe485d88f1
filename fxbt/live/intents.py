"""What each instrument's account wants at a broker now. docs/reference/orders-topic.md has it."""

import math
from collections.abc import Sequence

import numpy as np

from fxbt.configs.settings import exact
from fxbt.engine.account import InstrumentContext
from fxbt.feed.orders import Intent, OrderNotice, WorkingOrderInfo
from fxbt.kernels import _cpu
from fxbt.kernels.records import DTYPES, ORDER_KINDS, REASONS, as_bytes, packer
from fxbt.kernels.sim.orders import NO_PRICE
from fxbt.live.account import LiveAccount

_LEG = packer(
    DTYPES["Leg"],
    *("ledger.position_lots", "ledger.mark_ticks", "ledger.mark_ns", "ledger.contract"),
    *("waiting.target_lots", "waiting.kind", "waiting.reason"),
)
_STANDING = packer(DTYPES["Standing"])


class IntentReader:
    """Reads one instrument's Intent from the account's state."""

    def __init__(self, account: LiveAccount, leg: int, context: InstrumentContext) -> None:
        self._account, self._leg, self._context = account, leg, context
        self._instrument = instrument = context.settings.instrument
        self._tick = instrument.tick.as_integer_ratio()
        self._lot = exact(instrument.lot_size).as_integer_ratio()
        own, standing = slice(leg, leg + 1), np.zeros(1, DTYPES["Standing"])
        self._state = as_bytes(account.legs[own]).reshape(-1).data
        self._standing = as_bytes(standing).reshape(-1).data
        self._refresh = _cpu.bound_read_standing(
            *map(as_bytes, (account.terms[own], account.legs[own], standing))
        )

    def read(
        self, model: str, last: OrderNotice | None, working: Sequence[WorkingOrderInfo]
    ) -> Intent | None:
        """None until the instrument has had a bar. `last` is the latest order that it sent."""
        position, close_ticks, close_ns, contract, target, kind, reason = _LEG.unpack(self._state)
        if not close_ns:
            return None
        self._refresh()
        stop, take_profit, stop_distance, profit_distance, slope = _STANDING.unpack(self._standing)
        room = self._room_lots()
        order = last if last and last.time == close_ns and target != position else None
        at_market = [own for own in working if own.limit is None and own.stop is None]
        if at_market:
            asked = target + round(sum(own.quantity for own in at_market) / self._units(1))
            most = max(room, abs(target))
            target = max(-most, min(asked, most))
        parts = self._account.states.portfolio_legs
        rate = float(parts["converted.rate"][self._leg]) if len(parts) else 1.0
        return Intent(
            contract=self._context.info.contracts[contract],
            time=close_ns,
            close=close_ticks * self._tick[0] / self._tick[1],
            position=self._units(position),
            target=self._units(target),
            order_type=ORDER_KINDS[kind if order else 0],
            limit=order.limit if order else None,
            stop_loss=self._price(stop),
            take_profit=self._price(take_profit),
            stop_distance=self._price(stop_distance),
            take_profit_distance=self._price(profit_distance),
            working=list(working),
            max_position=self._units(room),
            model=model,
            reason=REASONS[reason],
            q_gap=order.q_gap if order and not math.isnan(order.q_gap) else None,
            tick_size=self._tick[0] / self._tick[1],
            bar_ns=self._context.info.bar_ns,
            point_value=self._instrument.multiplier * rate * slope,
            slippage_ticks=self._context.settings.costs.slippage_ticks,
        )

    def _room_lots(self) -> int:
        """The most that an event strategy's orders may lead to, as far as is known at a close."""
        settings, handler = self._context.settings, self._account.handler
        room = min(settings.lots(settings.risk.position_limit) or math.inf, settings.max_lots)
        if handler and self._leg in handler.traded:
            room = min(room, handler.table.of(self._leg).size_lots)
        return int(room)

    def _units(self, lots: int) -> float:
        return lots * self._lot[0] / self._lot[1]

    def _price(self, ticks: int) -> float | None:
        return None if ticks == NO_PRICE else ticks * self._tick[0] / self._tick[1]
