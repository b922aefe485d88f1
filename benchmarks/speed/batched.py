"""The baseline for a population: one PyTorch model with a model axis, under torch.compile.

Like compiled.py it keeps our kernels for sampling and for the simulator, with their model axis.
"""

import math
from collections.abc import Callable, Sequence
from itertools import count
from unittest.mock import patch

import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.nn import functional

from fxbt.kernels.cuda import Cuda
from fxbt.kernels.lockstep import Lockstep
from fxbt.kernels.nn.forward import NORM_EPSILON
from fxbt.kernels.nn.noise import draw_noise
from fxbt.kernels.rl.targets import counterfactual_targets
from fxbt.model.network import HUBER_DELTA
from fxbt.train.autograd import cross_entropy
from fxbt.train.learner import FIRST_BETA, MAX_GRADIENT_NORM, Learner

Weights = dict[str, Tensor]


class BatchedPopulation:
    """Trains copies of `members`, which must have the default recipe and one shape."""

    def __init__(self, device: Cuda, members: Sequence[Learner]) -> None:
        self._device, self._members, first = device, members, members[0]
        self._train, self._network, self._shape = first._train, first.online, first.online.shape
        self.online = {
            name: torch.stack([own.online.get_parameter(name).detach() for own in members])
            for name, _ in first.online.named_parameters()
        }
        self._target = {name: weights.clone() for name, weights in self.online.items()}
        for weights in self.online.values():
            weights.requires_grad_()
        self.averages, self._squares = (
            [torch.zeros_like(weights) for weights in self.online.values()] for _ in range(2)
        )
        self._inputs = torch.stack([own._inputs for own in members])
        self._rates = torch.tensor([own._train.learning_rate for own in members]).cuda()
        self._updates = torch.zeros(1, dtype=torch.int64).cuda()
        self._beta = torch.full((1,), FIRST_BETA).cuda()
        self._stages = [
            torch.compile(stage, fullgraph=True, dynamic=False)
            for stage in (self._forward, self._losses, self._descend)
        ]
        self._record_kernels()

    def _record_kernels(self) -> None:
        train, shape = self._train, self._shape
        cells = len(self._members), train.batch, shape.levels
        self._q, self._q_next = (
            torch.zeros(*cells, n).cuda() for n in (shape.actions, shape.levels)
        )
        self._probabilities = torch.zeros(*cells, shape.levels, shape.atoms).cuda()
        self._errors = torch.zeros(cells[:2]).cuda()

        def sample(index: int, own: Learner) -> None:
            seed = own._train.seed
            own.target_builder.priorities.sample(train.batch, seed, self._updates, self._beta)
            draw_noise(self._device, seed, self._updates, 2 * self._network.noise_size)

        def simulate(index: int, own: Learner) -> None:
            q, next_step = self._q[index], (self._q_next[index], self._probabilities[index])
            between = q[:0].view(train.batch, 0, *q.shape[1:])
            counterfactual_targets(own._env, self._slots[index], q, between, *next_step)

        def prioritise(index: int, own: Learner) -> None:
            errors, exponent = self._errors[index], train.priority_exponent
            own.target_builder.priorities.update(self._slots[index], errors, exponent)

        self._sample, (*_, self._slots, self._weights, self._noise) = self._together(sample)
        self._simulate, (self._targets, *_) = self._together(simulate)
        self._prioritise, _ = self._together(prioritise)

    def _together(self, work: Callable[[int, Learner], None]) -> tuple[Lockstep, list[Tensor]]:
        """Records each member's launches. The buffers that they make are rows of those returned."""
        stacks, tapes, empty = list[Tensor](), [], self._device.empty
        for index, member in enumerate(self._members):
            made = count()

            def row(
                shape: int | tuple[int, ...],
                dtype: DTypeLike,
                index: int = index,
                made: count = made,
            ) -> Tensor:
                if not index:
                    stacks.append(torch.stack([empty(shape, dtype)] * len(self._members)))
                return stacks[next(made)][index]

            with patch.object(self._device, "empty", row):
                tapes.append(self._device.recorded(lambda i=index, own=member: work(i, own)))
        return Lockstep(self._device, [tapes]), stacks

    def update(self, count: int = 1) -> None:
        forward, losses, descend = self._stages
        for _ in range(count):
            self._sample.repeat(1)
            products, bias = forward()
            self._simulate.repeat(1)
            loss, divergences = losses(products, bias)
            gradients = torch.autograd.grad(loss, list(self.online.values()))
            with torch.no_grad():
                descend(gradients, divergences)
            self._prioritise.repeat(1)

    def _product(self, x: Tensor, weight: Tensor) -> Tensor:
        """cuBLAS is far slower on rows that are not a multiple of 8 long, so they are padded."""
        precision, (outputs, inputs) = self._network.precision, weight.shape[1:]
        weight = functional.pad(weight.to(precision), (0, -inputs % 8, 0, -outputs % 8))
        return functional.pad(x.to(precision), (0, -inputs % 8)) @ weight.mT

    def _output(
        self, weights: Weights, noise: Tensor, x: Tensor, actions: int
    ) -> tuple[Tensor, Tensor]:
        """The first actions' logits without their bias, and that bias."""
        shape = self._shape
        for layer in ("trunk.0", "trunk.1"):
            x = self._product(x, weights[f"{layer}.weight"]) + weights[f"{layer}.bias"][:, None]
            x = functional.rms_norm(x, (shape.width,), eps=NORM_EPSILON)
            x = (x * weights[f"{layer}.gain"][:, None]).relu()

        def noisy(layer: str, own: Tensor) -> tuple[Tensor, Tensor]:
            by_column, by_row = own.tensor_split([weights[f"{layer}.weight"].shape[2]], 1)
            factors = by_row[:, :, None] * by_column[:, None]
            return (
                weights[f"{layer}.weight"] + weights[f"{layer}.weight_sigma"] * factors,
                weights[f"{layer}.bias"] + weights[f"{layer}.bias_sigma"] * by_row,
            )

        def dueling(rows: Tensor) -> Tensor:
            value, advantages = rows.unflatten(1, (-1, shape.atoms)).tensor_split([1], 1)
            return (value + advantages - advantages.mean(1, keepdim=True))[:, :actions]

        of_hidden, of_output = noise.tensor_split([self._network.hidden.noise_size], 1)
        weight, bias = noisy("hidden", of_hidden)
        by_level = bias[:, None] + weights["level_embedding"]
        hidden = (self._product(x, weight)[:, :, None] + by_level[:, None]).relu()
        weight, bias = map(dueling, noisy("output", of_output))
        return self._product(hidden.flatten(1, 2), weight.flatten(1, 2)), bias

    def _logits(self, products: Tensor, bias: Tensor) -> Tensor:
        logits = products[..., : bias[0].numel()].unflatten(-1, bias.shape[1:]) + bias[:, None]
        return logits.unflatten(1, (-1, self._shape.levels))

    def _forward(self) -> tuple[Tensor, Tensor]:
        shape, support, members = self._shape, self._network.support, len(self._members)
        online_noise, target_noise = self._noise.chunk(2, 1)
        own = torch.arange(members, device=support.device)[:, None]
        first = self._output(
            self.online, online_noise, self._inputs[own, self._slots], shape.actions
        )
        with torch.no_grad():
            later = self._inputs[own, self._slots + 1]
            online, target = (
                self._logits(*self._output(weights, noise, later, shape.levels)).softmax(-1)
                for weights, noise in ((self.online, online_noise), (self._target, target_noise))
            )
            self._q.copy_(self._logits(*first).softmax(-1).mul(support).sum(-1))
            self._q_next.copy_(online.mul(support).sum(-1))
            self._probabilities.copy_(target)
        return first

    def _losses(self, products: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities, support = (
            self._logits(products, bias).log_softmax(-1),
            self._network.support,
        )
        targets = self._targets
        q, means = (log_probabilities.exp() * support).sum(-1), (targets * support).sum(-1)
        losses = cross_entropy(targets, log_probabilities)
        total = losses + self._train.huber_weight * functional.huber_loss(
            q, means, "none", HUBER_DELTA
        )
        divergences = losses.detach() - cross_entropy(targets, targets.clamp_min(1e-30).log())
        loss = (self._weights * total.mean((2, 3))).mean(1).sum()
        return loss, divergences.mean((2, 3)).clamp_min(1e-9)

    def _descend(self, gradients: tuple[Tensor, ...], divergences: Tensor) -> None:
        train, steps = self._train, self._updates[0] + 1
        rates = self._rates * (self._updates[0] / train.updates * (math.pi / 2)).cos() ** 2
        norms = sum(gradient.square().flatten(1).sum(1) for gradient in gradients) ** 0.5
        clips = (MAX_GRADIENT_NORM / (norms + 1e-6)).clamp_max(1)
        by_parameter = zip(
            self.online.items(), gradients, self.averages, self._squares, strict=True
        )
        for (name, weights), gradient, average, square in by_parameter:
            by_member = -1, *[1] * (weights.dim() - 1)
            clipped = gradient * clips.view(by_member)
            average.lerp_(clipped, 0.1)
            square.lerp_(clipped * clipped, 0.001)
            moves = average / ((square / (1 - 0.999**steps)).sqrt() + 1e-8)
            weights.sub_(moves * (rates / (1 - 0.9**steps)).view(by_member))
            if name == "trunk.0.weight":
                _shrink_inputs(weights, rates * self._members[0]._shrinkage)
            self._target[name].lerp_(weights, train.target_rate)
        self._updates.add_(1)
        self._beta.copy_(FIRST_BETA + (1 - FIRST_BETA) * self._updates / train.updates)
        self._errors.copy_(divergences / divergences.mean(1, keepdim=True))


def _shrink_inputs(weights: Tensor, most: Tensor) -> None:
    """`shrink_inputs` of train/constraints.py, with a model axis."""
    lengths = weights.norm(dim=1)
    shrunk = (lengths - torch.minimum(most, lengths.amax(1) / 2)[:, None]).relu()
    restored = lengths.norm(dim=1, keepdim=True) / shrunk.norm(dim=1, keepdim=True)
    weights.mul_((shrunk * restored / lengths.clamp_min(1e-12))[:, None])
