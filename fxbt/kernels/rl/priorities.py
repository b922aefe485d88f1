"""Prioritised experience replay, entirely on the device. See priorities.h."""

import numpy as np
from numpy.typing import NDArray

from fxbt.core.arrays import Buffer
from fxbt.kernels import _cpu
from fxbt.kernels.device import Device
from fxbt.kernels.shapes import require_shape


class Priorities:
    """A priority for each slot, which is a training bar or a stored transition."""

    def __init__(self, device: Device, initial: NDArray[np.floating]) -> None:
        """`initial` has a priority for each slot, where 1 is typical and 0 is never drawn.

        One must be above zero by the first sample.
        """
        self._device = device
        self._tiles = -(-len(initial) // _cpu.TILE_SLOTS)
        self._groups = -(-self._tiles // _cpu.GROUP_TILES)
        padded = np.zeros((self._tiles, _cpu.TILE_SLOTS), np.int32)
        padded.reshape(-1)[: len(initial)] = np.rint(initial * _cpu.PRIORITY_ONE)
        if padded.min(initial=0) < 0:
            raise ValueError("priorities cannot be negative")
        self.values = device.upload(padded.reshape(-1))
        self.tile_sums = device.upload(padded.sum(axis=1, dtype=np.int64))
        # Counts the errors that were ignored because they were negative or not finite.
        self._refused = device.upload(np.zeros(1, np.int64))

    def sample(self, batch: int, seed: int, update: Buffer, beta: Buffer) -> tuple[Buffer, Buffer]:
        """Draws `batch` slots, and returns them in ascending order with their importance weights.

        `update` and `beta` are one-element buffers, so that a CUDA graph reads them afresh.
        """
        device, tiles, groups, block = self._device, self._tiles, self._groups, _cpu.GROUP_TILES
        tile_ends, group_ends = device.empty(tiles, np.int64), device.empty(groups, np.int64)
        slots, weights = device.empty(batch, np.int64), device.empty(batch, np.float32)
        device.launch(
            "scan_tiles", self.tile_sums, tiles, tile_ends, group_ends, threads=tiles, block=block
        )
        device.launch("scan_groups", groups, group_ends, threads=block, block=block)
        device.launch(
            "draw_slots",
            *(self.values, tile_ends, tiles, group_ends, seed, update, batch, slots),
            threads=batch,
            block=32,
        )
        device.launch(
            "weigh_draws", self.values, slots, batch, beta, weights, threads=block, block=block
        )
        return slots, weights

    def update(self, slots: Buffer, errors: Buffer, exponent: float) -> None:
        """Sets the priorities of a sample's slots to errors ** exponent."""
        require_shape("errors", errors, len(slots))
        self._device.launch(
            "update_priorities",
            slots,
            errors,
            len(slots),
            exponent,
            self.values,
            self.tile_sums,
            self._refused,
            threads=len(slots),
        )

    def state(self) -> dict[str, Buffer]:
        return {"priorities": self.values, "tile_sums": self.tile_sums, "refused": self._refused}
