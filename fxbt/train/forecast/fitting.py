"""Fits the forecast that teaches a committee. docs/reference/agent.md describes it."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fxbt.core.arrays import Floats
from fxbt.train.forecast.panel import Panel
from fxbt.train.forecast.shrinkage import shrunk_coefficients

# With no edge, this is the most chance that any product of two inputs joins the terms.
PAIR_FALSE_ALARMS, MAX_PAIRS = 0.002, 4
# What a user brings is far more likely to predict than one of the built-in features.
OWN_PREFIXES, OWN_CHANCE = ("column:", "scaled:", "scaled_average:", "instrument:", "feature:"), 0.6
# Means and ranks across instruments nearly repeat each other, and the other features here say
# nothing of a direction. Each is expected to add less.
MINOR_PREFIXES = ("group_", "universe_", "volatility_", "volume_", "session_", "range", "adx")
OWN_SCALE, MINOR_SCALE = 1.5, 0.5
# Edges fade, so the first bars count this much beside the last. That gives up 13% of the sample.
OLDEST_WEIGHT = 0.25


@dataclass(frozen=True)
class Forecast:
    """Coefficients on a panel's terms, for moves in volatilities a bar."""

    by_horizon: Floats  # [horizons, terms]
    blended: Floats  # [terms]
    gram: Floats  # the mean product of each two terms

    @classmethod
    def on_folds(cls, panel: Panel, folds: int) -> list["Forecast"]:
        """The forecast from all the bars, and then those that each leave one fold out."""
        weights = OLDEST_WEIGHT ** np.linspace(1, 0, panel.block_count)
        grams, scores = panel.grams(folds, weights), panel.scores * weights[:, None, None]
        return [
            cls._fitted(
                panel,
                grams[np.arange(folds) != fold].sum(0),
                scores[panel.block_folds(folds) != fold],
            )
            for fold in range(-1, folds)
        ]

    @classmethod
    def _fitted(cls, panel: Panel, gram: Floats, scores: Floats) -> "Forecast":
        scales, chances = np.array(list(map(_prior_scale, panel.term_names))), term_chances(panel)
        by_horizon = scales * [
            shrunk_coefficients(gram * np.outer(scales, scales), own * scales, chances)
            for own in scores.swapaxes(0, 1)
        ]
        # The mean over horizons favours what lasts. It is then scaled to the next bar's move, which
        # is what costs are weighed against.
        mean = by_horizon.mean(0)
        size = mean @ gram @ mean
        scale = np.clip(by_horizon[0] @ gram @ mean / size, 1, len(by_horizon)) if size else 1.0
        constant = len(panel.names)
        return cls(by_horizon, scale * mean, gram / gram[constant, constant])

    @property
    def deviation(self) -> float:
        """The root mean square of the blended forecast."""
        return float(np.sqrt(np.maximum(0.0, self.blended @ self.gram @ self.blended)))

    def input_weights(self, features: int) -> Floats:
        """Weights [features, horizons] that make each horizon's linear part an input of size 1."""
        linear, gram = self.by_horizon[:, :features], self.gram[:features, :features]
        sizes = np.sqrt(np.einsum("hi,ij,hj->h", linear, gram, linear).clip(0))
        return np.divide(linear.T, sizes, out=np.zeros_like(linear.T), where=sizes > 0)

    def term_shares(self) -> Floats:
        """Each term's share of the blended forecast's mean square. They add up to 1."""
        return self.blended * (self.gram @ self.blended) / (self.deviation**2 or 1.0)


def _prior_scale(term: str) -> float:
    """The prior deviation of a term's small effect, beside the usual one."""
    if term.startswith(OWN_PREFIXES):
        return OWN_SCALE
    return MINOR_SCALE if term.startswith(MINOR_PREFIXES) else 1.0


def term_chances(panel: Panel) -> Floats:
    """How likely each term is, beforehand, to be the one with a large effect."""
    is_own = np.array([name.startswith(OWN_PREFIXES) for name in panel.term_names])
    own, others = max(1, int(is_own.sum())), int(np.sum(~is_own))
    return np.where(
        is_own, max(OWN_CHANCE / own, (1 - OWN_CHANCE) / others), (1 - OWN_CHANCE) / others
    )


def with_interactions(panel: Panel) -> Panel:
    """Adds the products of two inputs that predict what the other terms leave, beyond doubt."""
    features = len(panel.names)
    least_t = NormalDist().inv_cdf(1 - PAIR_FALSE_ALARMS / (features * (features + 1)))
    for _ in range(MAX_PAIRS):
        fit = np.linalg.lstsq(panel.gram, panel.scores[:, 0].sum(0), rcond=1e-7)[0]
        residuals = panel.moves - panel.predicted(fit)
        sums, squares = np.zeros((2, features, features))
        for rows in panel.rows_by_block:
            inputs = panel.inputs[rows]
            score = inputs.T @ (inputs * residuals[rows, None])
            sums += score
            squares += np.square(score, dtype=np.float64)
        t = np.triu(np.abs(sums) / np.sqrt(squares + 1e-30))
        for known in panel.pairs:
            t[known] = 0
        if t.max() < least_t:
            break
        one, other = np.unravel_index(t.argmax(), t.shape)
        panel = panel.with_pair((int(one), int(other)))
    return panel
