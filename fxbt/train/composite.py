"""The plain update, with another architecture or with aids. One optimiser trains it all."""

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

_OWN_STREAM, _AID_STREAM = 1, 2


class Windows:
    """Indexed like the inputs, but gives each bar with those before it, and zeros before any."""

    def __init__(self, inputs: Tensor, markets: TrainingEnv, bars: int) -> None:
        self._inputs, self.device = inputs, inputs.device
        self._firsts = torch.as_tensor(markets.first_slots(), device=self.device)
        self._offsets = torch.arange(1 - bars, 1, device=self.device)

    def __getitem__(self, slots: Tensor) -> Tensor:
        places = slots[..., None] + self._offsets
        return self._inputs[places.clamp_min(0)] * (places >= self._firsts[slots, None])[..., None]


class CompositeLearner(AutogradLearner):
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
            self._aids: list[AuxiliaryLoss] = [
                kind(settings) for kind, is_on in wanted.items() if is_on
            ]
        # As parts of the network they share its optimiser, its target copy and its checkpoint.
        network.aids = nn.ModuleList(self._aids)
        return network

    def _new_target_builder(self, inputs: Tensor) -> TargetBuilder:
        window = getattr(self.online, "window", 0)
        samples: Any = Windows(inputs, self._markets, window) if window else inputs
        self._samples, target_builder = samples, super()._new_target_builder(samples)
        if isinstance(target_builder, ExperiencedTargets):
            target_builder.bonuses = [
                partial(aid.bonus, inputs) for aid in self._aids if isinstance(aid, Curiosity)
            ]
        return target_builder

    def prepare(self) -> None:
        if self._train.pretraining_updates:
            pretrain(self.online, self._samples, self._dataset, self._device)
            with torch.no_grad():
                torch._foreach_copy_(self._target_parameters, self._parameters)

    def _optional_losses(self, training_batch: TrainingBatch) -> Tensor | float:
        total, replayed = super()._optional_losses(training_batch), training_batch.replayed
        online: Any = self.online
        target: Any = self.target
        own_draws, aid_draws = (
            partial(uniform, self._device, self._train.seed, stream, self._updates)
            for stream in (_OWN_STREAM, _AID_STREAM)
        )
        if isinstance(online, Rainbow):
            held, moves = replayed.held if replayed else None, self._moves[training_batch.slots]
            batch = LossInputs(
                self._samples[training_batch.slots], held, training_batch.targets, moves, own_draws
            )
            if (own := online.own_loss(batch)) is not None:
                total = total + (own if own.ndim == 1 else per_bar(training_batch, own))
        if replayed and isinstance(self.target_builder, ExperiencedTargets):
            buffer = torch.as_tensor(self.target_builder.experience.buffer)
            scene = AuxiliaryInputs(
                replayed,
                online,
                target,
                self._samples,
                self._inputs,
                buffer,
                self._updates,
                aid_draws,
            )
            for aid, twin in zip(self._aids, target.aids, strict=True):
                total = total + aid.loss(scene, twin)
        return total


def moves_ahead(dataset: Dataset, horizons_bars: tuple[int, ...]) -> np.ndarray:
    """[slots, horizons]: each change of the close, in volatilities of its horizon."""
    tables = []
    for part in dataset.training:
        close_ticks = part.series.bars["close_ticks"] + part.series.bars["adjust_ticks"]
        table = np.full((len(close_ticks), len(horizons_bars)), np.nan, np.float32)
        for column, bars in enumerate(horizons_bars):
            scale = part.volatility_ticks[:-bars] * bars**0.5
            table[:-bars, column] = (close_ticks[bars:] - close_ticks[:-bars]) / scale
        tables.append(table)
    return np.concatenate(tables)
