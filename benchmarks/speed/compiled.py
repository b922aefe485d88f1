"""The baseline for updates on a GPU: the same learner, with all its PyTorch under torch.compile.

It keeps our kernels for sampling and for the simulator, which PyTorch has no quick form of.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from fxbt.kernels.device import Device
from fxbt.kernels.nn.noise import draw_noise
from fxbt.kernels.rl.targets import counterfactual_targets
from fxbt.model.network import HUBER_DELTA
from fxbt.train.autograd import cross_entropy
from fxbt.train.constraints import shrink_inputs
from fxbt.train.dataset import Dataset
from fxbt.train.learner import FIRST_BETA, MAX_GRADIENT_NORM, Learner


class CompiledLearner(Learner):
    """A learner for the default recipe only. Of the health statistics it keeps only the loss."""

    def __init__(self, device: Device, dataset: Dataset) -> None:
        super().__init__(device, dataset)
        self.loss = torch.zeros((), device=device.name)
        self._beta = torch.full((1,), FIRST_BETA, device=device.name)
        self._stages = [
            torch.compile(stage, fullgraph=True, dynamic=False)
            for stage in (self._forward, self._losses, self._descend)
        ]

    def update(self, count: int = 1) -> None:
        train, (forward, losses, descend) = self._train, self._stages
        for _ in range(count):
            slots, weights = map(
                torch.as_tensor,
                self.target_builder.priorities.sample(
                    train.batch, train.seed, self._updates, self._beta
                ),
            )
            noise = draw_noise(self._device, train.seed, self._updates, 2 * self.online.noise_size)
            products, bias, q, q_next, probabilities_next = forward(slots, torch.as_tensor(noise))
            between = q[:0].view(train.batch, 0, *q.shape[1:])
            targets, _, _ = counterfactual_targets(
                self._env, slots, q, between, q_next, probabilities_next
            )
            loss, divergences = losses(products, bias, torch.as_tensor(targets), weights)
            gradients = torch.autograd.grad(loss, self._parameters)
            with torch.no_grad():
                errors = descend(gradients, divergences)
            self.target_builder.priorities.update(slots, errors, train.priority_exponent)

    def _forward(self, slots: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        """Runs both networks. The logits leave before their bias, so bf16 halves their size."""
        online_noise, target_noise = noise.chunk(2)
        online, precision = self.online.sampled(online_noise), self.online.precision
        levels = self.online.shape.levels
        units = self.online.encode(self._inputs[slots]).to(precision)
        hidden = ((units @ online.weight.to(precision).T).unsqueeze(1) + online.bias).relu()
        weight = online.output_weight.flatten(0, 1).to(precision)
        # cuBLAS is far slower on rows that are not a multiple of 8 long.
        weight = torch.nn.functional.pad(weight, (0, 0, 0, -len(weight) % 8))
        products = hidden.to(precision) @ weight.T
        with torch.no_grad():
            inputs_next = self._inputs[slots + 1]
            q = _logits(products, online.output_bias).softmax(-1).mul(online.support).sum(-1)
            q_next = online.logits(inputs_next, levels).softmax(-1).mul(online.support).sum(-1)
            probabilities = (
                self.target.sampled(target_noise).logits(inputs_next, levels).softmax(-1)
            )
        return products, online.output_bias, q, q_next, probabilities

    def _losses(
        self, products: Tensor, bias: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_probabilities, support = _logits(products, bias).log_softmax(-1), self.online.support
        q, means = (log_probabilities.exp() * support).sum(-1), (targets * support).sum(-1)
        losses = cross_entropy(targets, log_probabilities)
        total = losses + self._train.huber_weight * huber_loss(q, means, "none", HUBER_DELTA)
        divergences = losses.detach() - cross_entropy(targets, targets.clamp_min(1e-30).log())
        return (weights * total.mean((1, 2))).mean(), divergences.mean((1, 2)).clamp_min(1e-9)

    def _descend(self, gradients: tuple[Tensor, ...], divergences: Tensor) -> Tensor:
        train, state, steps = self._train, self._adam.state, self._updates[0] + 1
        rate = train.learning_rate * (self._updates[0] / train.updates * (math.pi / 2)).cos() ** 2
        norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
        clipped = torch._foreach_mul(gradients, (MAX_GRADIENT_NORM / (norm + 1e-6)).clamp_max(1))
        torch._foreach_lerp_(state["exp_avg"], clipped, 0.1)
        torch._foreach_lerp_(state["exp_avg_sq"], torch._foreach_mul(clipped, clipped), 0.001)
        deviations = torch._foreach_sqrt(torch._foreach_div(state["exp_avg_sq"], 1 - 0.999**steps))
        moves = torch._foreach_div(state["exp_avg"], torch._foreach_add(deviations, 1e-8))
        torch._foreach_sub_(self._parameters, torch._foreach_mul(moves, rate / (1 - 0.9**steps)))
        shrink_inputs(self.online.input_weight, rate * self._shrinkage)
        torch._foreach_lerp_(self._target_parameters, self._parameters, train.target_rate)
        self._updates.add_(1)
        self._beta.copy_(FIRST_BETA + (1 - FIRST_BETA) * self._updates / train.updates)
        self.loss.copy_(divergences.mean())
        return divergences / divergences.mean()


def _logits(products: Tensor, bias: Tensor) -> Tensor:
    return products[..., : bias.numel()].unflatten(-1, bias.shape) + bias
