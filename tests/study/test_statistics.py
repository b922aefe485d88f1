"""Published figures are from Bailey and Lopez de Prado, 2012 and 2014."""

import math
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from fxbt.engine.deflated_sharpe import expected_best_sharpe
from fxbt.study import statistics, verdict
from fxbt.study.statistics import Moments


def test_the_published_probabilistic_sharpe():
    found = Moments(24, 1.585 / math.sqrt(12), -2.448, 10.164)
    assert found.above(0) == pytest.approx(0.9132343069, abs=1e-9)


@pytest.mark.parametrize(("per_year", "years"), [(250, 2.7311878), (52, 2.8288336)])
def test_the_published_minimum_track_records(per_year, years):
    """An annual ratio of 2 is above 1 with 95% confidence after just this long."""
    found = Moments(years * per_year, 2 / math.sqrt(per_year), 0, 3)
    assert found.above(1 / math.sqrt(per_year)) == pytest.approx(0.95, abs=1e-7)


@pytest.mark.parametrize(
    ("trials", "skew", "kurtosis", "luck", "deflated"),
    [
        (100, -3, 10, 0.11317200, 0.9004),
        (46, -3, 10, 0.10036237, 0.9505),
        (88, 0, 3, 0.11114576, 0.9505),
    ],
)
def test_the_published_deflated_sharpes(trials, skew, kurtosis, luck, deflated):
    assert expected_best_sharpe(trials, 0.002) == pytest.approx(luck, abs=1e-8)
    found = Moments(1250, 2.5 / math.sqrt(250), skew, kurtosis)
    assert found.above(luck) == pytest.approx(deflated, abs=5e-5)


def test_luck_is_what_the_best_of_many_noises_reaches():
    noise = np.random.default_rng(0).normal(size=(200, 50, 400))
    best = (noise.mean(2) / noise.std(2, ddof=1)).max(1)
    found = statistics.moments(noise[0, 0])
    assert found.by_luck(50) == pytest.approx(best.mean(), rel=0.04)
    assert found.deflated(1) == found.above(0) > found.deflated(2)


def test_moments_by_hand():
    found = statistics.moments(np.array([0, 0, 0, 4.0]))
    assert (found.sharpe, found.skew, found.kurtosis) == pytest.approx((0.5, 2 / 3**0.5, 7 / 3))
    assert statistics.moments(np.full(9, 0.01)) is None


def test_the_bootstrap_covers_the_truth_when_returns_are_dependent():
    random, covered = np.random.default_rng(0), []
    for _ in range(40):
        returns = 0.1 + np.convolve(random.normal(size=1002), np.ones(3) / 3**0.5, "valid")
        (low, high), (least, most) = statistics.bootstrap_intervals(returns)
        covered.append((low < 0.1 < high, least < 100 < most, high - low))
    sharpes, sums, width = np.mean(covered, axis=0)
    assert min(sharpes, sums) >= 0.8
    # Independent returns would give 0.124, and these deserve 0.215.
    assert 0.18 < width < 0.24


def pbo(returns, blocks):
    ids = np.arange(returns.shape[1]) * blocks // returns.shape[1]
    sums = [statistics.block_sums(trial, ids, blocks) for trial in returns]
    return statistics.overfitting_probability(np.array(sums))


def test_overfitting_against_the_papers_steps():
    returns, negative = np.random.default_rng(1).normal(size=(6, 8, 10)), []
    for half in combinations(range(8), 4):
        parts = returns[:, half], np.delete(returns, half, axis=1)
        inside, outside = (p.mean((1, 2)) / p.std((1, 2), ddof=1) for p in parts)
        share = (outside <= outside[inside.argmax()]).sum() / (6 + 1)
        negative.append(math.log(share / (1 - share)) < 0)
    assert pbo(returns.reshape(6, -1), 8) == pytest.approx(np.mean(negative))


def test_overfitting_at_its_extremes():
    assert pbo(np.array([[1, 2, -1, -2], [-1, -2, 1, 2.0]]), 2) == 1
    assert math.isnan(pbo(np.zeros((3, 8)), 4))
    noises = np.random.default_rng(2).normal(size=(30, 10, 1000))
    assert np.mean([pbo(noise, 16) for noise in noises]) == pytest.approx(0.5, abs=0.1)
    noises[0, :2] += 0.2
    assert pbo(noises[0], 16) < 0.02


def test_holding_a_rising_market_is_not_timing():
    random = np.random.default_rng(0)
    market, own = random.normal(0.5, 1, 500), random.normal(0, 0.1, 500)
    assert statistics.timing_t(market, market) == 0
    assert statistics.timing_t(0.7 * market + own - own.mean(), market) < 1
    assert statistics.timing_t(0.7 * market + own + 0.1, market) > 10


GOOD = {
    **{"periods": 250, "periods_per_year": 250, "net_pnl": 9.0, "fills": 99, "trades": 40},
    **{"sharpe": 3.0, "deflated_sharpe": 0.99, "sharpe_interval": [1, 5], "timing_t": 3.0},
    **{"trials": 3, "by_fold": [{"net_pnl": 5}, {"net_pnl": 0}, {"net_pnl": 4}]},
}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "edge"),
        ({"periods": 19}, "too little data"),
        ({"trades": 19}, "too little data"),
        ({"trades": 19, "net_pnl": -1}, "no edge"),
        ({"fills": 0, "trades": 0, "net_pnl": 0}, "no edge"),
        ({"deflated_sharpe": 0.94}, "no edge"),
        ({"deflated_sharpe": None}, "no edge"),
        ({"sharpe_interval": [-0.1, 5]}, "no edge"),
        ({"ruined_at": "2024-01-02T00:00:00Z"}, "no edge"),
        ({"timing_t": 1.6}, "no edge"),
        ({"by_fold": [{"net_pnl": 10}, {"net_pnl": -1}]}, "no edge"),
    ],
)
def test_each_test_can_change_the_verdict(change, expected):
    figures = SimpleNamespace(**{"ruined_at": None} | GOOD | change)
    figures.by_fold = [SimpleNamespace(**fold) for fold in figures.by_fold]
    assert verdict.verdict_of(verdict.walkforward_reasons(figures)) == expected
