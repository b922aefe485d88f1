"""Curiosity (Pathak et al. 2017): a reward for what a forward model fails to predict."""

from typing import Any

import torch
from torch import Tensor

from fxbt.configs.settings import Settings
from fxbt.train.auxiliary.base import AuxiliaryInputs, AuxiliaryLoss, small_network
from fxbt.train.targets import Transitions


class Curiosity(AuxiliaryLoss):
    """A forward model of the next state, whose error is both its loss and a reward bonus."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        state = self.shape.features + self.shape.levels
        self.model = small_network(state + self.shape.actions, self.shape.head_width, state)

    def surprise(self, inputs: Tensor, transitions: Transitions) -> Tensor:
        """Returns the model's squared error in the next features and the next held level."""
        before = torch.cat(
            [inputs[transitions.slots], self.levels(transitions.held), transitions.taken], -1
        )
        after = torch.cat([inputs[transitions.slots_next], self.levels(transitions.held_next)], -1)
        return (self.model(before) - after).square().mean(-1)

    def bonus(self, inputs: Tensor, transitions: Transitions) -> Tensor:
        return self._train.curiosity_weight * self.surprise(inputs, transitions)

    def loss(self, given: AuxiliaryInputs, target_copy: Any) -> Tensor:
        return self.surprise(given.inputs, given.transitions)
