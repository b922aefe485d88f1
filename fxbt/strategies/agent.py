"""A trained model as a strategy."""

from fxbt.data.features import WARM_UP_BARS, FeatureStream
from fxbt.data.market import Chunk
from fxbt.export.runtimes import Runtime
from fxbt.kernels.actions import ActionTable, select_actions
from fxbt.kernels.device import Device
from fxbt.kernels.forward import Singles
from fxbt.model.bundle import Model


class Agent:
    def __init__(self, model: Model, runtime: Runtime, device: Device, min_q_gap: float) -> None:
        self._space, self.runtime, self.device = model.space, runtime, device
        self._min_q_gap, settings = min_q_gap, model.settings
        self.features = FeatureStream(settings.instrument, settings.features)

    def decide(self, chunk: Chunk) -> ActionTable:
        warming_bars = max(0, WARM_UP_BARS - self.features.bars_seen)
        return self.table(self.features.advance(chunk)[0], warming_bars)

    def table(self, features: Singles, warming_bars: int) -> ActionTable:
        q = self.runtime(features)
        return select_actions(self.device, self._space, q, self._min_q_gap, warming_bars)
