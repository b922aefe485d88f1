"""The branching Rainbow network, as it is trained."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fxbt.kernels.forward import NORM_EPSILON, NetworkShape, Weights

# A fifth of the paper's. The noise only regularises here, since every action is tried anyway,
# and at the paper's size it drowns the small gaps between actions.
NOISE_SIGMA = 0.1


def _uniform(generator: torch.Generator, bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


class TrunkLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = _uniform(generator, inputs**-0.5, outputs, inputs)
        self.bias = _uniform(generator, inputs**-0.5, outputs)
        self.gain = nn.Parameter(torch.ones(outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.linear(x, self.weight, self.bias)
        return functional.rms_norm(x, self.gain.shape, self.gain, NORM_EPSILON).relu()


class NoisyLayer(nn.Module):
    """Factorised noise (Fortunato et al. 2018). The caller passes it: there is no train mode."""

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.inputs, self.noise_size = inputs, inputs + outputs
        self.weight = _uniform(generator, inputs**-0.5, outputs, inputs)
        self.bias = _uniform(generator, inputs**-0.5, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), NOISE_SIGMA * inputs**-0.5))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), NOISE_SIGMA * inputs**-0.5))

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and bias under this noise."""
        noise_in, noise_out = noise[: self.inputs], noise[self.inputs :]
        return (
            torch.addcmul(self.weight, self.weight_sigma, noise_out.outer(noise_in)),
            torch.addcmul(self.bias, self.bias_sigma, noise_out),
        )


class Head(NamedTuple):
    """The head under one draw of noise, as two plain layers."""

    weight: Tensor  # [head_width, width]
    bias: Tensor  # [levels, head_width], with the held level's embedding added
    output_weight: Tensor  # [actions, atoms, head_width]
    output_bias: Tensor  # [actions, atoms]

    def logits(self, trunk: Tensor, actions: int | None = None) -> Tensor:
        """[bars, levels, actions, atoms], for the first `actions` actions if given."""
        weight, bias = self.output_weight[:actions], self.output_bias[:actions]
        hidden = (functional.linear(trunk, self.weight).unsqueeze(1) + self.bias).relu()
        logits = functional.linear(hidden, weight.flatten(0, 1), bias.flatten())
        return logits.unflatten(-1, bias.shape)


class Network(nn.Module):
    """The trunk runs once for a bar. Only the head runs once for each held level."""

    support: Tensor

    def __init__(self, shape: NetworkShape, value_range: float, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.shape = shape
        self.trunk = nn.Sequential(
            TrunkLayer(shape.features, shape.width, generator),
            TrunkLayer(shape.width, shape.width, generator),
        )
        self.hidden = NoisyLayer(shape.width, shape.head_width, generator)
        self.level_embedding = _uniform(generator, 0.5, shape.levels, shape.head_width)
        self.output = NoisyLayer(shape.head_width, (1 + shape.actions) * shape.atoms, generator)
        self.noise_size = self.hidden.noise_size + self.output.noise_size
        self.register_buffer("support", torch.linspace(-value_range, value_range, shape.atoms))
        # Start from a bell that the support covers to six deviations. From a flat start, the
        # trunk spends itself on the distribution's shape and can miss a weak signal altogether.
        with torch.no_grad():
            self.output.bias[: shape.atoms] -= 0.5 * (6 * self.support / value_range) ** 2

    def head(self, noise: Tensor) -> Head:
        weight, bias = self.hidden(noise[: self.hidden.noise_size])
        output = self.output(noise[self.hidden.noise_size :])
        return Head(weight, bias + self.level_embedding, *map(self._duel, output))

    def _duel(self, rows: Tensor) -> Tensor:
        """value + advantage - mean advantage is linear, so it is applied to the weights, once."""
        rows = rows.unflatten(0, (-1, self.shape.atoms))
        value, advantages = rows[:1], rows[1:]
        return value + advantages - advantages.mean(0, keepdim=True)

    @torch.no_grad()
    def frozen(self, input_mean: NDArray[np.float32], input_scale: NDArray[np.float32]) -> Weights:
        """The noise-free network with its normalisation, as every runtime takes it."""
        head = self.head(self.support.new_zeros(self.noise_size))
        tensors = {
            "head_weight": head.weight.T,
            "head_bias": head.bias,
            "output_weight": head.output_weight.flatten(0, 1).T,
            "output_bias": head.output_bias.flatten(),
            "support": self.support,
        }
        for index, layer in enumerate(self.trunk):
            for name, tensor in layer.named_parameters():
                tensors[f"trunk{index}_{name}"] = tensor.t()
        weights = {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
        return weights | {"input_mean": input_mean, "input_scale": input_scale}
