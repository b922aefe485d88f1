"""Tests whether the features predict the moves at all, and how small an edge that test would find.

The forecast is fitted without each fold in turn and scored on it. Folds then share training bars,
so the score has no textbook distribution. It is compared with the scores of the same procedure when
each block of dates has the sign of its moves flipped at random. That removes any edge, and keeps
the clustering of volatility and the correlation between instruments.
"""

from typing import NamedTuple

import numpy as np

from fxbt.core.arrays import Floats
from fxbt.train.forecast.fitting import term_chances
from fxbt.train.forecast.panel import Panel
from fxbt.train.forecast.shrinkage import Shrinker, whitened

FOLDS, NULL_DRAWS = 10, 1999
FALSE_ALARMS = 0.05
# Edges of these sizes, in standard errors, are planted in so many of the null's draws.
PLANTED_SIZES, PLANTED_DRAWS = np.arange(0.0, 7), 200
_SLAB_DRAWS = 100


class Evidence(NamedTuple):
    """What the bars say of the forecast."""

    p_value: float  # the share of flipped markets that score as well
    null_t_deviation: float  # of a cross-fitted t-statistic where there is no edge
    visible_t: float  # an edge of this many standard errors passes half the time


def weigh_evidence(panel: Panel, seed: int) -> Evidence:
    scores, chances = panel.scores[:, 0], term_chances(panel)
    whitener, design = whitened(panel.gram, scores)
    shrinker, random = Shrinker(design, chances), np.random.default_rng(seed)
    signs = np.vstack([np.ones(len(scores)), random.choice([-1, 1], (NULL_DRAWS, len(scores)))])
    by_block, folds = scores @ whitener.T, panel.block_folds(FOLDS)
    draws = np.stack([signs[:, folds == k] @ by_block[folds == k] for k in range(FOLDS)], axis=1)

    def cross_fitted(by_fold: Floats) -> Floats:
        """From [draws, folds, rank]: each draw's fall in squared error, and its t-statistic."""
        found, seen = [], np.sqrt(1 - 1 / FOLDS)
        for own in np.split(by_fold, range(_SLAB_DRAWS, len(by_fold), _SLAB_DRAWS)):
            others = (own.sum(1, keepdims=True) - own).reshape(-1, own.shape[2]) / seen
            fits = (shrinker(others).coefficients @ design.T).reshape(own.shape) / seen
            earned, risked = np.sum(fits * own, (1, 2)), np.sum(fits**2, (1, 2)) / FOLDS
            found.append([earned - risked / 2, earned / np.sqrt(risked + 1e-300)])
        return np.hstack(found)

    gains, t_statistics = cross_fitted(draws)
    passing = np.quantile(gains[1:], 1 - FALSE_ALARMS)
    lengths = np.linalg.norm(design, axis=0)
    chances = chances * (lengths > 1e-6 * lengths.max())
    terms = random.choice(len(chances), PLANTED_DRAWS, p=chances / chances.sum())
    edges = (design[:, terms] / lengths[terms]).T[:, None] / FOLDS
    powers = [
        np.mean(cross_fitted(draws[1 : 1 + PLANTED_DRAWS] + size * edges)[0] > passing)
        for size in PLANTED_SIZES
    ]
    return Evidence(
        float(np.mean(gains >= gains[0])),
        max(1.0, float(t_statistics[1:].std())),
        float(np.interp(0.5, np.maximum.accumulate(powers), PLANTED_SIZES)),
    )
