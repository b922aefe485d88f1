"""The deflated Sharpe ratio (Bailey and Lopez de Prado, 2014).

It says how much of the best ratio is left after allowing for the search that found it. Ratios here
are per period, not annual, and a normal kurtosis is 3.
"""

import math
from statistics import NormalDist

EULER_GAMMA = 0.5772156649015329


def expected_best_sharpe(trials: int, variance: float) -> float:
    """The expected best ratio of `trials` strategies with no edge, whose ratios have `variance`."""
    if trials == 1:
        return 0.0
    quantile = NormalDist().inv_cdf
    return math.sqrt(variance) * (
        (1 - EULER_GAMMA) * quantile(1 - 1 / trials)
        + EULER_GAMMA * quantile(1 - 1 / (trials * math.e))
    )


def probabilistic_sharpe(
    sharpe: float, benchmark: float, periods: float, skew: float, kurtosis: float
) -> float:
    """The probability that the true ratio is above `benchmark`."""
    variance = (1 - skew * sharpe + (kurtosis - 1) * sharpe**2 / 4) / (periods - 1)
    return (
        NormalDist().cdf((sharpe - benchmark) / math.sqrt(variance)) if variance > 0 else math.nan
    )
