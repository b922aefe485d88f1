"""All that an update reads and changes: the networks, the optimiser, the markets and the replay."""

import copy
import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from fxbt.data.features import feature_names
from fxbt.kernels.device import Device
from fxbt.kernels.forward import Singles
from fxbt.kernels.markets import Leg, Markets
from fxbt.model.bundle import network_shape
from fxbt.model.network import Network
from fxbt.train.adam import Adam
from fxbt.train.constraints import SpectralLimit
from fxbt.train.dataset import Dataset
from fxbt.train.health import Health, Reading
from fxbt.train.lessons import Counterfactual, Experienced, Teacher

MAX_GRADIENT_NORM = 10.0
FIRST_BETA = 0.4
HUBER_DELTA = 3.0  # in bar volatilities: wide, so that the term still seeks the mean
# The differential Sharpe ratio's moments follow the gains with this weight, and the reward takes
# them up only once an epoch, so that it does not shift under the network.
MOMENT_WEIGHT, EPOCH_UPDATES = 0.01, 100
TRENDING_ADX, ALARMING_CUSUM = 0.5, 8.0
# Sparsity grows as the data shrinks, but only to here: beyond, it would drown every gradient.
FEW_BARS = 400_000


class Learner(ABC):
    def __init__(self, device: Device, dataset: Dataset) -> None:
        settings, parts = dataset.settings, dataset.training
        self._device, self._train = device, settings.train
        train, network = settings.train, settings.network
        legs = [
            Leg(p.holding.settings, p.series.bars, p.volatility_ticks, p.series.books)
            for p in parts
        ]
        self._markets = markets = Markets(device, legs)
        self._inputs = inputs = torch.as_tensor(device.upload(dataset.training_inputs()))
        place = inputs.device
        self._emphasis = torch.as_tensor(device.upload(_regime_emphasis(dataset)))
        self.teacher: Teacher
        if train.targets == "experienced":
            self.teacher = Experienced(markets, inputs)
        else:
            self.teacher = Counterfactual(markets, inputs, self._emphasis**train.priority_exponent)

        precision = torch.bfloat16 if train.precision == "bf16" else torch.float32
        self.online = Network(
            network_shape(settings), network.value_range, train.seed, network.noise, precision
        ).to(place)
        matrices = self.online.hidden_matrices() if train.spectral_limit else []
        self._spectral = SpectralLimit(matrices, train.spectral_limit)
        with torch.no_grad():
            self._spectral.apply()
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self._parameters: list[Tensor] = list(self.online.parameters())
        self._target_parameters: list[Tensor] = list(self.target.parameters())
        self._learning_rate = torch.tensor(train.learning_rate, device=place)
        self._adam = Adam(self._parameters, self._learning_rate)
        # Adam moves a weight by the rate times its gradient's signal over its noise. For an input
        # that predicts nothing, that is about the root of the batch's share of the data.
        chance = math.sqrt(train.batch / max(len(inputs), FEW_BARS))
        self._shrinkage = train.sparsity * chance * math.sqrt(network.width)
        self._updates = torch.zeros(1, dtype=torch.int64, device=place)
        self._moments = torch.as_tensor(markets.moments)
        self._running_moments = self._moments.clone()
        self._health = Health(markets.space, place)

    @abstractmethod
    def update(self, count: int = 1) -> None:
        """Reads and writes only device memory, so that it can replay as a CUDA graph."""

    def reading(self) -> Reading:
        """The statistics since the last call. This waits for the device."""
        self._markets.raise_on_fault()
        weights_sum = torch.stack([weights.detach().sum() for weights in self._parameters]).sum()
        is_sound = math.isfinite(weights_sum) and not self.teacher.priorities.refused()
        return self._health.read(int(self._updates), float(self._learning_rate), is_sound)

    def state(self) -> dict[str, Tensor]:
        """All that an update depends on, as the live tensors. The count is the random state too."""
        state = {
            "updates": self._updates,
            "moments": self._moments,
            "running_moments": self._running_moments,
            "fault": self._markets.fault,
        }
        for index, (name, online) in enumerate(self.online.named_parameters()):
            target = self._target_parameters[index]
            state |= {f"online.{name}": online.detach(), f"target.{name}": target.detach()}
            state |= {f"adam.{name}.{key}": each[index] for key, each in self._adam.state.items()}
        state |= {f"spectral.{index}": v for index, v in enumerate(self._spectral.vectors)}
        state |= self.teacher.state() | self._health.state()
        return {name: torch.as_tensor(value) for name, value in state.items()}


def _regime_emphasis(dataset: Dataset) -> Singles:
    """1 in a quiet range, rising to 1 + train.regime_weight in a strong trend or after a break."""
    names = feature_names(dataset.settings.features)
    columns = [names.index(name) for name in ("adx", "cusum_up", "cusum_down")]
    values = np.concatenate([part.features[:, columns] for part in dataset.training])
    strength = (values / np.array([TRENDING_ADX, ALARMING_CUSUM, ALARMING_CUSUM], np.float32)).max(
        axis=1
    )
    return 1 + np.float32(dataset.settings.train.regime_weight) * np.minimum(strength, 1)
