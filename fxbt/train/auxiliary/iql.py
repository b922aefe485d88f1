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
    """A state-value head, fitted to the target network's Q of the actions that were taken."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.head = small_network(self.shape.width + self.shape.levels, self.shape.head_width, 1)

    def value(self, encoded: Tensor, held: Tensor) -> Tensor:
        return self.head(torch.cat([encoded, self.levels(held)], -1))[:, 0]

    def loss(self, given: AuxiliaryInputs, target_copy: Any) -> Tensor:
        transitions, levels = given.transitions, self.shape.levels
        samples = given.samples[transitions.slots]
        with torch.no_grad():
            noise_free = given.target.sampled(given.inputs.new_zeros(given.target.noise_size))
            q = (
                noise_free.q(samples, levels, transitions.held)[:, 0]
                * transitions.taken[:, :levels]
            ).sum(-1)
        value = self.value(given.online.encode(samples), transitions.held)
        return self._train.iql_weight * expectile_loss(q - value)
