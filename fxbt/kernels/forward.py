"""The fused forward pass, which gives the same bits on every device and at any batch size."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fxbt.kernels import _cpu
from fxbt.kernels.device import Buffer, Device
from fxbt.kernels.records import record
from fxbt.kernels.shapes import require_shape

INPUT_LIMIT: float = _cpu.INPUT_LIMIT
NORM_EPSILON: float = _cpu.NORM_EPSILON

Weights = Mapping[str, NDArray[np.float32]]


class NetworkShape(NamedTuple):
    features: int
    width: int
    head_width: int
    levels: int
    actions: int
    atoms: int
    blocks: int = 0

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """In the order that `unpack_weights` in forward.h reads them."""
        logits = self.actions * self.atoms
        shapes: dict[str, tuple[int, ...]] = {
            "input_mean": (self.features,),
            "input_scale": (self.features,),
        }
        for layer, inputs in enumerate((self.features, self.width)):
            shapes[f"trunk{layer}_weight"] = (inputs, self.width)
            shapes[f"trunk{layer}_bias"] = shapes[f"trunk{layer}_gain"] = (self.width,)
        shapes |= {
            "head_weight": (self.width, self.head_width),
            "head_bias": (self.levels, self.head_width),
            "output_weight": (self.head_width, logits),
            "output_bias": (logits,),
            "support": (self.atoms,),
        }
        for block in range(self.blocks):
            shapes[f"block{block}_weight"] = (self.width, self.width)
            shapes[f"block{block}_bias"] = shapes[f"block{block}_gain"] = (self.width,)
        return shapes


class Forward:
    def __init__(self, device: Device, shape: NetworkShape, weights: Weights) -> None:
        self._device, self._shape = device, shape
        for name, wanted in shape.weight_shapes().items():
            require_shape(name, weights[name], *wanted)
        flat = np.concatenate([weights[name].reshape(-1) for name in shape.weight_shapes()])
        self._weights = device.upload(flat)
        self._shape_record = device.upload(record("NetworkShape", **shape._asdict()))

    def __call__(self, features: Buffer) -> Buffer:
        """Q [bars, levels, actions] from raw features [bars, features]."""
        device, shape, bars = self._device, self._shape, len(features)
        require_shape("features", features, bars, shape.features)
        workers = min(device.workers, -(-bars // _cpu.TILE_ROWS))
        span = max(shape.features, shape.width, shape.head_width, shape.actions * shape.atoms)
        scratch = device.empty((workers, 3, span, _cpu.TILE_ROWS), np.float32)
        q = device.empty((bars, shape.levels, shape.actions), np.float32)
        device.launch(
            "forward",
            *(self._shape_record, self._weights, features, bars, workers, scratch, span, q),
            threads=workers * 128,
            block=128,
        )
        return q
