"""One update of the agent: sample, build targets, descend, and move the target network."""

import copy
import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import huber_loss

from fxbt.configs.settings import Settings
from fxbt.data.market import Chunk
from fxbt.errors import InputError
from fxbt.kernels.device import Device
from fxbt.kernels.noise import draw_noise
from fxbt.kernels.priorities import Priorities
from fxbt.kernels.targets import CounterfactualTargets
from fxbt.model.bundle import network_shape
from fxbt.model.network import Network

MAX_GRADIENT_NORM = 10.0
FIRST_BETA = 0.4
HUBER_DELTA = 3.0  # in bar volatilities: wide, so that the term still seeks the mean


class Learner:
    """`update` reads and writes only device memory, so that it can replay as a CUDA graph."""

    def __init__(
        self,
        device: Device,
        settings: Settings,
        series: Chunk,
        inputs: NDArray[np.float32],
        volatility_ticks: NDArray[np.float32],
    ) -> None:
        """`inputs` are the normalised features of `series`."""
        self._device, self._train = device, settings.train
        self._inputs = torch.as_tensor(device.upload(inputs))
        self._targets = CounterfactualTargets(
            device, settings, series.bars, volatility_ticks, series.books
        )
        self.priorities = Priorities(device, np.ones(len(series) - 1))

        place = self._inputs.device
        shape, value_range = network_shape(settings), settings.network.value_range
        self.online = Network(shape, value_range, self._train.seed).to(place)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self._parameters: list[Tensor] = list(self.online.parameters())
        self._target_parameters: list[Tensor] = list(self.target.parameters())
        self._learning_rate = torch.tensor(self._train.learning_rate, device=place)
        self._optimiser = torch.optim.Adam(
            self._parameters, self._learning_rate, fused=True, capturable=place.type == "cuda"
        )
        self._updates = torch.zeros(1, dtype=torch.int64, device=place)
        self._loss_sum = torch.zeros((), dtype=torch.float64, device=place)
        self._updates_reported = 0

    def update(self) -> None:
        train, online, target = self._train, self.online, self.target
        progress = self._updates / train.updates
        beta = FIRST_BETA + (1 - FIRST_BETA) * progress
        self._learning_rate.copy_(train.learning_rate * (progress[0] * (math.pi / 2)).cos() ** 2)

        drawn = self.priorities.sample(train.batch, train.seed, self._updates, beta)
        slots, weights = map(torch.as_tensor, drawn)
        noise = draw_noise(self._device, train.seed, self._updates, 2 * online.noise_size)
        online_noise, target_noise = torch.as_tensor(noise).chunk(2)

        head = online.head(online_noise)
        log_probabilities_t = head.logits(online.trunk(self._inputs[slots])).log_softmax(-1)
        q_t = log_probabilities_t.exp() @ online.support
        with torch.no_grad():
            inputs_next, levels = self._inputs[slots + 1], online.shape.levels
            # Only the exposure branch is bootstrapped from.
            q_next = head.logits(online.trunk(inputs_next), levels).softmax(-1) @ online.support
            logits_next = target.head(target_noise).logits(target.trunk(inputs_next), levels)
            built = self._targets.build(slots, q_t.detach(), q_next, logits_next.softmax(-1))
            targets = torch.as_tensor(built)

        losses = cross_entropy(targets, log_probabilities_t)
        # Actions are chosen by the mean, which the categorical loss pulls on only weakly.
        mean_errors = huber_loss(q_t, targets @ online.support, "none", HUBER_DELTA).mean((1, 2))
        self._optimiser.zero_grad(set_to_none=True)
        (weights * (losses + train.huber_weight * mean_errors)).mean().backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        self._optimiser.step()

        with torch.no_grad():
            torch._foreach_lerp_(self._target_parameters, self._parameters, train.target_rate)
            # The divergence is the part of the loss that learning could remove. Relative to the
            # batch's mean, it is on the scale of the slots that were never drawn, which are at 1.
            entropies = cross_entropy(targets, targets.clamp_min(1e-30).log())
            divergences = (losses - entropies).clamp_min(1e-9)
            self.priorities.update(slots, divergences / divergences.mean(), train.priority_exponent)
            self._loss_sum += divergences.mean()
            self._updates += 1

    def mean_loss(self) -> float:
        """The mean divergence since the last call. This waits for the device."""
        updates, total = int(self._updates), float(self._loss_sum)
        self._targets.raise_on_fault()
        if self.priorities.refused() or not math.isfinite(total):
            raise InputError(
                f"training diverged by update {updates}: the loss is not finite; "
                "lower train.learning_rate"
            )
        mean = total / (updates - self._updates_reported)
        self._updates_reported = updates
        self._loss_sum.zero_()
        return mean


def cross_entropy(targets: Tensor, log_probabilities: Tensor) -> Tensor:
    """For each bar, the mean over held levels and actions. Inputs are [bars, ..., atoms]."""
    return -(targets * log_probabilities).sum(-1).flatten(1).mean(1)
