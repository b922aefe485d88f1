"""The training bars as a regression: inputs, the moves that followed, and blocks of dates."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from fxbt.core.arrays import Floats, Ints, Singles
from fxbt.data.features.pipeline import feature_names
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.kernels import _cpu
from fxbt.kernels.nn.forward import INPUT_LIMIT
from fxbt.train.dataset import DatasetPart

# The mean lengths of the exponential windows over which the moves ahead are averaged.
HORIZONS_BARS = (1, 5, 20, 60)
MAX_MOVE_SIGMAS = 8.0
# A block should hold this many closes, since markets that close at different hours move together
# across two dates.
BLOCK_CLOSES, MIN_BLOCKS, MAX_BLOCKS = 10, 32, 1000
# A normal variable's kurtosis is 3.
HEAVY_KURTOSIS = 4.5
_OF_COLUMN = re.compile(r"(^|:)(column|scaled|scaled_average|feature):")


def tradable_moves(series: BarSeries, volatility_ticks: Singles) -> Singles:
    """What a decision at each close earns, from the next open to the one after, in volatilities."""
    opens_ticks = series.bars["open_ticks"] + series.bars["adjust_ticks"]
    moves = np.zeros(len(series), np.float32)
    moves[:-2] = np.diff(opens_ticks)[1:] / volatility_ticks[:-2]
    return moves.clip(-MAX_MOVE_SIGMAS, MAX_MOVE_SIGMAS)


def tamed(inputs: Singles, names: Sequence[str]) -> Singles:
    """Levels off each input from a user's column whose heavy tails would decide its fit."""
    own = [i for i, name in enumerate(names) if _OF_COLUMN.search(name)]
    sample = inputs[:: -(-len(inputs) // CHUNK_BARS), own].astype(np.float64)
    sample -= sample.mean(0)
    is_heavy = np.mean(sample**4, 0) > HEAVY_KURTOSIS * np.mean(sample**2, 0) ** 2
    if not (heavy := np.array(own, int)[is_heavy]).size:
        return inputs
    inputs, levelled = inputs.copy(), np.tanh(inputs[:, heavy])
    levelled -= levelled.mean(0, np.float64)
    inputs[:, heavy] = (levelled / levelled.std(0, np.float64)).clip(-INPUT_LIMIT, INPUT_LIMIT)
    return inputs


def date_blocks(close_ns: Ints) -> Ints:
    """Numbers runs of closes that hold about as many bars each. One close is never split."""
    _, close_of, counts = np.unique(close_ns, return_inverse=True, return_counts=True)
    blocks = min(max(len(counts) // BLOCK_CLOSES, MIN_BLOCKS), MAX_BLOCKS)
    by_close = (counts.cumsum() - counts) * blocks // len(close_ns)
    return np.unique(by_close, return_inverse=True)[1][close_of]


@dataclass(frozen=True)
class Panel:
    """All instruments' bars, end to end.

    The terms of the regression are the inputs, a constant, and the products of `pairs` of inputs.
    """

    inputs: Singles  # [bars, features], normalised
    moves: Singles
    blocks: Ints
    counts: Sequence[int]  # of each instrument's bars
    names: Sequence[str]  # of the features
    pairs: Sequence[tuple[int, int]] = ()

    @classmethod
    def of(cls, parts: Sequence[DatasetPart], inputs: Singles) -> "Panel":
        names = feature_names(parts[0].context.settings.features)
        return cls(
            tamed(inputs, names),
            np.concatenate([tradable_moves(part.series, part.volatility_ticks) for part in parts]),
            date_blocks(np.concatenate([part.series.bars["close_ns"] for part in parts])),
            [len(part.series) for part in parts],
            names,
        )

    @property
    def term_names(self) -> list[str]:
        products = (f"{self.names[one]} x {self.names[other]}" for one, other in self.pairs)
        return [*self.names, "drift", *products]

    @cached_property
    def block_count(self) -> int:
        return int(self.blocks.max()) + 1

    @property
    def legs(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *self.counts]).tolist())]

    def with_pair(self, pair: tuple[int, int]) -> "Panel":
        return replace(self, pairs=[*self.pairs, pair])

    def block_folds(self, folds: int) -> Ints:
        """The fold of each block, when time is cut into so many."""
        return np.arange(self.block_count) * folds // self.block_count

    def terms(self, rows: slice | Ints) -> Singles:
        inputs = self.inputs[rows]
        products = [inputs[:, one] * inputs[:, other] for one, other in self.pairs]
        more = np.stack([np.ones(len(inputs), np.float32), *products], axis=1)
        return np.hstack([inputs, more.clip(-INPUT_LIMIT, INPUT_LIMIT)])

    def predicted(self, coefficients: Floats) -> Singles:
        """Each bar's terms times these coefficients."""
        single = coefficients.astype(np.float32)
        features = len(self.names)
        predicted = self.inputs @ single[:features] + single[features]
        for (one, other), weight in zip(self.pairs, single[features + 1 :], strict=True):
            product = self.inputs[:, one] * self.inputs[:, other]
            predicted += weight * product.clip(-INPUT_LIMIT, INPUT_LIMIT)
        return predicted

    def __len__(self) -> int:
        return len(self.moves)

    @cached_property
    def rows_by_block(self) -> list[Ints]:
        order = np.argsort(self.blocks, kind="stable")
        return np.split(order, np.bincount(self.blocks).cumsum()[:-1])

    def grams(self, folds: int, block_weights: Floats | None = None) -> Floats:
        """The terms' products summed over each fold, as [folds, terms, terms]."""
        grams = np.zeros((folds, *[len(self.term_names)] * 2))
        for block, fold in enumerate(self.block_folds(folds)):
            terms = self.terms(self.rows_by_block[block]).astype(np.float64)
            grams[fold] += terms.T @ terms * (1 if block_weights is None else block_weights[block])
        return grams

    @cached_property
    def gram(self) -> Floats:
        """The terms' products summed over all the bars."""
        return self.grams(1)[0]

    @cached_property
    def scores(self) -> Floats:
        """The terms times the moves ahead, as [blocks, horizons, terms]. scores.h explains them."""
        weights = 1 / np.array(HORIZONS_BARS, np.float64)
        scores = np.zeros((self.block_count, len(weights), len(self.term_names)))
        for leg in self.legs:
            averages = np.zeros(scores.shape[1:])
            for rows in _slabs(leg):
                terms = self.terms(rows)
                _cpu.add_block_scores(
                    *(terms, self.moves[rows], self.blocks[rows], *terms.shape),
                    *(weights, len(weights), averages, scores),
                )
        return scores


def _slabs(rows: slice) -> Iterator[slice]:
    for first in range(rows.start, rows.stop, CHUNK_BARS):
        yield slice(first, min(first + CHUNK_BARS, rows.stop))
