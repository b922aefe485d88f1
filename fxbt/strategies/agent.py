"""A trained model as a strategy."""

from fxbt.configs.settings import Settings
from fxbt.data.features import WARM_UP_BARS, FeatureStream
from fxbt.data.market import Chunk
from fxbt.export.runtimes import Runtime
from fxbt.kernels.actions import ActionSpace, ActionTable, select_actions
from fxbt.kernels.device import Device


class Agent:
    def __init__(
        self, space: ActionSpace, runtime: Runtime, device: Device, settings: Settings
    ) -> None:
        self._space, self._runtime, self._device = space, runtime, device
        self._min_q_gap = settings.policy.min_q_gap
        self._features = FeatureStream(settings.instrument.session, settings.features.columns)

    def decide(self, chunk: Chunk) -> ActionTable:
        warming_bars = max(0, WARM_UP_BARS - self._features.bars_seen)
        features, _ = self._features.advance(chunk)
        q = self._runtime(features)
        return select_actions(self._device, self._space, q, self._min_q_gap, warming_bars)
