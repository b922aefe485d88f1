"""Buy and hold, and the rest of a backtest's history that no strategy changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fxbt.configs.layers import section_layer
from fxbt.configs.settings import RiskSettings
from fxbt.core.arrays import Floats, Ints
from fxbt.data.market import BarSeries
from fxbt.data.step_series import StepSeries
from fxbt.engine.account import InstrumentContext, account_records
from fxbt.engine.alignment import close_times
from fxbt.engine.column_buffer import ColumnBuffer
from fxbt.engine.warm_up import warmed_states
from fxbt.kernels.device import Cpu
from fxbt.kernels.sim.backtest import Backtester, BarBatch

_KEPT_COLUMNS = ("open_ns", "close_ns", "high_ticks", "low_ticks", "close_ticks")
_PORTFOLIO_SIZING = (
    *("portfolio_volatility", "group", "weight", "correlation_days", "buffer"),
    *("volatility_bars", "resize_band", "bars_per_year"),
)


@dataclass(frozen=True)
class PriceRanges:
    """One leg's prices in each bar's own contract, and their roll adjustment by time of open."""

    high_ticks: Ints
    low_ticks: Ints
    close_ticks: Ints
    adjust_ticks: StepSeries


class BuyAndHoldBaseline:
    """The buy-and-hold equity, with each bar's times and prices.

    A backtest updates it on a thread of its own.
    """

    def __init__(
        self,
        contexts: Sequence[InstrumentContext],
        expected_bars: int,
        earlier: Sequence[BarSeries] = (),
    ) -> None:
        # The baseline pays the same costs and rolls, because it goes through the same step.
        contexts = list(map(_unrestricted, contexts))
        is_sized = contexts[0].settings.risk.portfolio_volatility
        warmed = warmed_states(contexts, earlier if is_sized else (), [_held] * len(contexts))
        self._account = Backtester(Cpu(), *account_records(contexts), states=warmed)
        self.closes = ColumnBuffer(expected_bars)
        self.legs = [ColumnBuffer(expected_bars) for _ in contexts]
        self.has_volume, self.rolls = [False] * len(contexts), [0] * len(contexts)
        self._contracts = [np.zeros(0, np.int64)] * len(contexts)
        self._adjustments = [StepSeries() for _ in contexts]

    def add(self, batch: BarBatch, chunks: Sequence[BarSeries]) -> None:
        held = self._account.advance(batch, list(map(_held, chunks)))
        columns = {"equity": held.marks["equity"][batch.closing]}
        if len(chunks) > 1:
            columns["open_ns"], columns["close_ns"] = close_times(batch)
        self.closes.extend(columns)
        for leg, bars in enumerate(chunk.bars for chunk in chunks):
            self.legs[leg].extend({name: bars[name] for name in _KEPT_COLUMNS})
            self.has_volume[leg] = self.has_volume[leg] or bool(bars["volume"].any())
            contracts = self._contracts[leg] = np.r_[self._contracts[leg][-1:], bars["contract"]]
            rolls = np.flatnonzero(contracts[1:] != contracts[:-1]) + len(bars) + 1 - len(contracts)
            self.rolls[leg] += len(rolls)
            firsts = bars[np.r_[0, rolls]] if len(bars) else bars
            self._adjustments[leg].extend(StepSeries(firsts["open_ns"], firsts["adjust_ticks"]))

    def close_times(self) -> tuple[Ints, Ints]:
        if len(self.legs) == 1:
            return self.legs[0]["open_ns"], self.legs[0]["close_ns"]
        return np.maximum.accumulate(self.closes["open_ns"]), self.closes["close_ns"]

    def ranges(self, leg: int) -> PriceRanges:
        own = self.legs[leg]
        return PriceRanges(
            own["high_ticks"], own["low_ticks"], own["close_ticks"], self._adjustments[leg]
        )


def _held(chunk: BarSeries) -> Floats:
    return np.ones(len(chunk))


def _unrestricted(context: InstrumentContext) -> InstrumentContext:
    """The same instrument with no margin, and no risk rule but portfolio sizing."""
    risk = context.settings.risk
    kept = ("calendar", *(_PORTFOLIO_SIZING if risk.portfolio_volatility else ()))
    no_rules = RiskSettings(**{name: getattr(risk, name) for name in kept})
    no_margin = {"account.margin_per_unit": 0, "account.margin_rate": 0}
    return context.with_settings(section_layer(risk=no_rules) | no_margin)
