"""A trained model as a strategy."""

from fxbt.data.features import WARM_UP_BARS, FeatureStream
from fxbt.data.market import Chunk
from fxbt.export.runtimes import Runtime
from fxbt.kernels.actions import ActionTable, select_actions
from fxbt.kernels.device import Device
from fxbt.model.bundle import Model


class Agent:
    def __init__(self, model: Model, runtime: Runtime, device: Device, min_q_gap: float) -> None:
        self._space, self._runtime, self._device = model.space, runtime, device
        self._min_q_gap, settings = min_q_gap, model.settings
        self._features = FeatureStream(settings.instrument, settings.features)

    def decide(self, chunk: Chunk) -> ActionTable:
        warming_bars = max(0, WARM_UP_BARS - self._features.bars_seen)
        features, _ = self._features.advance(chunk)
        q = self._runtime(features)
        return select_actions(self._device, self._space, q, self._min_q_gap, warming_bars)
