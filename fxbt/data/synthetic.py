"""A made-up market with a planted edge, for the demo and for tests of learning."""

import numpy as np
import pyarrow as pa

from fxbt.core.arrays import Floats

TICK_SIZE = 0.25
SIGMA_TICKS = 12.0
PATH_POINTS = 6  # in each bar; the first step is the gap before the open
SIGNAL_MEMORY = 0.96


def synthetic_bars(count: int, seed: int, edge: float) -> pa.Table:
    """Minute bars in which a unit of `signal` moves the next bar by `edge` standard deviations.

    The column `decoy` looks just like it and predicts nothing.
    """
    random = np.random.default_rng(seed)
    signal, decoy = _autoregressive(random, count), _autoregressive(random, count)
    steps = random.normal(0, PATH_POINTS**-0.5, (count, PATH_POINTS))
    steps[1:, 1:] += edge * signal[:-1, None] / (PATH_POINTS - 1)
    path = np.rint(80_000 + SIGMA_TICKS * steps.cumsum()).reshape(steps.shape) * TICK_SIZE
    minutes = np.datetime64("2021-01-01", "ns") + np.arange(count).astype("m8[m]")
    return pa.table(
        {
            "timestamp": pa.array(minutes, pa.timestamp("ns", "UTC")),
            "open": path[:, 0],
            "high": path.max(axis=1),
            "low": path.min(axis=1),
            "close": path[:, -1],
            "volume": random.integers(100, 2000, count),
            "signal": signal,
            "decoy": decoy,
        }
    )


def _autoregressive(random: np.random.Generator, count: int) -> Floats:
    """An autoregressive series of unit variance."""
    decay = SIGNAL_MEMORY ** np.arange(400)
    return np.convolve(random.normal(size=count + 399), decay / np.linalg.norm(decay), "valid")
