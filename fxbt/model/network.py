"""The default network, a branching Rainbow DQN, in the torch form that is trained."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fxbt.kernels.nn.forward import NORM_EPSILON, NetworkShape, Weights

# A residual block starts by adding little, so that depth does not slow the first updates.
FIRST_BLOCK_GAIN = 0.1
HUBER_DELTA = 3.0  # in bar volatilities: wide, so that the loss on mean Q still seeks the mean


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, precision: torch.dtype) -> Tensor:
    """A linear layer with only its product in `precision`. The bias and the result are fp32."""
    if precision == torch.float32:
        return functional.linear(x, weight, bias)
    product = functional.linear(x.to(precision), weight.to(precision))
    return product.float() if bias is None else product + bias


def _uniform(generator: torch.Generator, bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


class TrunkLayer(nn.Module):
    """A linear layer, followed by RMS normalisation and a ReLU."""

    def __init__(
        self, inputs: int, outputs: int, generator: torch.Generator, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.weight = _uniform(generator, inputs**-0.5, outputs, inputs)
        self.bias = _uniform(generator, inputs**-0.5, outputs)
        self.gain = nn.Parameter(torch.full((outputs,), gain))

    def forward(self, x: Tensor, precision: torch.dtype) -> Tensor:
        x = _linear(x, self.weight, self.bias, precision)
        return functional.rms_norm(x, self.gain.shape, self.gain, NORM_EPSILON).relu()


class NoisyLayer(nn.Module):
    """A linear layer's parameters with factorised noise (Fortunato et al. 2018).

    The caller passes the noise, so there is no training mode.
    """

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator, sigma: float) -> None:
        super().__init__()
        self.inputs, self.noise_size = inputs, inputs + outputs
        self.weight = _uniform(generator, inputs**-0.5, outputs, inputs)
        self.bias = _uniform(generator, inputs**-0.5, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma * inputs**-0.5))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma * inputs**-0.5))

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the weight and the bias under this noise."""
        noise_in, noise_out = noise[: self.inputs], noise[self.inputs :]
        return (
            torch.addcmul(self.weight, self.weight_sigma, noise_out.outer(noise_in)),
            torch.addcmul(self.bias, self.bias_sigma, noise_out),
        )


class SampledNetwork(NamedTuple):
    """The network under one sample of noise, with its head as two plain layers."""

    network: "Network"
    weight: Tensor  # [head_width, width]
    bias: Tensor  # [levels, head_width], with the held level's embedding added
    output_weight: Tensor  # [actions, atoms, head_width]
    output_bias: Tensor  # [actions, atoms]

    @property
    def support(self) -> Tensor:
        return self.network.support

    def logits(
        self, inputs: Tensor, actions: int | None = None, held: Tensor | None = None
    ) -> Tensor:
        """Returns logits [bars, levels, actions, atoms].

        With `actions`, only that many of the first actions are computed. With `held`, only each
        bar's held level is.
        """
        return self.head_logits(self.network.encode(inputs), actions, held)

    def head_logits(self, encoded: Tensor, actions: int | None, held: Tensor | None) -> Tensor:
        weight, bias = self.output_weight[:actions], self.output_bias[:actions]
        precision = self.network.precision
        level_bias = self.bias
        if held is not None:
            # A product, because the gradient of an index is summed with atomics.
            is_held = held[:, None, None] == torch.arange(len(level_bias), device=held.device)
            level_bias = is_held.float() @ level_bias
        shared = _linear(encoded, self.weight, None, precision)
        hidden = (shared.unsqueeze(1) + level_bias).relu()
        logits = _linear(hidden, weight.flatten(0, 1), bias.flatten(), precision)
        return logits.unflatten(-1, bias.shape)

    def q(self, inputs: Tensor, actions: int | None = None, held: Tensor | None = None) -> Tensor:
        return self.logits(inputs, actions, held).softmax(-1) @ self.support


class Network(nn.Module):
    """A trunk that encodes a bar, and a noisy, dueling, distributional head.

    The trunk runs once for a bar. Only the head runs once for each held level.
    """

    support: Tensor

    def __init__(
        self,
        shape: NetworkShape,
        value_range: float,
        seed: int,
        noise: float = 0.1,
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.shape, self.precision = shape, precision
        self._trunk = [
            TrunkLayer(inputs, shape.width, generator) for inputs in (shape.features, shape.width)
        ]
        self._blocks = [
            TrunkLayer(shape.width, shape.width, generator, FIRST_BLOCK_GAIN)
            for _ in range(shape.blocks)
        ]
        self.trunk, self.blocks = nn.ModuleList(self._trunk), nn.ModuleList(self._blocks)
        self.hidden = NoisyLayer(shape.width, shape.head_width, generator, noise)
        self.level_embedding = _uniform(generator, 0.5, shape.levels, shape.head_width)
        self.output = NoisyLayer(
            shape.head_width, (1 + shape.actions) * shape.atoms, generator, noise
        )
        self.noise_size = self.hidden.noise_size + self.output.noise_size
        self.register_buffer("support", torch.linspace(-value_range, value_range, shape.atoms))
        # Start from a bell that the support covers to six deviations. From a flat start, the
        # trunk spends itself on the distribution's shape and can miss a weak signal altogether.
        with torch.no_grad():
            self.output.bias[: shape.atoms] -= 0.5 * (6 * self.support / value_range) ** 2

    @property
    def input_weight(self) -> Tensor:
        return self._trunk[0].weight

    @property
    def layers(self) -> list[TrunkLayer]:
        return self._trunk + self._blocks

    def hidden_matrices(self) -> list[Tensor]:
        """Returns the weights that `train.spectral_limit` applies to."""
        return [*(layer.weight for layer in self.layers), self.hidden.weight]

    def encode(self, x: Tensor) -> Tensor:
        for layer in self._trunk:
            x = layer(x, self.precision)
        for block in self._blocks:
            x = x + block(x, self.precision)
        return x

    def sampled(self, noise: Tensor) -> SampledNetwork:
        """Returns the network under this noise, which has `noise_size` elements."""
        weight, bias = self.hidden(noise[: self.hidden.noise_size])
        output = self.output(noise[self.hidden.noise_size :])
        return SampledNetwork(self, weight, bias + self.level_embedding, *map(self._duel, output))

    def _duel(self, rows: Tensor) -> Tensor:
        """Folds the dueling combination into the output layer's weight or bias.

        Value + advantage - mean advantage is linear, so it can be applied to the weights, once.
        """
        rows = rows.unflatten(0, (-1, self.shape.atoms))
        value, advantages = rows[:1], rows[1:]
        return value + advantages - advantages.mean(0, keepdim=True)

    @torch.no_grad()
    def frozen(self, input_mean: NDArray[np.float32], input_scale: NDArray[np.float32]) -> Weights:
        """Returns the noise-free weights with this normalisation, as every runtime takes them."""
        head = self.sampled(self.support.new_zeros(self.noise_size))
        tensors = {
            "head_weight": head.weight.T,
            "head_bias": head.bias,
            "output_weight": head.output_weight.flatten(0, 1).T,
            "output_bias": head.output_bias.flatten(),
            "support": self.support,
        }
        for kind, layers in (("trunk", self._trunk), ("block", self._blocks)):
            for index, layer in enumerate(layers):
                tensors |= {f"{kind}{index}_{name}": v.t() for name, v in layer.named_parameters()}
        # In one piece, since each download waits for the device.
        joined = torch.cat([tensor.flatten() for tensor in tensors.values()]).cpu()
        parts = zip(
            tensors.items(), joined.split([t.numel() for t in tensors.values()]), strict=True
        )
        weights = {name: part.view(tensor.shape).numpy().copy() for (name, tensor), part in parts}
        return weights | {"input_mean": input_mean, "input_scale": input_scale}
