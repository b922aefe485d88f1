"""Fits one network to a committee's mean Q, so that the model runs as fast as a single agent."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fxbt.core.arrays import Floats, Singles
from fxbt.kernels.device import Device
from fxbt.kernels.nn.forward import INPUT_LIMIT, NORM_EPSILON, Forward, NetworkShape, Weights
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.train.adam import Adam
from fxbt.train.cuda_graphs import GraphedUpdate

LEARNING_RATE = 2e-3
# A choice depends only on the differences within a branch, so their common value counts for little.
COMMON_WEIGHT = 0.01
_FIXED = ("input_mean", "input_scale", "support")


def mean_q(
    device: Device, shape: NetworkShape, members: Sequence[Weights], features: Singles
) -> Singles:
    rows = device.upload(features)
    total = sum(Forward(device, shape, weights)(rows) for weights in members)
    return np.asarray(device.download(total) / len(members), np.float32)


def distilled(
    start: Weights,
    shape: NetworkShape,
    space: ActionSpace,
    features: Singles,
    q: Singles,
    forecast_weights: Floats,
    batches: Tensor,
) -> Weights:
    """Moves the weights `start` toward giving `q` for `features`.

    `batches` [updates, batch] picks the rows of each step, and is on the device that does the work.
    As in training, the forecasts that `forecast_weights` make are inputs of their own.
    """
    place = batches.device
    weights = {name: torch.tensor(values, device=place) for name, values in start.items()}
    inputs = (torch.tensor(features, device=place) - weights["input_mean"]) * weights["input_scale"]
    inputs, wanted = inputs.clamp(-INPUT_LIMIT, INPUT_LIMIT), torch.tensor(q, device=place)
    forecasts = torch.tensor(forecast_weights, dtype=torch.float32, device=place)
    on_forecasts = torch.zeros(forecasts.shape[1], shape.width, device=place)
    parameters = [on_forecasts, *(v for name, v in weights.items() if name not in _FIXED)]
    for parameter in parameters:
        parameter.requires_grad_()
    learning_rate = torch.zeros((), device=place)
    adam = Adam(parameters, learning_rate)
    means = torch.block_diag(*(torch.full((n, n), 1 / n) for n in space.branches if n)).to(place)
    # Adam's epsilon must stay small beside the gradient, however small the values are.
    unit = float((wanted - wanted @ means).std()) or 1.0

    def folded() -> dict[str, Tensor]:
        return weights | {"trunk0_weight": weights["trunk0_weight"] + forecasts @ on_forecasts}

    rates = torch.tensor([_learning_rate(step, len(batches)) for step in range(len(batches))])
    # The step is counted on the device, so that a CUDA graph can repeat it.
    rates, step = rates.to(place), torch.zeros(1, dtype=torch.int64, device=place)

    def descend(count: int) -> None:
        for _ in range(count):
            learning_rate.copy_(rates[step][0])
            rows = batches[step][0]
            errors = (_q(folded(), shape, inputs[rows]) - wanted[rows]) / unit
            common = errors @ means
            loss = (errors - common).square().mean() + COMMON_WEIGHT * common.square().mean()
            gradients = torch.autograd.grad(loss, parameters)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient
            adam.step()
            step.add_(1)

    (GraphedUpdate(descend) if batches.is_cuda else descend)(len(batches))
    return {name: values.detach().cpu().numpy() for name, values in folded().items()}


def _learning_rate(step: int, steps: int) -> float:
    return LEARNING_RATE * min(1.0, (step + 1) / 50) * math.cos(math.pi / 2 * step / steps) ** 2


def agreement(q: Singles, wanted: Singles, levels: int) -> float:
    """The share of bars and held levels at which both choose the same exposure."""
    return float(np.mean(q[..., :levels].argmax(-1) == wanted[..., :levels].argmax(-1)))


def _q(weights: dict[str, Tensor], shape: NetworkShape, x: Tensor) -> Tensor:
    """What `Forward` computes, from normalised inputs and with gradients."""
    for index, name in enumerate(shape.trunk_layers()):
        product = torch.addmm(weights[f"{name}_bias"], x, weights[f"{name}_weight"])
        units = functional.rms_norm(product, (shape.width,), weights[f"{name}_gain"], NORM_EPSILON)
        x = x + units.relu() if index > 1 else units.relu()
    hidden = ((x @ weights["head_weight"])[:, None] + weights["head_bias"]).relu().flatten(0, 1)
    # With the bars last, the softmax runs along whole vectors, several times faster on a CPU.
    logits = torch.addmm(weights["output_bias"][:, None], weights["output_weight"].T, hidden.T)
    chances = logits.view(shape.actions, shape.atoms, -1).softmax(1)
    return (weights["support"] @ chances).T.reshape(len(x), shape.levels, shape.actions)
