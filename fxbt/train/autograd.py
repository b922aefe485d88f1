"""The Rainbow update in plain PyTorch.

It is the reference that the fused updates are tested against, and the base of composite.py.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from fxbt.kernels.nn.noise import draw_noise
from fxbt.train.constraints import shrink_inputs
from fxbt.train.health import BatchOutputs
from fxbt.train.learner import EPOCH_UPDATES, FIRST_BETA, MAX_GRADIENT_NORM, MOMENT_WEIGHT, Learner
from fxbt.train.targets import TrainingBatch


class AutogradLearner(Learner):
    """A learner that gets its gradients from torch's autograd."""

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
        online, target = self.online.sampled(online_noise), self.target.sampled(target_noise)
        batch = self.target_builder.training_batch(online, target, self._updates, beta)

        losses = per_bar(batch, cross_entropy(batch.targets, batch.log_probabilities))
        self.online.zero_grad()
        (batch.weights * (losses + self._optional_losses(batch))).mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        self._adam.step()

        with torch.no_grad():
            if self._shrinkage:
                shrink_inputs(self.online.input_weight, self._learning_rate * self._shrinkage)
            self._spectral.apply()
            torch._foreach_lerp_(self._target_parameters, self._parameters, train.target_rate)
            # The divergence is the part of the loss that learning could remove. Relative to the
            # batch's mean, it is on the scale of the slots never yet sampled, which are at 1.
            entropies = cross_entropy(batch.targets, batch.targets.clamp_min(1e-30).log())
            divergences = (losses - per_bar(batch, entropies)).clamp_min(1e-9)
            loss = divergences.mean()
            errors = divergences / loss
            if train.regime_weight:
                errors *= self._emphasis[batch.slots]
            self.target_builder.priorities.update(batch.picks, errors, train.priority_exponent)
            moments = torch.stack([batch.gains, batch.gains.square()]).mean(1)
            self._health.add(
                BatchOutputs(batch.q, batch.chosen, batch.clipped), loss, moments, norm
            )
            self._updates += 1
            if train.sharpe_weight:
                self._running_moments.lerp_(moments, MOMENT_WEIGHT)
                is_due = self._updates % EPOCH_UPDATES == 0
                self._moments.copy_(torch.where(is_due, self._running_moments, self._moments))

    def _optional_losses(self, batch: TrainingBatch) -> Tensor | float:
        """Returns each sample's sum of the loss terms that are on, beside the cross-entropy."""
        train, q = self._train, batch.q
        total: Tensor | float = 0.0
        if train.huber_weight:
            # Actions are chosen by the mean, which the categorical loss pulls on only weakly.
            means = (batch.targets @ self.online.support).expand_as(q)
            misses = huber_loss(q, means, "none", self._huber_delta)
            total = self._huber_weight * per_bar(batch, misses)
        if train.cql_weight:
            total = total + train.cql_weight * conservative_loss(
                q, batch.chosen, self._env.space.branches
            )
        return total


def cross_entropy(targets: Tensor, log_probabilities: Tensor) -> Tensor:
    return -(targets * log_probabilities).sum(-1)


def conservative_loss(q: Tensor, chosen: Tensor, branches: tuple[int, ...]) -> Tensor:
    """Returns each sample's conservative Q-learning (CQL) penalty (Kumar et al. 2020).

    For each branch, that is how far the soft maximum of Q exceeds the Q of the chosen action.
    """
    soft = torch.stack([part.logsumexp(-1) for part in q.split(branches, -1) if part.numel()])
    return (soft.sum(0) - (chosen * q).sum(-1)).mean(1) / len(soft)


def per_bar(batch: TrainingBatch, losses: Tensor) -> Tensor:
    """Averages losses [batch, cells, actions] into one for each sample."""
    if batch.loss_shares is None:
        return losses.mean((1, 2))
    return (batch.loss_shares * losses).sum((1, 2))
