"""The update in plain PyTorch. It serves experienced targets, and is fused.py's reference."""

import math

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from fxbt.kernels.nn.noise import draw_noise
from fxbt.model.network import HUBER_DELTA
from fxbt.train.constraints import shrink_inputs
from fxbt.train.health import Observed
from fxbt.train.learner import (
    EPOCH_UPDATES,
    FIRST_BETA,
    MAX_GRADIENT_NORM,
    MOMENT_WEIGHT,
    Learner,
)
from fxbt.train.targets import TrainingBatch


class AutogradLearner(Learner):
    def update(self, count: int = 1) -> None:
        for _ in range(count):
            self._update()

    def _update(self) -> None:
        train = self._train
        progress = self._updates / train.updates
        beta = FIRST_BETA + (1 - FIRST_BETA) * progress
        self._learning_rate.copy_(train.learning_rate * (progress[0] * (math.pi / 2)).cos() ** 2)
        noise = draw_noise(self._device, train.seed, self._updates, 2 * self.online.noise_size)
        online_noise, target_noise = torch.as_tensor(noise).chunk(2)
        training_batch = self.target_builder.training_batch(
            self.online.drawn(online_noise), self.target.drawn(target_noise), self._updates, beta
        )

        losses = per_bar(
            training_batch, cross_entropy(training_batch.targets, training_batch.log_probabilities)
        )
        self.online.zero_grad()
        (
            training_batch.weights * (losses + self._optional_losses(training_batch))
        ).mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        self._adam.step()

        with torch.no_grad():
            if self._shrinkage:
                shrink_inputs(self.online.input_weight, self._learning_rate * self._shrinkage)
            self._spectral.apply()
            torch._foreach_lerp_(self._target_parameters, self._parameters, train.target_rate)
            # The divergence is the part of the loss that learning could remove. Relative to the
            # batch's mean, it is on the scale of the slots that were never drawn, which are at 1.
            entropies = cross_entropy(
                training_batch.targets, training_batch.targets.clamp_min(1e-30).log()
            )
            divergences = (losses - per_bar(training_batch, entropies)).clamp_min(1e-9)
            loss = divergences.mean()
            errors = divergences / loss
            if train.regime_weight:
                errors *= self._emphasis[training_batch.slots]
            self.target_builder.priorities.update(
                training_batch.picks, errors, train.priority_exponent
            )
            moments = torch.stack([training_batch.gains, training_batch.gains.square()]).mean(1)
            self._health.add(
                Observed(training_batch.q, training_batch.chosen, training_batch.clipped),
                loss,
                moments,
                norm,
            )
            self._updates += 1
            if train.sharpe_weight:
                self._running_moments.lerp_(moments, MOMENT_WEIGHT)
                is_due = self._updates % EPOCH_UPDATES == 0
                self._moments.copy_(torch.where(is_due, self._running_moments, self._moments))

    def _optional_losses(self, training_batch: TrainingBatch) -> Tensor | float:
        train, q = self._train, training_batch.q
        total: Tensor | float = 0.0
        if train.huber_weight:
            # Actions are chosen by the mean, which the categorical loss pulls on only weakly.
            means = (training_batch.targets @ self.online.support).expand_as(q)
            total = train.huber_weight * per_bar(
                training_batch, huber_loss(q, means, "none", HUBER_DELTA)
            )
        if train.cql_weight:
            total = total + train.cql_weight * conservative_loss(
                q, training_batch.chosen, self._markets.space.branches
            )
        return total


def cross_entropy(targets: Tensor, log_probabilities: Tensor) -> Tensor:
    return -(targets * log_probabilities).sum(-1)


def conservative_loss(q: Tensor, chosen: Tensor, branches: tuple[int, ...]) -> Tensor:
    """CQL (Kumar et al. 2020): each branch's soft maximum over the value of its chosen action."""
    soft = torch.stack([part.logsumexp(-1) for part in q.split(branches, -1) if part.numel()])
    return (soft.sum(0) - (chosen * q).sum(-1)).mean(1) / len(soft)


def per_bar(training_batch: TrainingBatch, losses: Tensor) -> Tensor:
    return (
        losses.mean((1, 2))
        if training_batch.taught is None
        else (training_batch.taught * losses).sum((1, 2))
    )
