"""History before --start warms up rules, features and sizing, and is neither traded nor counted."""

import numpy as np
import pandas as pd
import pytest

import fxbt
from examples.momentum import Momentum
from fxbt.api.request import MarketRequest
from fxbt.api.train import read_markets
from fxbt.data.synthetic import synthetic_bars
from fxbt.feed.history.server import embedded_replay
from fxbt.study.folds import StudyData
from fxbt.train.dataset import split
from tests.helpers import load

DATES = pd.bdate_range("2024-01-01", periods=30, name="date")
OPENS = 100.0 + np.arange(30)
RISING = pd.DataFrame({"open": OPENS, "high": OPENS + 1, "low": OPENS, "close": OPENS + 1}, DATES)
START, LATER = "2024-01-29", "2021-01-02"
SIZED = {"account.max_position": 500, "risk.target_volatility": 0.2, "risk.resize_band": 0}


@pytest.mark.parametrize(("slow", "cold"), [(10, 0), (5, 5)])
def test_a_rule_trades_from_the_start_unless_it_is_told_to_be_cold(slow, cold):
    arguments = {"strategy": f"sma:fast=2,slow={slow}", "start": START}
    warm = fxbt.backtest(RISING, **arguments).summary
    assert (warm["net_pnl"], warm["bars"], warm["buy_and_hold_pnl"]) == (9, 10, 9)
    assert "cold" not in " ".join(warm["warnings"])
    with embedded_replay(load(RISING), "tcp://127.0.0.1:*") as feed:
        assert fxbt.backtest(feed=feed, **arguments).summary["net_pnl"] == 9
    off = fxbt.backtest(RISING, **arguments, settings={"data.warm_up": False}).summary
    assert off["net_pnl"] == cold
    assert f"starts cold, and sits out {slow - 1} of 10 bars" in " ".join(off["warnings"])


@pytest.mark.parametrize("strategy", ["sma", "breakout", "meanrev", Momentum(30), "model"])
def test_it_holds_what_a_run_from_the_first_bar_does(synthetic_file, small_run, strategy):
    chosen = {"strategy": strategy}
    if strategy == "model":
        chosen = {"model": small_run}
    whole = fxbt.backtest(synthetic_file, **chosen).equity.set_index("timestamp")
    later = fxbt.backtest(synthetic_file, **chosen, start=LATER).equity.set_index("timestamp")
    # An agent begins flat, and so may need a few bars to meet its other self.
    first = 10 if strategy == "model" else 1
    assert later["position"].iloc[0] == 0 and later["position"].abs().sum() > 100
    assert later["position"][first:].equals(whole["position"][later.index[first:]])


@pytest.mark.parametrize("more", [{}, SIZED, SIZED | {"risk.kelly_fraction": 0.5}])
def test_a_sweep_warms_up_as_its_backtests_do(device_name, more):
    data, common = synthetic_bars(3000, 2, 0), {"start": LATER, "settings": more}
    grid = {"slow": [20, 900]}
    table = fxbt.sweep(data, strategy="sma", grid=grid, device=device_name, **common).results
    for slow, net_pnl in zip(table["slow"], table["net_pnl"], strict=True):
        assert (
            fxbt.backtest(data, strategy=f"sma:slow={slow}", **common).summary["net_pnl"] == net_pnl
        )


def test_sizing_is_ready_at_the_first_close():
    result = fxbt.backtest(RISING, strategy="hold", start="2024-01-31", settings=SIZED)
    assert result.fills["timestamp"][0] == pd.Timestamp("2024-02-01", tz="UTC")


def test_history_begins_after_a_bar_that_the_strategy_could_not_read():
    data = RISING.assign(want=np.where(np.arange(30) < 5, np.nan, 1))
    assert fxbt.backtest(data, strategy="targets:column=want", start=START).summary["net_pnl"] == 9


def test_a_study_has_warm_features_from_its_first_bar(synthetic_file):
    def read(start):
        request = MarketRequest(synthetic_file, None, None, {}, start, None)
        contexts, series, _, earlier = read_markets(request, warms_up=True)
        return StudyData(contexts, series, earlier)

    whole, later = read(None), read(LATER)
    expected = whole.features[0][0][len(later.earlier[0]) :]
    assert len(later.earlier[0]) == 1440 and np.array_equal(later.features[0][0], expected)
    trained = split(later.contexts, later.series, 0, later.earlier).training[0].features
    assert np.array_equal(trained, expected[: len(trained)])
