"""The seam for an auxiliary loss on replayed transitions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fxbt.configs.settings import Settings
from fxbt.model.artifact import network_shape
from fxbt.train.targets import Transitions


class AuxiliaryInputs(NamedTuple):
    replayed: Transitions
    online: Any  # a network, of any architecture but ppo
    target: Any
    samples: Any  # by slot, as those networks take them
    inputs: Tensor  # by slot, one bar each
    buffer: Tensor  # of Transition, as bytes
    update: Tensor
    uniform: Callable[[int], Tensor]


class AuxiliaryLoss(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.shape, self._train = network_shape(settings), settings.train

    def loss(self, scene: AuxiliaryInputs, twin: Any) -> Tensor:
        """For each transition. `twin` is this aid's copy in the target network."""
        raise NotImplementedError

    def levels(self, held: Tensor) -> Tensor:
        return (held[:, None] == torch.arange(self.shape.levels, device=held.device)).float()


def small_network(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))
