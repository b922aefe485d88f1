"""The autograd update, extended to the other architectures and to auxiliary losses."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fxbt.kernels.device import Device
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.model import architectures
from fxbt.model.architectures.base import LossInputs, Rainbow
from fxbt.train.autograd import AutogradLearner, per_bar
from fxbt.train.auxiliary.base import AuxiliaryInputs, AuxiliaryLoss
from fxbt.train.auxiliary.curiosity import Curiosity
from fxbt.train.auxiliary.hindsight import Hindsight
from fxbt.train.auxiliary.iql import ImplicitValue
from fxbt.train.auxiliary.pretraining import pretrain
from fxbt.train.dataset import Dataset
from fxbt.train.episodes import uniform
from fxbt.train.targets import ExperiencedTargets, TargetBuilder, TrainingBatch

_ARCHITECTURE_STREAM, _AUXILIARY_STREAM = 1, 2


class Windows:
    """A view of the inputs that gives, for each slot, a window of bars that ends at it.

    Positions before the instrument's first bar are filled with zeros.
    """

    def __init__(self, inputs: Tensor, env: TrainingEnv, bars: int) -> None:
        self._inputs, self.device = inputs, inputs.device
        self._firsts = torch.as_tensor(env.first_slots(), device=self.device)
        self._offsets = torch.arange(1 - bars, 1, device=self.device)

    def __getitem__(self, slots: Tensor) -> Tensor:
        places = slots[..., None] + self._offsets
        return self._inputs[places.clamp_min(0)] * (places >= self._firsts[slots, None])[..., None]


class CompositeLearner(AutogradLearner):
    """Adds an architecture's own loss and any auxiliary losses. One optimiser trains them all."""

    def __init__(self, device: Device, dataset: Dataset) -> None:
        self._dataset = dataset
        super().__init__(device, dataset)
        self._moves = torch.as_tensor(
            device.upload(moves_ahead(dataset, getattr(self.online, "horizons_bars", ())))
        )

    def _new_network(self, dataset: Dataset) -> Any:
        settings, train = dataset.settings, self._train
        network: Any
        if settings.architecture.network is None:
            network = super()._new_network(dataset)
        else:
            network = architectures.build(settings)
            network.input_mean.copy_(torch.from_numpy(dataset.input_mean))
            network.input_scale.copy_(torch.from_numpy(dataset.input_scale))
        wanted = {
            Hindsight: train.hindsight != "off",
            Curiosity: train.curiosity_weight,
            ImplicitValue: train.iql_weight,
        }
        with architectures.seeded(train.seed):
            self._auxiliary_losses: list[AuxiliaryLoss] = [
                kind(settings) for kind, is_on in wanted.items() if is_on
            ]
        # As parts of the network they share its optimiser, its target copy and its checkpoint.
        # Checkpoints name their tensors after this attribute, so it cannot be renamed.
        network.aids = nn.ModuleList(self._auxiliary_losses)
        return network

    def _new_target_builder(self, inputs: Tensor) -> TargetBuilder:
        window = getattr(self.online, "window", 0)
        samples: Any = Windows(inputs, self._env, window) if window else inputs
        self._samples, target_builder = samples, super()._new_target_builder(samples)
        if isinstance(target_builder, ExperiencedTargets):
            target_builder.bonuses = [
                partial(each.bonus, inputs)
                for each in self._auxiliary_losses
                if isinstance(each, Curiosity)
            ]
        return target_builder

    def prepare(self) -> None:
        if self._train.pretraining_updates:
            pretrain(self.online, self._samples, self._dataset, self._device)
            with torch.no_grad():
                torch._foreach_copy_(self._target_parameters, self._parameters)

    def _optional_losses(self, batch: TrainingBatch) -> Tensor | float:
        total, transitions = super()._optional_losses(batch), batch.transitions
        online: Any = self.online
        target: Any = self.target
        draws = partial(uniform, self._device, self._train.seed)
        if isinstance(online, Rainbow):
            loss_inputs = LossInputs(
                inputs=self._samples[batch.slots],
                held=transitions.held if transitions else None,
                targets=batch.targets,
                moves=self._moves[batch.slots],
                uniform=partial(draws, _ARCHITECTURE_STREAM, self._updates),
            )
            if (extra := online.own_loss(loss_inputs)) is not None:
                total = total + (extra if extra.ndim == 1 else per_bar(batch, extra))
        if transitions and isinstance(self.target_builder, ExperiencedTargets):
            given = AuxiliaryInputs(
                transitions=transitions,
                online=online,
                target=target,
                samples=self._samples,
                inputs=self._inputs,
                buffer=torch.as_tensor(self.target_builder.replay.buffer),
                update=self._updates,
                uniform=partial(draws, _AUXILIARY_STREAM, self._updates),
            )
            for auxiliary, target_copy in zip(self._auxiliary_losses, target.aids, strict=True):
                total = total + auxiliary.loss(given, target_copy)
        return total


def moves_ahead(dataset: Dataset, horizons_bars: tuple[int, ...]) -> np.ndarray:
    """Returns the change of the close over each horizon, as [slots, horizons].

    The unit is the volatility over that horizon. A move that ends after the training bars is NaN.
    """
    tables = []
    for part in dataset.training:
        close_ticks = part.series.bars["close_ticks"] + part.series.bars["adjust_ticks"]
        table = np.full((len(close_ticks), len(horizons_bars)), np.nan, np.float32)
        for column, bars in enumerate(horizons_bars):
            scale = part.volatility_ticks[:-bars] * bars**0.5
            table[:-bars, column] = (close_ticks[bars:] - close_ticks[:-bars]) / scale
        tables.append(table)
    return np.concatenate(tables)
