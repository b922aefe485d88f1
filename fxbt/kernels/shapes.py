"""The check of a buffer's shape, which wrappers make first because kernels index raw memory."""

from fxbt.core.arrays import Buffer


def require_shape(name: str, buffer: Buffer, *shape: int) -> None:
    if tuple(buffer.shape) != shape:
        raise ValueError(f"{name} has shape {tuple(buffer.shape)}, not {shape}")
