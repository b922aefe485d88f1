"""Writes the tutorial's CSV: one-minute bars of a SYNTHETIC market with a planted edge.

    python examples/sample_market.py sample.csv
    python examples/sample_market.py noise.csv --no-edge

Prices are a random walk, except that the column `signal` predicts a little of the next bar's
move. With --no-edge it predicts nothing. A profit on these bars says nothing about real markets.
"""

import argparse

import numpy as np
import pandas as pd

DAYS = 60
TICK_SIZE = 0.25
MOVE_TICKS = 12  # the standard deviation of a bar's move
DRIFT_TICKS = 1.5  # what one unit of the signal adds to the next bar's move
SIGNAL_MEMORY = 0.96  # the signal's autocorrelation
STEPS = 6  # prices within each bar


def sample_bars(drift_ticks: float) -> pd.DataFrame:
    random, count = np.random.default_rng(0), DAYS * 24 * 60
    signal = pd.Series(random.normal(size=count)).ewm(alpha=1 - SIGNAL_MEMORY).mean()
    signal /= signal.std()
    steps = random.normal(0, MOVE_TICKS / STEPS**0.5, (count, STEPS))
    # The signal at one close moves the next bar after its open, where an order can still catch it.
    steps[1:, 1:] += drift_ticks * signal.to_numpy()[:-1, None] / (STEPS - 1)
    prices = np.rint(80_000 + steps.cumsum()).reshape(count, STEPS) * TICK_SIZE
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2024-01-01", periods=count, freq="min"),
            "open": prices[:, 0],
            "high": prices.max(axis=1),
            "low": prices.min(axis=1),
            "close": prices[:, -1],
            "volume": random.integers(100, 2000, count),
            "signal": signal.round(4),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a CSV of synthetic one-minute bars.")
    parser.add_argument("file")
    parser.add_argument("--no-edge", action="store_true", help="make prices a pure random walk")
    arguments = parser.parse_args()
    bars = sample_bars(0 if arguments.no_edge else DRIFT_TICKS)
    bars.to_csv(arguments.file, index=False)
    print(f"Wrote {len(bars):,} SYNTHETIC bars to {arguments.file}")
