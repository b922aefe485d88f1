"""Momentum, trend, carry and blends, against pandas."""

import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt.data.market import BarSeries
from fxbt.kernels.device import Cpu
from fxbt.strategies.assignment import parse_strategy
from fxbt.strategies.blend import BlendSpec
from tests.helpers import SYNTHETIC, make_bars, make_context, make_settings

CONTEXT = make_context(make_settings(risk={"bars_per_year": 256}), 86_400 * 10**9)


def walk(count, seed=0):
    random = np.random.default_rng(seed)
    closes = random.normal(0, 50, count).cumsum().round()
    return BarSeries(
        make_bars(*closes[:, None].repeat(4, 1)), {"carry": random.normal(99, 400, count)}
    )


def built(text):
    specs = list(map(parse_strategy, text.split()))
    return (BlendSpec(specs) if specs[1:] else specs[0]).build_live(CONTEXT, Cpu())


def mean(values, span):
    """An exponential mean that starts as a plain one."""
    plain = (span + 1) // 2
    return (
        pd.concat([values[:plain].expanding().mean()[-1:], values[plain:]])
        .ewm(span=span, adjust=False)
        .mean()
    )


def test_the_rules_match_pandas():
    series = walk(1500)
    closes = pd.Series(series.bars["close_ticks"], dtype=float)
    volatility = mean(closes.diff()[1:] ** 2, 60) ** 0.5
    assert built("momentum").decide(series).tolist() == np.sign(closes.diff(256)).fillna(0).tolist()
    carry = mean(pd.Series(series.extra["carry"]), 60) / (16 * volatility) * 1.5
    np.testing.assert_allclose(
        built("carry").decide(series)[40:], carry[carry.index >= 40].clip(-1, 1)
    )
    crossover = ((mean(closes, 8) - mean(closes, 32)) / volatility).loc[40:]
    found = built("trend:speeds=1").decide(series)[40:]
    ratios = (found / crossover)[np.abs(found) < 1]
    assert ratios.min() > 0 and ratios.std() < 1e-9


@pytest.mark.parametrize("text", ["trend", "trend:fast=2,ratio=3,speeds=2"])
def test_trend_is_at_full_exposure_two_deviations_out(text):
    exposures = built(text).decide(walk(200_000))
    assert np.median(np.abs(exposures)) == pytest.approx(0.6745 / 2, rel=0.08)


@pytest.mark.parametrize("text", ["momentum:window=9", "trend", "carry", "trend sma:fast=2,slow=5"])
def test_chunks_and_restarts_change_no_bit(text):
    series, state, parts = walk(200), built(text).save_state(), []
    for chunk in series.split(7):
        (rule := built(text)).restore_state(state)
        parts.append(rule.decide(chunk))
        state = rule.save_state()
    assert np.concatenate(parts).tolist() == built(text).decide(series).tolist()
    assert np.concatenate(parts).any()


def test_a_blend_is_the_weighted_mean():
    series = walk(300)
    expected = (3 * built("trend").decide(series) + built("carry").decide(series)) / 4
    np.testing.assert_allclose(built("trend:weight=3 carry").decide(series), expected)


def test_an_agent_blends_with_a_rule(small_run, synthetic_file):
    def positions(**given):
        settings = SYNTHETIC | {"account.max_position": 4}
        found = fxbt.backtest(synthetic_file, **given, settings=settings, device="cpu")
        return found.equity["position"]

    blended = positions(model=small_run.path, strategy="hold")
    assert (blended.min(), blended.max()) == (0, 4)
    assert np.corrcoef(blended, positions(model=small_run.path))[0, 1] > 0.8
    by_name = positions(strategy=[f"model:path={small_run.path}", "hold"])
    assert by_name.equals(blended)


@pytest.mark.parametrize("text", ["trend:weight=-1 carry", "trend:weight=0 carry:weight=0"])
def test_weights_that_make_no_mean_are_refused(text):
    with pytest.raises(fxbt.InputError, match="weight"):
        built(text)
