"""Walk-forward tests of rules and of users' classes."""

import numpy as np
import pytest

import fxbt
from tests.data.universes import SIZED, arguments, make_universe

GRID = {"fast": [2, 8], "slow": [16, 64]}
SETTINGS = SIZED | {"walkforward.first_test": "2016-06-01", "walkforward.folds": 3}


def with_trends(strength):
    made = make_universe(6, 1200)
    for index, (_, own) in enumerate(made.bars.groupby("symbol")):
        wave = strength * (1 + index % 4) * np.sin(np.arange(len(own)) / 25 + index)
        made.bars.loc[own.index, "close"] += wave.round(2)
    return made


@pytest.fixture(scope="module")
def made():
    return with_trends(12)


@pytest.fixture(scope="module")
def tested(made, tmp_path_factory):
    out = tmp_path_factory.mktemp("rule")
    return fxbt.walkforward(**arguments(made, SETTINGS), strategy="sma", grid=GRID, out=out)


def test_a_planted_trend_is_found_and_every_point_is_counted(tested):
    summary = tested.summary
    assert summary["verdict"] == "edge"
    assert summary["start"].startswith("2016-06-01")
    assert summary["trials"] == 4


def test_each_fold_trades_what_a_sweep_of_its_past_ranks_first(made, tested):
    for fold in tested.summary["by_fold"]:
        past = fxbt.sweep(**arguments(made), strategy="sma", grid=GRID, end=fold["seen_end"][:10])
        best = past.results.loc[past.results["sharpe"].idxmax()]
        assert fold["parameters"] == {key: best[key] for key in GRID}
        assert fold["past_sharpe"] == pytest.approx(best["sharpe"])


def test_later_bars_change_no_earlier_choice_or_fill(made, tested, tmp_path):
    bars = made.bars.copy()
    bars.loc[bars["date"] >= "2019-01-01", "close"] *= -1
    given = arguments(made, SETTINGS) | {"data": bars}
    other = fxbt.walkforward(**given, strategy="sma", grid=GRID, out=tmp_path)
    assert other.equity.loc[:"2018-12-30"].equals(tested.equity.loc[:"2018-12-30"])
    assert not other.equity.equals(tested.equity)


def test_noise_is_not_called_an_edge(tmp_path):
    found = fxbt.walkforward(
        **arguments(with_trends(0), SETTINGS), strategy="sma", grid=GRID, out=tmp_path
    )
    assert found.summary["verdict"] != "edge"


class Momentum:
    def __init__(self, window=5):
        self.window = window

    def decide(self, bars):
        return np.sign(bars["close"].diff(self.window)).fillna(0)


def test_a_users_class_gets_the_result_of_the_same_rule(made, tmp_path):
    own, rule = (
        fxbt.walkforward(
            **arguments(made, SETTINGS),
            strategy=strategy,
            grid={"window": [5, 20]},
            out=tmp_path / name,
        )
        for name, strategy in {"own": Momentum, "rule": "momentum"}.items()
    )
    assert own.equity.equals(rule.equity) and len(own.fills) > 100


def test_an_agents_folds_take_markets_that_join_and_leave(made, tmp_path):
    quick = {"train.updates": 10, "walkforward.seeds": 1, "walkforward.folds": 2}
    found = fxbt.walkforward(
        **arguments(made, SETTINGS | quick), config="smoke", out=tmp_path, device="cpu", jobs=1
    )
    assert {"momentum", "trend"} <= found.summary["baselines"].keys()
    assert found.summary["baselines"]["trend"]["sharpe"] > 1
