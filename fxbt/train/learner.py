"""One update of the agent: take a lesson, descend, and move the target network."""

import copy
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from fxbt.data.features import Singles, feature_names
from fxbt.kernels.device import Device
from fxbt.kernels.markets import Leg, Markets
from fxbt.kernels.noise import draw_noise
from fxbt.model.bundle import network_shape
from fxbt.model.network import Network
from fxbt.train.adam import Adam
from fxbt.train.constraints import SpectralLimit, shrink_inputs
from fxbt.train.dataset import Dataset
from fxbt.train.health import Health, Reading
from fxbt.train.lessons import Counterfactual, Experienced, Lesson, Teacher

MAX_GRADIENT_NORM = 10.0
FIRST_BETA = 0.4
HUBER_DELTA = 3.0  # in bar volatilities: wide, so that the term still seeks the mean
# The differential Sharpe ratio's moments follow the gains with this weight, and the reward takes
# them up only once an epoch, so that it does not shift under the network.
MOMENT_WEIGHT, EPOCH_UPDATES = 0.01, 100
TRENDING_ADX, ALARMING_CUSUM = 0.5, 8.0
# Sparsity grows as the data shrinks, but only to here: beyond, it would drown every gradient.
FEW_BARS = 400_000


class Learner:
    """`update` reads and writes only device memory, so that it can replay as a CUDA graph."""

    def __init__(self, device: Device, dataset: Dataset) -> None:
        settings, parts = dataset.settings, dataset.training
        self._device, self._train = device, settings.train
        train, network = settings.train, settings.network
        legs = [
            Leg(p.holding.settings, p.series.bars, p.volatility_ticks, p.series.books)
            for p in parts
        ]
        self._markets = markets = Markets(device, legs)
        inputs = torch.as_tensor(device.upload(dataset.training_inputs()))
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

    def update(self) -> None:
        train = self._train
        progress = self._updates / train.updates
        beta = FIRST_BETA + (1 - FIRST_BETA) * progress
        self._learning_rate.copy_(train.learning_rate * (progress[0] * (math.pi / 2)).cos() ** 2)
        noise = draw_noise(self._device, train.seed, self._updates, 2 * self.online.noise_size)
        online_noise, target_noise = torch.as_tensor(noise).chunk(2)
        lesson = self.teacher.lesson(
            self.online.drawn(online_noise), self.target.drawn(target_noise), self._updates, beta
        )

        losses = _per_bar(lesson, cross_entropy(lesson.targets, lesson.log_probabilities))
        self.online.zero_grad()
        (lesson.weights * (losses + self._optional_losses(lesson))).mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        self._adam.step()

        with torch.no_grad():
            if self._shrinkage:
                shrink_inputs(self.online.input_weight, self._learning_rate * self._shrinkage)
            self._spectral.apply()
            torch._foreach_lerp_(self._target_parameters, self._parameters, train.target_rate)
            # The divergence is the part of the loss that learning could remove. Relative to the
            # batch's mean, it is on the scale of the slots that were never drawn, which are at 1.
            entropies = cross_entropy(lesson.targets, lesson.targets.clamp_min(1e-30).log())
            divergences = (losses - _per_bar(lesson, entropies)).clamp_min(1e-9)
            loss = divergences.mean()
            errors = divergences / loss
            if train.regime_weight:
                errors *= self._emphasis[lesson.slots]
            self.teacher.priorities.update(lesson.picks, errors, train.priority_exponent)
            moments = torch.stack([lesson.gains, lesson.gains.square()]).mean(1)
            self._health.add(lesson, loss, moments, norm)
            self._updates += 1
            if train.sharpe_weight:
                self._running_moments.lerp_(moments, MOMENT_WEIGHT)
                is_due = self._updates % EPOCH_UPDATES == 0
                self._moments.copy_(torch.where(is_due, self._running_moments, self._moments))

    def _optional_losses(self, lesson: Lesson) -> Tensor | float:
        train, q = self._train, lesson.q
        total: Tensor | float = 0.0
        if train.huber_weight:
            # Actions are chosen by the mean, which the categorical loss pulls on only weakly.
            means = (lesson.targets @ self.online.support).expand_as(q)
            total = train.huber_weight * _per_bar(lesson, huber_loss(q, means, "none", HUBER_DELTA))
        if train.cql_weight:
            total = total + train.cql_weight * conservative_loss(
                q, lesson.chosen, self._markets.space.branches
            )
        return total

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


def cross_entropy(targets: Tensor, log_probabilities: Tensor) -> Tensor:
    return -(targets * log_probabilities).sum(-1)


def conservative_loss(q: Tensor, chosen: Tensor, branches: tuple[int, ...]) -> Tensor:
    """CQL (Kumar et al. 2020): each branch's soft maximum over the value of its chosen action."""
    soft = torch.stack([part.logsumexp(-1) for part in q.split(branches, -1) if part.numel()])
    return (soft.sum(0) - (chosen * q).sum(-1)).mean(1) / len(soft)


def _per_bar(lesson: Lesson, losses: Tensor) -> Tensor:
    return losses.mean((1, 2)) if lesson.taught is None else (lesson.taught * losses).sum((1, 2))


def _regime_emphasis(dataset: Dataset) -> Singles:
    """1 in a quiet range, rising to 1 + train.regime_weight in a strong trend or after a break."""
    names = feature_names(dataset.settings.features)
    columns = [names.index(name) for name in ("adx", "cusum_up", "cusum_down")]
    values = np.concatenate([part.features[:, columns] for part in dataset.training])
    strength = (values / np.array([TRENDING_ADX, ALARMING_CUSUM, ALARMING_CUSUM], np.float32)).max(
        axis=1
    )
    return 1 + np.float32(dataset.settings.train.regime_weight) * np.minimum(strength, 1)
