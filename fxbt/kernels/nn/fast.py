"""The `fast` runtime: bf16 matrix products, with the rest in fp32 in our kernels."""

import numpy as np
import torch

from fxbt.core.arrays import Buffer
from fxbt.kernels import _cpu
from fxbt.kernels.device import Device
from fxbt.kernels.nn.forward import NetworkShape, Weights
from fxbt.kernels.nn.layers import Operands, Pass, raw
from fxbt.kernels.shapes import require_shape

# The most elements of one layer's output that are held at once. On the CPU they stay in cache.
SLAB_ELEMENTS = {"cpu": 1 << 21, "cuda": 1 << 28}
# fast.cu holds a head's inputs in registers. A wider head goes through memory, as on the CPU.
MAX_FUSED_HEAD_WIDTH = 256
_WARP_BARS: int = _cpu.WARP_BARS
_CHUNK_UNITS: int = _cpu.CHUNK_UNITS


class FastForward:
    """Computes Q values more quickly than `Forward`, and only approximately."""

    def __init__(self, device: Device, shape: NetworkShape, weights: Weights) -> None:
        self._device, self._shape = device, shape
        self._operands = operands = Operands(shape, torch.bfloat16, 1, device.name)

        def fill(target: torch.Tensor, values: np.ndarray) -> None:
            target[tuple(map(slice, values.shape))] = torch.tensor(values)

        *trunk, head, output = (matrix[0] for matrix in operands.matrices)
        for name, matrix, vectors in zip(
            shape.trunk_layers(), trunk, operands.vectors, strict=False
        ):
            fill(matrix, weights[f"{name}_weight"].T)
            fill(vectors[0], np.stack([weights[f"{name}_bias"], weights[f"{name}_gain"]]))
        by_action = shape.actions, shape.atoms
        fill(head, weights["head_weight"].T)
        fill(operands.vectors[-2][0, 1:], weights["head_bias"])
        fill(
            output.unflatten(0, (shape.actions, -1)),
            weights["output_weight"].T.reshape(*by_action, -1),
        )
        fill(operands.vectors[-1][0], weights["output_bias"].reshape(by_action))
        fill(operands.support, weights["support"])
        self._scaling = [device.upload(weights[name]) for name in ("input_mean", "input_scale")]
        self._by_lane = None
        is_small = shape.head_width <= MAX_FUSED_HEAD_WIDTH
        if device.has_tensor_cores and is_small:
            chunks = torch.nn.functional.pad(output, (0, -output.shape[1] % _CHUNK_UNITS))
            tiles = chunks.view(len(output) // _cpu.PACK, _cpu.PACK, -1, _CHUNK_UNITS)
            self._by_lane = tiles.transpose(1, 2).contiguous()

    def __call__(self, features: Buffer) -> Buffer:
        """Q [bars, levels, actions] from raw features [bars, features]."""
        device, shape, bars = self._device, self._shape, len(features)
        require_shape("features", features, bars, shape.features)
        q = device.empty((bars, shape.levels, shape.actions), np.float32)
        logits = self._operands.matrices[-1].shape[1] if self._by_lane is None else 0
        slab = max(1, SLAB_ELEMENTS[device.name] // (shape.levels * max(logits, *shape[:3])))
        for first in range(0, bars, slab):
            slab_features = features[first : first + slab]
            forward = Pass(device, self._operands, len(slab_features))
            forward.by_row(
                "standardise_inputs",
                len(slab_features),
                shape.features,
                slab_features,
                *self._scaling,
                raw(forward.inputs[0]),
            )
            forward.encode()
            self._head(forward, q[first : first + slab])
        return q

    def _head(self, forward: Pass, q: Buffer) -> None:
        """Fills `q` from the head's product, in one tensor-core kernel where that is possible."""
        operands, levels = self._operands, self._shape.levels
        if self._by_lane is None:
            logits = forward.new(1, len(q) * levels, operands.matrices[-1].shape[1])
            forward.spread()
            forward.logits(logits)
            forward.values(logits, q)
        else:
            forward.launch(
                "fast_head",
                *(raw(forward.products[-1]), operands.vectors[-2], raw(self._by_lane)),
                *(operands.vectors[-1], operands.support, q),
                threads=-(-len(q) // _WARP_BARS) * levels * 32,
            )
