"""Maps the network's parameters to the fused update's buffers of operands and gradients."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fxbt.kernels.nn.backward import Backward
from fxbt.kernels.nn.layers import Operands
from fxbt.kernels.records import Records, record
from fxbt.model.network import Network

TILE_ELEMENTS = 1024


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    """Moves `tensors` into one buffer, of which they become views."""
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.data = part.view(tensor.shape)
    return flat


def parameter_tiles(
    network: Network, operands: Operands, backward: Backward
) -> tuple[list[Records], list[Records]]:
    """Returns the ParameterTile records of the trunk, and those of the noisy layers.

    A tile tells the kernels where a few rows of a parameter go in a forward pass, and where their
    gradient comes from. The parameters must already be `flattened`. See optimiser.h.
    """
    shape, tiles = network.shape, list[Records]()

    def add(mean: Tensor, sampled: Tensor, gradients: Tensor, /, **more: int) -> None:
        tiles.extend(_cut(mean, sampled, gradients, shape.atoms, more))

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
    return tiles[:plain], tiles[plain:]


def _cut(
    mean: Tensor, sampled: Tensor, gradients: Tensor, atoms: int, fields: dict[str, int]
) -> Iterator[Records]:
    """Cuts one parameter into tiles of whole rows.

    `sampled` is [copies, rows, ...], and `gradients` is [slices, rows, ...].
    """
    rows, columns = atoms if fields.get("is_dueling") else len(mean), mean[0].numel()
    step = max(1, TILE_ELEMENTS // (mean.numel() // rows))
    common = {"sigma": -1, "column_noise": -1, "folds": 1} | fields
    for first in range(0, rows, step):
        yield record(
            "ParameterTile",
            **common,
            first_row=first,
            rows=min(step, rows - first),
            columns=columns,
            mean=mean.storage_offset(),
            drawn=sampled.storage_offset(),
            copy_stride=sampled.stride(0),
            row_stride=sampled.stride(1),
            operand_gradients=gradients.storage_offset(),
            slices=len(gradients),
            slice_stride=gradients.stride(0),
        )
