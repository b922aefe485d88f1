"""`fxbt compare`."""

import numpy as np
import pandas as pd
import pytest

import fxbt

DAYS = 1500


def result(folder, wants, moves, **settings):
    dates = pd.date_range("2018-01-01", periods=len(moves))
    bars = pd.DataFrame({"date": dates, "close": 5000 + moves.cumsum(), "want": wants})
    values = {"instrument.tick_size": 1, "account.max_position": 10} | settings
    fxbt.backtest(bars, strategy="targets:column=want", settings=values, out=folder)
    return folder


@pytest.fixture(scope="module")
def moves():
    return np.random.default_rng(0).normal(0, 20, DAYS).round()


def test_a_small_steady_difference_is_told_from_much_shared_noise(tmp_path, moves, cli):
    wants = np.random.default_rng(1).choice([-1, 1], DAYS)
    free = result(tmp_path / "free", wants, moves)
    costly = result(tmp_path / "<b>costly", wants, moves, **{"costs.fee_per_unit": 0.3})
    summary = cli("compare", free, costly, "--json", "--out", tmp_path / "both").json()
    (difference,) = summary["differences"]
    assert -0.5 < difference["sharpe"] < 0 and difference["p_value"] < 0.01
    assert summary["settings"] == {"costs.fee_per_unit": [0, 0.3]}
    page = (tmp_path / "both/report.html").read_text()
    assert "&lt;b&gt;costly did worse than" in page and "<b>costly" not in page


def test_unrelated_results_are_seldom_told_apart(tmp_path, moves):
    random = np.random.default_rng(2)
    folders = [result(tmp_path / f"r{n}", random.choice([-1, 1], DAYS), moves) for n in range(12)]
    pairs = [fxbt.compare(folders[n : n + 2]).summary["differences"][0] for n in range(0, 12, 2)]
    assert sum(pair["p_value"] < 0.05 for pair in pairs) <= 1


def test_results_with_no_dates_in_common_are_shown_but_not_tested(tmp_path, moves, cli):
    folders = result(tmp_path / "long", 1, moves), result(tmp_path / "short", 1, moves[:4])
    ran = cli("compare", *folders)
    assert ran.status == 0 and "short cannot be tested against" in ran.out
    assert "no result" in cli("compare", folders[0], tmp_path).err
