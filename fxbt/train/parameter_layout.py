"""Maps the network's parameters to the fused update's buffers of operands and gradients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fxbt.kernels.nn.backward import Backward
from fxbt.kernels.nn.layers import Operands, span
from fxbt.kernels.records import Records, copied, record, stacked
from fxbt.model.network import Network

# A thread takes four elements of a tile, or every action's weight for one.
TILE_ELEMENTS, DUELING_TILE_ELEMENTS = 1024, 256


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    """Moves `tensors` into one buffer of whole packs, of which they become views."""
    sizes = [tensor.numel() for tensor in tensors]
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    flat = torch.nn.functional.pad(flat, (0, span(len(flat)) - len(flat)))
    for tensor, part in zip(tensors, flat[: sum(sizes)].split(sizes), strict=True):
        tensor.data = part.view(tensor.shape)
    return flat


def parameter_tiles(
    network: Network, operands: Operands, backward: Backward
) -> tuple[Records, Records]:
    """Returns the ParameterTile records of the trunk, and those of the noisy layers.

    A tile tells the kernels where a few rows of a parameter go in a forward pass, and where their
    gradient comes from. The parameters must already be `flattened`. See optimiser.h.
    """
    shape, tiles = network.shape, list[Records]()

    def add(mean: Tensor, sampled: Tensor, gradients: Tensor, /, **more: int) -> None:
        tiles.append(_cut(mean, sampled, gradients, shape.atoms, more))

    for index, layer in enumerate(network.layers):
        add(layer.weight, operands.matrices[index], backward.matrices[index], is_operand=1)
        sums = backward.vectors[index][:, 0].unflatten(1, (2, -1))
        for row, vector in enumerate((layer.bias, layer.gain)):
            add(vector, operands.vectors[index][:, row], sums[:, row])

    plain = len(tiles)
    by_level = backward.vectors[-2][:, 0].unflatten(1, (shape.levels, -1))
    add(network.level_embedding, operands.vectors[-2][:, 1:], by_level)
    first_noise = 0
    for index, noisy in ((-2, network.hidden), (-1, network.output)):
        common = {"row_noise": first_noise + noisy.inputs, "is_dueling": int(index == -1)}
        add(
            noisy.weight,
            operands.matrices[index],
            backward.matrices[index],
            **common,
            is_operand=1,
            sigma=int(noisy.weight_sigma.storage_offset()),
            column_noise=first_noise,
        )
        # All levels share the head's bias, so each one's sum is another slice of its gradient.
        folds = {"folds": shape.levels, "fold_stride": by_level.stride(1)} if index == -2 else {}
        add(
            noisy.bias,
            operands.vectors[index].flatten(1),
            backward.vectors[index][:, 0],
            **common,
            **folds,
            sigma=int(noisy.bias_sigma.storage_offset()),
        )
        first_noise += noisy.noise_size
    return stacked(tiles[:plain]), stacked(tiles[plain:])


def _cut(
    mean: Tensor, sampled: Tensor, gradients: Tensor, atoms: int, fields: dict[str, int]
) -> Records:
    """Cuts one parameter into tiles of whole rows.

    `sampled` is [copies, rows, ...], and `gradients` is [slices, rows, ...].
    """
    is_dueling, columns = fields.get("is_dueling"), mean[0].numel()
    rows = atoms if is_dueling else len(mean)
    step = max(1, (DUELING_TILE_ELEMENTS if is_dueling else TILE_ELEMENTS) // columns)
    common = record(
        "ParameterTile",
        **{"sigma": -1, "column_noise": -1, "folds": 1} | fields,
        columns=columns,
        mean=mean.storage_offset(),
        drawn=sampled.storage_offset(),
        copy_stride=sampled.stride(0),
        row_stride=sampled.stride(1),
        operand_gradients=gradients.storage_offset(),
        slices=len(gradients),
        slice_stride=gradients.stride(0),
    )
    firsts = np.arange(0, rows, step)
    tiles = copied(common, np.zeros_like(firsts))
    tiles["first_row"], tiles["rows"] = firsts, np.minimum(step, rows - firsts)
    return tiles
