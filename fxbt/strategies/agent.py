"""A trained model as a strategy."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future

import numpy as np

from fxbt.core.arrays import Buffer, Singles
from fxbt.data.features.base import FeatureStream
from fxbt.data.features.pipeline import feature_stream
from fxbt.data.market import BarSeries
from fxbt.export.runtimes import DeviceRuntime
from fxbt.export.streaming import StatefulRuntime
from fxbt.export.verify import AuditedRuntime, Runtime
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.records import Records
from fxbt.kernels.sim.actions import ActionTable, select_actions
from fxbt.kernels.sim.decisions import Decisions
from fxbt.model.artifact import Model
from fxbt.strategies.base import LiveStrategy, action_table_source


class Agent(LiveStrategy):
    """Computes features, runs the network, and picks an action for each position it may hold."""

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        device: Device,
        min_q_gap: float,
        features: FeatureStream | None = None,
    ) -> None:
        """`features` are those of what it trades, if that is not the model's own instrument."""
        self.space, self._runtime, self._device = model.space, runtime, device
        self._uploaded_space = device.upload(model.space.record())
        self._min_q_gap, settings = min_q_gap, model.settings
        self.features = features or feature_stream(
            settings.instrument, settings.features, settings.costs
        )
        self._foreseen = deque[Future[tuple[Singles, int]]]()
        self._watcher: Callable[[Singles], None] | None = None

    def save_state(self) -> list[bytes]:
        return [array.tobytes() for array in self._state_arrays()]

    def restore_state(self, saved: Sequence[bytes]) -> None:
        # In place, because kernels are bound to these arrays.
        for array, content in zip(self._state_arrays(), saved, strict=True):
            array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)

    def _state_arrays(self) -> list[Records]:
        if isinstance(self._runtime, StatefulRuntime):
            return [*self.features.state, self._runtime.state]
        return self.features.state

    def one_bar_source(self) -> tuple[Records, Records]:
        return action_table_source(self.space)

    def decide(self, chunk: BarSeries) -> ActionTable:
        foreseen = self._foreseen
        features, warming_bars = foreseen.popleft().result() if foreseen else self._advance(chunk)
        if self._watcher:
            self._watcher(features)
        return self.table(features, warming_bars)

    def foresee(self, chunk: BarSeries, helper: Executor) -> None:
        self._foreseen.append(helper.submit(self._advance, chunk))

    def show_features(self, watcher: Callable[[Singles], None]) -> bool:
        self._watcher = watcher
        return True

    def _advance(self, chunk: BarSeries) -> tuple[Singles, int]:
        """The chunk's features, and how many of its bars are warm-up."""
        warming_bars = max(0, self.features.warm_up_bars - self.features.bars_seen)
        return self.features.advance(chunk)[0], warming_bars

    def observe(self, chunk: BarSeries) -> Decisions:
        features, _ = self.features.advance(chunk)
        if isinstance(self._runtime, StatefulRuntime):
            self._runtime(features)
        return np.zeros(len(chunk))

    def table(self, features: Singles, warming_bars: int) -> ActionTable:
        """The actions for these features. The first `warming_bars` rows are warm-up."""
        return self._selected(self._runtime(features), warming_bars)

    def repeatable(self, features: Singles) -> tuple[list[Callable[[], None]], ActionTable] | None:
        """Prepares the fast path of live trading, or returns None if the runtime has none.

        It returns calls and a table on the host. Each time that the calls are made, they fill the
        table from what `features` then holds, without Python's checks and allocations.
        """
        audit = self._runtime if isinstance(self._runtime, AuditedRuntime) else None
        runtime, device = audit.runtime if audit else self._runtime, self._device
        if not isinstance(runtime, DeviceRuntime):
            return None
        if isinstance(device, Cpu):
            if audit:
                return None
            tables: list[ActionTable] = []
            return device.repeatable(lambda: tables.append(self.table(features, 0))), tables[0]

        def work(rows: Buffer) -> list[Buffer]:
            table = self._selected(q := runtime.forward(rows), 0)
            return [table.actions, table.q_gaps, *([q] if audit else [])]

        graph = device.graphed(work, features)  # type: ignore[attr-defined]
        calls: list[Callable[[], None]] = [graph]
        if audit:
            calls.append(lambda: audit.record_sample(features, graph.results[2]))
        return calls, ActionTable(self.space, *graph.results[:2])

    def _selected(self, q: Buffer, warming_bars: int) -> ActionTable:
        return select_actions(
            self._device, self.space, q, self._min_q_gap, warming_bars, self._uploaded_space
        )
