"""A user's vectorised strategy that sees all of its instruments at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fxbt.configs.settings import Instrument
from fxbt.core.arrays import Floats, Ints
from fxbt.core.errors import StrategyError
from fxbt.data.market import BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import Strategy
from fxbt.kernels.device import Device
from fxbt.kernels.records import BAR
from fxbt.strategies.base import LiveStrategy, Recorded
from fxbt.strategies.look_ahead import check_look_ahead
from fxbt.strategies.spec import UserSpec, Values
from fxbt.strategies.user import RollingStrategy, answer_of, bars_frame, checked_answer
from fxbt.strategies.user_code import users_code

if TYPE_CHECKING:
    import pandas as pd


def universe_frame(markets: Mapping[str, tuple[BarSeries, Instrument]]) -> "pd.DataFrame":
    """A row for each close, and a column for each field and symbol. A missing bar is NaN."""
    import pandas as pd

    frames = {symbol: bars_frame(*market) for symbol, market in markets.items()}
    joined = pd.concat(frames, axis=1, names=["symbol", "field"], sort=True).swaplevel(axis=1)
    fields = joined.columns.unique("field")
    columns = pd.MultiIndex.from_product([fields, list(markets)], names=["field", "symbol"])
    return joined.reindex(columns=columns).copy()


class UniverseSpec(UserSpec):
    """A class with `decide_all(bars)`, or a function whose first parameter is `universe`."""

    method, sees_universe = "decide_all", True

    def __init__(self, given: Any, values: Values, text: str = "") -> None:
        super().__init__(given, values, text)
        self.markets: dict[str, tuple[BarSeries, Instrument]] = {}
        self._decided: tuple[str, Ints, Floats] | None = None  # for the latest parameters
        self._latest: tuple[int, Floats] | None = None  # live: a close, and the exposures then

    def see(self, context: InstrumentContext, whole: BarSeries) -> None:
        self.markets[context.symbol] = whole, context.settings.instrument

    def build(
        self,
        context: InstrumentContext,
        device: Device,
        series: BarSeries | None,
        values: Values,
        history_bars: int = 0,
    ) -> Strategy:
        if not self._decided or self._decided[0] != repr(values):
            frame = universe_frame(self.markets)
            close_ns = frame.index.as_unit("ns").asi8

            def run(bars: int) -> Floats:
                return self._exposures(values, frame.iloc[:bars].copy())

            whole = run(len(frame))
            check_look_ahead(run, whole, close_ns, self.name, 0, list(self.markets))
            self._decided = repr(values), close_ns, whole
        _, close_ns, whole = self._decided
        bars, _ = self.markets[context.symbol]
        own_ns = bars.bars["close_ns"]
        own = whole[close_ns.searchsorted(own_ns), list(self.markets).index(context.symbol)]
        own[:history_bars][np.abs(own[:history_bars]) > 1] = 0
        return Recorded(own_ns, checked_answer(own, bars, f"{self.name} for {context.symbol}"))

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        no_bars = BarSeries(np.zeros(0, BAR), {})
        self.markets.setdefault(context.symbol, (no_bars, context.settings.instrument))
        return _RollingUniverse(self, context)

    def exposure_at(self, symbol: str, close_ns: int, window: int) -> float:
        """Asks with each instrument's last `window` bars up to a close, once for all of them."""
        if not self._latest or self._latest[0] != close_ns:
            cut = {
                name: (bars[: bars.bars["close_ns"].searchsorted(close_ns, "right")][-window:], own)
                for name, (bars, own) in self.markets.items()
            }
            self._latest = close_ns, self._exposures({}, universe_frame(cut))[-1]
        return float(self._latest[1][list(self.markets).index(symbol)])

    def _exposures(self, values: Values, frame: "pd.DataFrame") -> Floats:
        """The answer as [closes, symbols]. What it leaves out, or gives as NaN, is flat."""
        import pandas as pd

        index, symbols = frame.index, list(self.markets)
        with users_code(self.name, self._given):
            answer = answer_of(self._given, self.method, {**self._values, **values}, frame)
            if is_frame := isinstance(answer, pd.DataFrame) and answer.index.equals(index):
                found = answer.reindex(columns=symbols).to_numpy(np.float64, na_value=np.nan)
        if not is_frame:
            raise StrategyError(f"{self.name} must return a DataFrame with the index of its bars")
        if unknown := [name for name in answer.columns if name not in self.markets]:
            raise StrategyError(
                f"{self.name} gave exposures for {unknown[0]!r}, which it does not trade"
            )
        return np.where(np.isnan(found), 0.0, found)


class _RollingUniverse(RollingStrategy):
    """One instrument's part of a universe's strategy in live trading."""

    needs_preview = True

    def __init__(self, spec: UniverseSpec, context: InstrumentContext) -> None:
        super().__init__(None, spec.name, {}, context.settings)
        self._spec, self._context = spec, context

    def preview(self, bar: BarSeries) -> None:
        self._spec.see(self._context, BarSeries.joined([self._seen, bar] if self._seen else [bar]))

    def restore_state(self, saved: Sequence[bytes]) -> None:
        super().restore_state(saved)
        if self._seen:
            self._spec.see(self._context, self._seen)

    def _answer(self, seen: BarSeries) -> Floats:
        close_ns = int(seen.bars["close_ns"][-1])
        return np.array([self._spec.exposure_at(self._context.symbol, close_ns, self._window)])
