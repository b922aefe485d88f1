"""Builds the notices that a broker bridge is sent. docs/reference/orders-topic.md has them."""

import math
from collections.abc import Sequence

from fxbt.configs.settings import exact
from fxbt.data.order_flow import TOUCH
from fxbt.feed.orders import FillNotice, OrderNotice, StatusNotice, WorkingNotice, WorkingOrderInfo
from fxbt.feed.stream import protocol
from fxbt.kernels.records import BAR, CAUSES, FILL, LIQUIDITIES, ORDER_KINDS, REASONS, packer
from fxbt.live.journal.steps import Step
from fxbt.live.marketdata.feed_spec import FeedSpec
from fxbt.live.marketdata.handler_state import ClosedBar

_BAR = packer(BAR, "close_ns", "close_ticks", "contract")
_FILL = packer(FILL, "open_ns", "contract", "lots", "price_halfticks", "fee", "liquidity", "reason")


class NoticeBuilder:
    """Turns steps and fills into numbered notices, in the user's units.

    They all follow from the journal, so a restart gives the same numbers.
    """

    def __init__(self, feed_specs: Sequence[FeedSpec], stream: int) -> None:
        contexts = [own.context for own in feed_specs]
        self.count, self._stream = 0, stream
        self._contracts = [context.info.contracts for context in contexts]
        self._current = [0] * len(contexts)
        self._touches = list(map(_touch_columns, feed_specs))
        self._spreads_ticks = [context.settings.costs.spread_ticks for context in contexts]
        instruments = [context.settings.instrument for context in contexts]
        self._lots = [exact(each.lot_size).as_integer_ratio() for each in instruments]
        self._ticks = [each.tick.as_integer_ratio() for each in instruments]

    def units(self, leg: int, lots: int) -> float:
        over, under = self._lots[leg]
        return lots * over / under

    def _limit_ticks(self, step: Step, close_ticks: int, columns: Sequence[float]) -> int:
        """The worst price that a limit or ioc order accepts, as in fills.h, in whole ticks."""
        side = 1 if step.target_lots > step.position_lots else -1
        passive, aggressive = close_ticks, close_ticks + side * (self._spreads_ticks[step.leg] // 2)
        touch = [columns[at] for at in self._touches[step.leg]]
        if touch and math.isfinite(sum(touch)):
            over, under = self._ticks[step.leg]
            passive, aggressive = [round(price * under / over) for price in touch][::side]
        if ORDER_KINDS[step.kind] == "limit":
            return passive - side * step.offset_ticks
        return aggressive + side * step.offset_ticks

    def order(self, step: Step, bar: ClosedBar) -> OrderNotice:
        close_ns, close_ticks, contract = _BAR.unpack_from(bar.row)
        limit_ticks = self._limit_ticks(step, close_ticks, bar.columns) if step.kind else None
        over, under = self._ticks[step.leg]
        self.count += 1
        return OrderNotice(
            version=protocol.VERSION,
            stream=self._stream,
            seq=self.count,
            time=close_ns,
            symbol=self._contracts[step.leg][contract],
            quantity=self.units(step.leg, step.target_lots - step.position_lots),
            target=self.units(step.leg, step.target_lots),
            order_type=ORDER_KINDS[step.kind],
            offset_ticks=step.offset_ticks if step.kind else 0,
            close=close_ticks * over / under,
            reason=REASONS[step.reason],
            late=step.is_late,
            q_gap=step.q_gap,  # NaN is sent as null
            limit=None if limit_ticks is None else limit_ticks * over / under,
        )

    def fill(self, leg: int, fill: memoryview) -> FillNotice:
        open_ns, contract, lots, price_halfticks, fee, liquidity, reason = _FILL.unpack_from(fill)
        over, under = self._ticks[leg]
        self.count += 1
        return FillNotice(
            version=protocol.VERSION,
            stream=self._stream,
            seq=self.count,
            time=open_ns,
            symbol=self._contracts[leg][contract],
            quantity=self.units(leg, lots),
            price=price_halfticks * over / (2 * under),
            fee=fee,
            liquidity=LIQUIDITIES[liquidity],
            reason=REASONS[reason],
        )

    def working(
        self, leg: int, orders: list[WorkingOrderInfo], close_ns: int, is_late: bool
    ) -> WorkingNotice:
        self.count += 1
        symbol = self._contracts[leg][self._current[leg]]
        return WorkingNotice(
            protocol.VERSION, self._stream, self.count, close_ns, symbol, orders, is_late
        )

    def note_contract(self, leg: int, bar: bytes) -> None:
        """Working orders are for the contract of their instrument's latest bar."""
        self._current[leg] = _BAR.unpack_from(bar)[2]

    def status(self, cause: int) -> StatusNotice:
        self.count += 1
        return StatusNotice(
            protocol.VERSION, self._stream, self.count, CAUSES[cause] if cause else None
        )


def _touch_columns(feed_spec: FeedSpec) -> list[int]:
    """Where a bar with a book has the bid and the ask of its close. Other bars have neither."""
    columns = feed_spec.columns
    has_touch = feed_spec.context.info.bar_spec.has_books and set(TOUCH) <= set(columns)
    return list(map(columns.index, TOUCH)) if has_touch else []
