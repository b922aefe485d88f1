"""The value loss of implicit Q-learning (Kostrikov et al. 2022), as a second task for the trunk.

The value is an upper expectile of Q over the actions in the buffer, so it rates no untried action.
"""

from typing import Any

import torch
from torch import Tensor

from fxbt.configs.settings import Settings
from fxbt.train.auxiliary.base import AuxiliaryInputs, AuxiliaryLoss, small_network

EXPECTILE = 0.7


def expectile_loss(errors: Tensor) -> Tensor:
    return torch.where(errors > 0, EXPECTILE, 1 - EXPECTILE) * errors.square()


class ImplicitValue(AuxiliaryLoss):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.head = small_network(self.shape.width + self.shape.levels, self.shape.head_width, 1)

    def value(self, encoded: Tensor, held: Tensor) -> Tensor:
        return self.head(torch.cat([encoded, self.levels(held)], -1))[:, 0]

    def loss(self, scene: AuxiliaryInputs, twin: Any) -> Tensor:
        seen, levels = scene.replayed, self.shape.levels
        samples = scene.samples[seen.slots]
        with torch.no_grad():
            quiet = scene.target.drawn(scene.inputs.new_zeros(scene.target.noise_size))
            q = (quiet.q(samples, levels, seen.held)[:, 0] * seen.taken[:, :levels]).sum(-1)
        value = self.value(scene.online.encode(samples), seen.held)
        return self._train.iql_weight * expectile_loss(q - value)
