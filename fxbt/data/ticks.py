"""Converts between prices and whole ticks, and infers a tick size from prices."""

import math
from fractions import Fraction

import numpy as np

from fxbt.core.arrays import Floats, Ints, Mask

# Beyond this a float64 price cannot name a single tick.
MAX_TICKS = 2**50
MAX_DIGITS = 12


def scaled(counts: Ints, unit: Fraction) -> Floats:
    """Multiplies counts by a unit such as a tick or a lot.

    Dividing last gives 1.17035, where multiplying gives 1.1703500000000002.
    """
    product = np.multiply(counts, float(unit.numerator), dtype=np.float64)
    return product if unit.denominator == 1 else product / float(unit.denominator)


def snap(prices: Floats, tick: Fraction) -> tuple[Floats, Mask]:
    """The nearest whole ticks, and which prices were more than float32's rounding away."""
    exact_ticks = prices * float(tick.denominator) / float(tick.numerator)
    ticks = np.rint(exact_ticks)
    return ticks, np.abs(exact_ticks - ticks) > np.clip(np.abs(ticks) * 2.0**-23, 1e-6, 0.05)


def floored(prices: Floats, tick: Fraction) -> tuple[Floats, Mask]:
    """As `snap`, but a price that is off the grid goes down."""
    ticks, off_grid = snap(prices, tick)
    return ticks - (off_grid & (ticks * float(tick) > prices)), off_grid


def infer_tick(prices: Floats) -> float:
    """The coarsest step of at most 1 that every price lies on."""
    values = np.unique(np.abs(prices))
    top_digit = math.floor(math.log10(values[-1])) if values[-1] > 0 else 0
    # Prices that passed through float32, as Yahoo's do, carry noise past their seventh digit.
    single = values.astype(np.float32) if top_digit < 30 else values
    tolerance = 2.0**-23 if np.allclose(single, values, rtol=1e-14, atol=0) else 1e-14
    finest = min(15, max(0, MAX_DIGITS - 1 - top_digit))
    exact_and_short = _decimals(values, 1e-14, min(finest, 8 - top_digit))
    decimals = (
        exact_and_short if exact_and_short is not None else _decimals(values, tolerance, finest)
    )
    if decimals is None:
        return 10.0 ** -min(15, max(0, 8 - top_digit))
    counts = np.rint(np.minimum(values * 10**decimals, MAX_TICKS)).astype(np.int64)
    return float(Fraction(math.gcd(int(np.gcd.reduce(counts)), 10**decimals), 10**decimals))


def _decimals(values: Floats, tolerance: float, most: int) -> int | None:
    """The fewest decimal places, up to `most`, that write every value, or None."""
    for decimals in range(most + 1):
        counts = values * 10**decimals
        if np.all(np.abs(counts - np.rint(counts)) <= tolerance * counts):
            return decimals
    return None
