"""Curiosity (Pathak et al. 2017): a reward for what a forward model fails to predict."""

from typing import Any

import torch
from torch import Tensor

from fxbt.configs.settings import Settings
from fxbt.train.auxiliary.base import AuxiliaryInputs, AuxiliaryLoss, small_network
from fxbt.train.targets import Transitions


class Curiosity(AuxiliaryLoss):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        state = self.shape.features + self.shape.levels
        self.model = small_network(state + self.shape.actions, self.shape.head_width, state)

    def surprise(self, inputs: Tensor, seen: Transitions) -> Tensor:
        """The squared error in the next features and the next held level."""
        before = torch.cat([inputs[seen.slots], self.levels(seen.held), seen.taken], -1)
        after = torch.cat([inputs[seen.slots_next], self.levels(seen.held_next)], -1)
        return (self.model(before) - after).square().mean(-1)

    def bonus(self, inputs: Tensor, seen: Transitions) -> Tensor:
        return self._train.curiosity_weight * self.surprise(inputs, seen)

    def loss(self, scene: AuxiliaryInputs, twin: Any) -> Tensor:
        return self.surprise(scene.inputs, scene.replayed)
