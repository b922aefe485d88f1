"""The base class of the Rainbow learners, which holds the state that they have in common."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fxbt.configs.settings import TrainSettings
from fxbt.core.arrays import Mask, Singles
from fxbt.core.errors import InputError
from fxbt.data.features.pipeline import feature_names
from fxbt.kernels.device import Device
from fxbt.kernels.nn.forward import NetworkShape
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.sim.params import OVERFLOW_ADVICE
from fxbt.model.artifact import network_shape
from fxbt.model.network import HUBER_DELTA, Network
from fxbt.train.adam import Adam
from fxbt.train.constraints import SpectralLimit
from fxbt.train.dataset import Dataset
from fxbt.train.health import HealthMonitor, TrainingStats
from fxbt.train.targets import CounterfactualTargets, ExperiencedTargets, TargetBuilder

MAX_GRADIENT_NORM = 10.0
FIRST_BETA = 0.4  # prioritised replay's importance exponent, which rises from this to 1
# The differential Sharpe ratio's moments follow the gains with this weight, and the reward takes
# them up only once an epoch, so that it does not shift under the network.
MOMENT_WEIGHT, EPOCH_UPDATES = 0.01, 100
TRENDING_ADX, ALARMING_CUSUM = 0.5, 8.0
# Sparsity grows as the data shrinks, but only to here: beyond, it would drown every gradient.
FEW_BARS = 400_000


@dataclass(frozen=True)
class Lesson:
    """What one agent learns from. The members of a committee share all that they can of it."""

    env: TrainingEnv  # with the agent's settings and reward
    inputs: Tensor  # [slots, features], normalised
    own_inputs: Tensor  # [slots, any], which follow those
    emphasis: Tensor  # [slots], a factor on each one's priority
    is_drawn: Mask  # [slots]
    # The size of its returns beside the usual ones, so that the Huber loss weighs the same.
    reward_scale: float = 1.0

    @classmethod
    def of(cls, dataset: Dataset, device: Device, inputs: Singles) -> "Lesson":
        """All the training bars, under the dataset's own settings. `inputs` are the dataset's."""
        env = dataset.training_env(device)
        table = torch.as_tensor(dataset.shared("uploaded inputs", lambda: device.upload(inputs)))
        emphasis = torch.as_tensor(device.upload(_regime_emphasis(dataset)))
        is_drawn = env.bars_left >= dataset.settings.train.steps
        return cls(env, table, table.new_zeros(len(table), 0), emphasis, is_drawn)

    def on(self, device: Device) -> "Lesson":
        """The same lesson, with its launches made through another handle of its device."""
        env = copy.copy(self.env)
        env.device = device
        return replace(self, env=env)

    @property
    def shape(self) -> NetworkShape:
        shape = network_shape(self.env.settings)
        return shape._replace(features=shape.features + self.own_inputs.shape[1])


class Trainable(Protocol):
    """The part of a learner that the loop drives. `Learner` describes each method."""

    def update(self, count: int = 1) -> None: ...

    def read_stats(self) -> TrainingStats: ...

    def state(self) -> dict[str, Tensor]: ...


class Learner(ABC):
    """Holds what an update reads and changes: the networks, optimiser, environment and replay."""

    def __init__(self, device: Device, dataset: Dataset, lesson: Lesson | None = None) -> None:
        self._lesson = lesson = lesson or Lesson.of(dataset, device, dataset.training_inputs())
        self._device, self._train = device, lesson.env.settings.train
        train, env, inputs, place = self._train, lesson.env, lesson.inputs, lesson.inputs.device
        self._env, self._inputs, self._emphasis = env, inputs, lesson.emphasis
        self._huber_weight = train.huber_weight / lesson.reward_scale**2
        self._huber_delta = HUBER_DELTA * lesson.reward_scale
        self.online = self._new_network(dataset).to(place)
        self.target_builder = self._new_target_builder(inputs)
        matrices = self.online.hidden_matrices() if train.spectral_limit else []
        self._spectral = SpectralLimit(matrices, train.spectral_limit)
        with torch.no_grad():
            self._spectral.apply()
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self._parameters: list[Tensor] = list(self.online.parameters())
        self._target_parameters: list[Tensor] = list(self.target.parameters())
        self._learning_rate = torch.tensor(train.learning_rate, device=place)
        self._adam = Adam(self._parameters, self._learning_rate)
        self._shrinkage = shrinkage(train, len(inputs), self.online.input_weight)
        self._updates = torch.zeros(1, dtype=torch.int64, device=place)
        self._moments = torch.as_tensor(env.moments)
        self._running_moments = self._moments.clone()
        self._health = HealthMonitor(env.space, place)

    def _new_network(self, dataset: Dataset) -> Network:
        network, train = self._env.settings.network, self._train
        precision = torch.bfloat16 if train.precision == "bf16" else torch.float32
        shape = self._lesson.shape
        return Network(shape, network.support_limit, train.seed, network.noise, precision)

    def _new_target_builder(self, inputs: Tensor) -> TargetBuilder:
        if self._train.targets == "experienced":
            return ExperiencedTargets(self._env, inputs)
        priorities = self._lesson.is_drawn.astype(np.float32)
        if self._train.regime_weight:
            priorities *= (self._emphasis**self._train.priority_exponent).cpu().numpy()
        return CounterfactualTargets(self._env, inputs, priorities, self._lesson.own_inputs)

    def prepare(self) -> None:
        """Runs any stage that comes before the first update, such as pre-training."""
        return

    @abstractmethod
    def update(self, count: int = 1) -> None:
        """Runs `count` updates.

        It may read and write only device memory, so that it can be replayed as a CUDA graph.
        """

    def read_stats(self) -> TrainingStats:
        """Returns the statistics since the last call. This waits for the device."""
        return read_stats_of([self])[0]

    def _weights_sum(self) -> Tensor:
        return torch.stack([weights.detach().sum() for weights in self._parameters]).sum()

    def _readings(self) -> list[Tensor]:
        """What `read_stats_of` downloads, in its order."""
        counts = self._updates, self._env.fault, self.target_builder.priorities.state()["refused"]
        scalars = *map(torch.as_tensor, counts), self._learning_rate, self._weights_sum()
        return [*(each.view(1) for each in scalars), self._health.peaks, self._health.sums]

    def state(self) -> dict[str, Tensor]:
        """Returns all that an update depends on, by checkpoint name.

        These are the live tensors, not copies. The count of updates is the random state too.
        """
        state = {
            "updates": self._updates,
            "moments": self._moments,
            "running_moments": self._running_moments,
            "fault": self._env.fault,
        }
        state |= network_state(self.online, self.target, self._adam)
        state |= {f"spectral.{index}": v for index, v in enumerate(self._spectral.vectors)}
        state |= self.target_builder.state() | self._health.state()
        return {name: torch.as_tensor(value) for name, value in state.items()}


def read_stats_of(learners: Sequence[Learner]) -> list[TrainingStats]:
    """The statistics of learners that have the same actions, with one wait for the device."""
    joined = torch.cat([reading for learner in learners for reading in learner._readings()])
    found = []
    for learner, row in zip(learners, joined.view(len(learners), -1).tolist(), strict=True):
        update, fault, refused, learning_rate, weights_sum, *health = row
        if fault:
            raise InputError(OVERFLOW_ADVICE)
        is_sound = math.isfinite(weights_sum) and not refused
        found.append(learner._health.read(int(update), learning_rate, is_sound, health))
    return found


def network_state(online: nn.Module, target: nn.Module, adam: Adam) -> dict[str, Tensor]:
    """Returns both networks' parameters and Adam's state, by checkpoint name."""
    state: dict[str, Tensor] = {}
    pairs = zip(online.named_parameters(), target.parameters(), strict=True)
    for index, ((name, own), target_copy) in enumerate(pairs):
        state |= {f"online.{name}": own.detach(), f"target.{name}": target_copy.detach()}
        state |= {f"adam.{name}.{key}": each[index] for key, each in adam.state.items()}
    return state


def shrinkage(train: TrainSettings, bars: int, input_weight: Tensor) -> float:
    """Returns the strength of the group lasso on the inputs, per unit of learning rate.

    Adam moves a weight by the rate times its gradient's signal over its noise. For an input that
    predicts nothing, that ratio is about the root of the batch's share of the data.
    """
    chance = math.sqrt(train.batch / max(bars, FEW_BARS))
    return train.sparsity * chance * math.sqrt(len(input_weight))


def _regime_emphasis(dataset: Dataset) -> Singles:
    """Returns a factor on each training bar's priority.

    It is 1 in a quiet range, and rises to 1 + train.regime_weight in a strong trend or after a
    break.
    """
    if not dataset.settings.train.regime_weight:
        return np.ones(sum(len(part.series) for part in dataset.training), np.float32)
    names = feature_names(dataset.settings.features)
    columns = [names.index(name) for name in ("adx", "cusum_up", "cusum_down")]
    values = np.concatenate([part.features[:, columns] for part in dataset.training])
    thresholds = np.array([TRENDING_ADX, ALARMING_CUSUM, ALARMING_CUSUM], np.float32)
    strength = (values / thresholds).max(axis=1)
    return 1 + np.float32(dataset.settings.train.regime_weight) * np.minimum(strength, 1)
