"""A weighted mean of strategies of any kind."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from fxbt.configs.layers import Layer
from fxbt.core.arrays import Floats, Ints
from fxbt.core.errors import InputError, StrategyError
from fxbt.data.market import BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import Strategy
from fxbt.engine.grid import Grid
from fxbt.engine.summary_types import RuntimeCheck
from fxbt.kernels import _cpu
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.records import as_bytes, record
from fxbt.kernels.sim.decisions import pack
from fxbt.strategies.base import LiveStrategy
from fxbt.strategies.spec import StrategyIdentity, StrategySpec, Values


class Follower:
    """Gives the exposures that any strategy would hold alone, if each order filled at once."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self.state = as_bytes(record("Leg"))

    def exposures(self, chunk: BarSeries) -> Floats:
        decided = self.strategy.decide(chunk)
        if isinstance(decided, np.ndarray):
            return decided
        source, arrays = pack(Cpu(), [decided], [len(chunk)])
        followed = np.full(len(chunk), np.nan)
        _cpu.follow_decisions(as_bytes(source), *arrays, len(chunk), self.state, followed)
        if self.state.view(record("Leg").dtype)["ledger.fault"].any():
            raise StrategyError("a model gave no valid action")
        return followed


class Blend(LiveStrategy):
    """Holds the weighted mean of its parts' exposures."""

    def __init__(self, parts: Sequence[Strategy], weights: Sequence[float]) -> None:
        self._followers, self._weights = list(map(Follower, parts)), weights
        self._live = [part for part in parts if isinstance(part, LiveStrategy)]
        self.needs_preview = any(part.needs_preview for part in self._live)

    def preview(self, bar: BarSeries) -> None:
        for part in self._live:
            part.preview(bar)

    def decide(self, chunk: BarSeries) -> Floats:
        total = np.zeros(len(chunk))
        for follower, weight in zip(self._followers, self._weights, strict=True):
            total += weight * follower.exposures(chunk)
        return np.clip(total / sum(self._weights), -1, 1)

    def save_state(self) -> list[bytes]:
        followed = [follower.state.tobytes() for follower in self._followers]
        return followed + [msgspec.msgpack.encode(part.save_state()) for part in self._live]

    def restore_state(self, saved: Sequence[bytes]) -> None:
        for follower, own in zip(self._followers, saved, strict=False):
            follower.state[0] = np.frombuffer(own, np.uint8)
        for part, own in zip(self._live, saved[len(self._followers) :], strict=True):
            part.restore_state(msgspec.msgpack.decode(own, type=list[bytes]))

    def warm_up_until(self, close_ns: int) -> None:
        for part in self._live:
            part.warm_up_until(close_ns)

    def session_warnings(self, symbol: str) -> list[str]:
        return [warning for part in self._live for warning in part.session_warnings(symbol)]


class BlendSpec(StrategySpec):
    """Several strategies for one instrument. `weight1`, `weight2` and so on are parameters too."""

    def __init__(self, parts: Sequence[StrategySpec]) -> None:
        self._parts = parts
        self.sees_universe = any(part.sees_universe for part in parts)
        for part in (part for part in parts if part.sends_orders):
            raise InputError(f"{part.name} sends its own orders, so it cannot be part of a blend")
        self._weights = {f"weight{number}": part.weight for number, part in enumerate(parts, 1)}
        self._checked_weights({})
        self.name = " + ".join(part.name for part in parts)
        self.parameters = [
            *dict.fromkeys(n for part in parts for n in part.parameters),
            *self._weights,
        ]
        self.columns = self.columns_for({})
        self.readers = [features for part in parts for features in part.readers]
        self.needs_history = any(part.needs_history for part in parts)
        others = dict.fromkeys(p.runtime for p in parts if p.runtime != "native")
        self.runtime, self.cpu_bar_s = (
            ", ".join(others) or "native",
            sum(p.cpu_bar_s for p in parts),
        )

    def columns_for(self, grid: Mapping[str, Sequence[Any]]) -> Sequence[str] | None:
        needed = [part.columns_for(grid) for part in self._parts]
        return (
            None if None in needed else list(dict.fromkeys(n for own in needed for n in own or ()))
        )

    def see(self, context: InstrumentContext, whole: BarSeries) -> None:
        for part in self._parts:
            part.see(context, whole)

    def leak_warnings(self, context: InstrumentContext) -> list[str]:
        return [warning for part in self._parts for warning in part.leak_warnings(context)]

    def idle_bars(self, context: InstrumentContext, grid: Grid) -> int:
        return max(part.idle_bars(context, grid) or 0 for part in self._parts)

    def with_settings(self, layer: Layer) -> Layer:
        """The first model among the parts brings its settings."""
        return next((part.with_settings(layer) for part in self._parts if part.space), layer)

    def build(
        self,
        context: InstrumentContext,
        device: Device,
        series: BarSeries | None,
        values: Values,
        history_bars: int = 0,
    ) -> Strategy:
        parts = [
            part.build(context, device, series, part.own(values), history_bars)
            for part in self._parts
        ]
        return Blend(parts, self._checked_weights(values))

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        parts = [part.build_live(context, device) for part in self._parts]
        return Blend(parts, self._checked_weights({}))

    def identity(self) -> StrategyIdentity:
        found = [part.identity() for part in self._parts]
        content = " + ".join(
            f"{w} {own.content}" for w, own in zip(self._weights.values(), found, strict=True)
        )
        models = [path for own in found if not own.strategy for path in own.models]
        texts = [own.strategy for own in found if own.strategy or not own.models]
        return StrategyIdentity(
            models if all(texts) else [], "", content, texts if all(texts) else []
        )

    def caveats(
        self, context: InstrumentContext, open_ns: Ints, close_ns: Ints, earlier_bars: int = 0
    ) -> list[str]:
        found = (part.caveats(context, open_ns, close_ns, earlier_bars) for part in self._parts)
        return [caveat for own in found for caveat in own]

    def runtime_checks(self) -> list[RuntimeCheck]:
        return [check for part in self._parts for check in part.runtime_checks()]

    def _checked_weights(self, values: Values) -> list[float]:
        weights = [values.get(key, weight) for key, weight in self._weights.items()]
        if not (all(type(w) in (int, float) and 0 <= w <= 1e6 for w in weights) and any(weights)):
            raise InputError(f"a blend's weights are from 0 to 1,000,000, and not all 0: {weights}")
        return weights
