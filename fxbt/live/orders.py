"""What a broker bridge is told, as JSON. docs/paper.md is the specification."""

from collections.abc import Sequence
from typing import Any

from fxbt.configs.settings import exact
from fxbt.engine.account import InstrumentContext
from fxbt.feed.orders import FillNotice, OrderNotice, StatusNotice
from fxbt.feed.stream import protocol
from fxbt.kernels.records import CAUSES, LIQUIDITIES, ORDER_KINDS, REASONS
from fxbt.live.account import Step
from fxbt.live.marketdata.bar_decoder import BAR_FORM


class NoticeBuilder:
    """Numbers each notice. The journal decides them all, so a restart gives the same numbers."""

    def __init__(self, contexts: Sequence[InstrumentContext], stream: int) -> None:
        self.count, self._stream = 0, stream
        self._contracts = [context.info.contracts for context in contexts]
        instruments = [context.settings.instrument for context in contexts]
        self._lots = [exact(each.lot_size).as_integer_ratio() for each in instruments]
        self._ticks = [each.tick.as_integer_ratio() for each in instruments]

    def units(self, leg: int, lots: int) -> float:
        over, under = self._lots[leg]
        return lots * over / under

    def order(self, step: Step, row: bytes) -> OrderNotice:
        leg, is_late, _, _, _, _, q_gap, position, _, _, target, offset, kind, reason = step
        bar, (over, under) = BAR_FORM.unpack_from(row), self._ticks[leg]
        lot_over, lot_under = self._lots[leg]
        self.count += 1
        return OrderNotice(
            protocol.VERSION,
            self._stream,
            self.count,
            bar[1],
            self._contracts[leg][bar[9]],
            (target - position) * lot_over / lot_under,
            target * lot_over / lot_under,
            ORDER_KINDS[kind],
            offset if kind else 0,
            bar[5] * over / under,
            REASONS[reason],
            is_late,
            q_gap,  # NaN is sent as null
        )

    def fill(self, leg: int, fields: Sequence[Any]) -> FillNotice:
        open_ns, contract, lots, halfticks, fee, liquidity, reason, _, _, _ = fields
        over, under = self._ticks[leg]
        self.count += 1
        return FillNotice(
            protocol.VERSION,
            self._stream,
            self.count,
            open_ns,
            self._contracts[leg][contract],
            self.units(leg, lots),
            halfticks * over / (2 * under),
            fee,
            LIQUIDITIES[liquidity],
            REASONS[reason],
        )

    def status(self, cause: int) -> StatusNotice:
        self.count += 1
        return StatusNotice(
            protocol.VERSION, self._stream, self.count, CAUSES[cause] if cause else None
        )
