"""Noise for noisy layers, as a pure function of the seed and the update."""

import numpy as np

from fxbt.core.arrays import Buffer
from fxbt.kernels.device import Device


def draw_noise(device: Device, seed: int, update: Buffer, count: int) -> Buffer:
    """Draws `count` noise factors. `update` is a one-element buffer with the update's number."""
    factors = device.empty(count, np.float32)
    device.launch("draw_noise", seed, update, count, factors, threads=count)
    return factors
