"""A value head for each regime: trending, ranging and volatile."""

import torch
from torch import Tensor

from fxbt.configs.settings import Settings
from fxbt.data.features.pipeline import feature_names
from fxbt.model.architectures.base import QFunction
from fxbt.model.architectures.heads import ManyHeads

TRENDING_ADX, VOLATILE_CUSUM = 0.25, 4.0


class RegimeNet(ManyHeads):
    """Rainbow with three heads. Fixed thresholds on a bar's features choose which one it uses."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, 3)
        self._places = {name: place for place, name in enumerate(feature_names(settings.features))}

    def regimes(self, inputs: Tensor) -> Tensor:
        """Returns each sample's regime, one-hot, as [3, samples]."""

        def reaches(name: str, level: float) -> Tensor:
            place = self._places[name]
            mean, scale = self.input_mean[place], self.input_scale[place]
            # Normalised as the input was, so that every runtime rounds alike.
            return (inputs[:, place] >= (level - mean) * scale) & ((scale > 0) | (mean >= level))

        volatile = reaches("cusum_up", VOLATILE_CUSUM) | reaches("cusum_down", VOLATILE_CUSUM)
        trending = reaches("adx", TRENDING_ADX)
        return torch.stack([trending & ~volatile, ~trending & ~volatile, volatile]).float()

    def sampled(self, noise: Tensor) -> QFunction:
        heads = self.every_head(noise)

        def logits(inputs: Tensor, actions: int | None, held: Tensor | None) -> Tensor:
            by_head = heads(inputs, actions, held)
            return (by_head * self.regimes(inputs)[..., None, None, None]).sum(0)

        return QFunction(logits, self.support)
