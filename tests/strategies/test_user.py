import numpy as np
import pytest

import fxbt
from fxbt.core.errors import InputError
from tests.engine.test_sweep import MOMENTUM
from tests.helpers import SYNTHETIC


class Formula:
    def __init__(self, formula):
        self.formula = formula

    def decide(self, bars):
        return self.formula(bars)


@pytest.fixture(scope="module")
def data(synthetic_file):
    return fxbt.load(synthetic_file, end="2021-01-03")


def test_a_users_class_can_equal_a_built_in_rule(data):
    def cross(bars):
        fast, slow = (bars["close"].rolling(n).sum() for n in (10, 30))
        return np.where(slow.isna(), np.nan, np.where(3 * fast > slow, 1, -1))

    mine, built_in = (fxbt.backtest(data, strategy=s).summary for s in (Formula(cross), "sma"))
    assert mine["ledger_sha256"] == built_in["ledger_sha256"]


def test_it_sees_bars_up_to_the_decision_and_the_files_other_columns(data):
    seen = []
    fxbt.backtest(data, strategy=Formula(lambda bars: seen.append(bars) or np.zeros(len(bars))))
    assert list(seen[0]) == ["open", "high", "low", "close", "volume", "signal", "decoy"]
    assert next(bars for bars in seen if len(bars) == 4).equals(data.bars[:4])


@pytest.mark.parametrize(
    ("formula", "bar"),
    [
        (lambda b: np.sign(b["close"].shift(-1) - b["close"]), "0 "),
        (lambda b: b["close"] > b["close"].mean(), r"\d+ "),
        (lambda b: b["close"] / b["close"].max(), r"\d+ "),
        (lambda b: b["close"].rolling(9, center=True).mean() > b["close"], r"\d+ "),
        # A single peek, far in, that turns on a trade or keeps one on for a bar.
        (lambda b: np.r_[np.arange(len(b))[1:], 0] == 1778, r"1777 \(2021-01-02T05:37:00Z\)"),
        (lambda b: np.arange(len(b)) < 1500 + (len(b) > 1501), "1500 "),
    ],
)
def test_look_ahead_is_refused_with_the_first_bar_that_differs(data, formula, bar):
    with pytest.raises(InputError, match=f"Formula looks ahead: at bar {bar}"):
        fxbt.backtest(data, strategy=Formula(formula))


def test_remembering_the_longest_input_does_not_hide_look_ahead(data):
    class Fitted:
        mean = None

        def decide(self, bars):
            self.mean = self.mean or bars["close"].mean()
            return bars["close"] > self.mean

    with pytest.raises(InputError, match="looks ahead"):
        fxbt.backtest(data, strategy=Fitted())


def test_a_strategy_may_need_some_history(data):
    late = Formula(lambda bars: (np.arange(len(bars)) >= 50) * np.sign(bars["close"].iloc[50]))
    assert fxbt.backtest(data, strategy=late).summary["fills"] == 1


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Formula(lambda bars: 1), "one exposure for each bar"),
        (Formula(lambda bars: bars["close"]), "is not an exposure from -1 to 1"),
        (Formula(lambda bars: np.where(np.arange(len(bars)) == 9, np.nan, 1)), "00:09:00Z: nan"),
        (Formula(lambda bars: np.random.default_rng().random(len(bars))), "seed its randomness"),
        (Formula(lambda bars: bars["nope"]), r"test_user.py, line \d+: Formula raised KeyError"),
        (object(), "has no method decide"),
        (f"{MOMENTUM}x", "has no class 'Momentumx'"),
        (f"{MOMENTUM}:windw=3", "did you mean window"),
    ],
)
def test_faults_in_a_strategy(data, strategy, message):
    with pytest.raises(InputError, match=message):
        fxbt.backtest(data, strategy=strategy)


def test_from_a_file_whose_prints_leave_json_clean(cli, synthetic_file, tmp_path):
    (tmp_path / "helper.py").write_text("SIDE = -1\n")
    (tmp_path / "mine.py").write_text(
        "from dataclasses import dataclass\nfrom helper import SIDE\n"
        "@dataclass\nclass Mine:\n    size: float = 0\n"
        "    def decide(self, bars):\n        print('hi')\n"
        "        return [SIDE * self.size] * len(bars)\n"
    )
    ran = cli("backtest", synthetic_file, "--strategy", f"{tmp_path}/mine.py:Mine:size=1", "--json")
    assert ran.json()["final_position"] == -1


def test_models_vote(synthetic_file, small_run, tmp_path, device_name):
    other = fxbt.train(
        synthetic_file, out=tmp_path / "a", config="smoke", settings=SYNTHETIC, seed=5
    )
    positions = [
        fxbt.backtest(synthetic_file, model=models, device=device_name).equity["position"]
        for models in (small_run, [other, small_run, small_run], [small_run, other])
    ]
    assert (positions[0] == positions[1]).mean() > 0.9 > (positions[0] == positions[2]).mean()
    foreign = fxbt.train(synthetic_file, out=tmp_path / "b", config="smoke", instrument="NQ")
    with pytest.raises(InputError, match="cannot vote"):
        fxbt.backtest(synthetic_file, model=[small_run, foreign], instrument="SYN")
