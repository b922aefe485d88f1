import json
import subprocess
import sys

import pyarrow.parquet
import pytest

import fxbt
from fxbt.data.synthetic import synthetic_bars
from fxbt.model.bundle import load_run
from fxbt.report.wording import training_verdict
from fxbt.train import trainer
from tests.helpers import SYNTHETIC, write_bars_csv


def test_learns_to_trade_both_ways_on_alternating_prices(tmp_path, device_name):
    prices = [(101, 101, 100, 100), (100, 101, 100, 101)] * 500
    path = write_bars_csv(tmp_path / "zigzag.csv", prices)
    settings = {"train.updates": 300, "actions.orders": ["market"]}
    run = fxbt.train(
        path, out=tmp_path / "run", config="smoke", settings=settings, device=device_name
    )
    # A tick on each bar after the warm-up and the bar of the first decision.
    assert fxbt.backtest(path, model=run, device=device_name).summary["net_pnl"] == 1000 - 65


def test_earns_most_of_what_the_best_rule_earns(shared, tmp_path, device_name):
    subprocess.run([sys.executable, shared("yardstick.py"), "signal", tmp_path], check=True)
    run = fxbt.train(
        tmp_path / "train.parquet",
        out=tmp_path / "run",
        config=tmp_path / "market.toml",
        device=device_name,
    )
    earned = fxbt.backtest(tmp_path / "test.parquet", model=run, device=device_name).summary[
        "net_pnl"
    ]
    assert earned >= 0.85 * json.loads((tmp_path / "best.json").read_text())["net_pnl"]


def test_the_weights_kept_are_the_best_not_the_last(synthetic_file, tmp_path, monkeypatch):
    scores, models = iter([-5.0, -1.0, -3.0]), []
    monkeypatch.setattr(
        trainer, "_backtest", lambda m, *_: models.append(m) or (next(scores), 2, 0)
    )
    run = fxbt.train(
        synthetic_file, out=tmp_path, config="smoke", settings={"train.validations": 3}
    )
    assert (run.summary["best"]["update"], run.summary["outcome"]) == (33, "loss")
    assert load_run(tmp_path).metadata() == models[1].metadata() != models[2].metadata()
    assert json.loads((tmp_path / "training.json").read_text()) == run.summary


def test_only_a_real_edge_is_said_to_beat_luck(small_run, tmp_path):
    pyarrow.parquet.write_table(synthetic_bars(12_000, seed=1, edge=0), tmp_path / "noise.parquet")
    settings = SYNTHETIC | {"train.updates": 300}
    noise = fxbt.train(tmp_path / "noise.parquet", out=tmp_path, config="smoke", settings=settings)
    assert (small_run.summary["beats_luck"], noise.summary["beats_luck"]) == (True, False)
    assert "judge the model on later data" in training_verdict(small_run.summary)
    assert "shows no edge" in training_verdict(small_run.summary | {"beats_luck": False})


def test_validation_profit_is_what_a_backtest_gives(synthetic_file, small_run):
    """The backtest starts earlier and in another position, so they differ by the first trade."""
    validation, best = small_run.summary["validation"], small_run.summary["best"]
    result = fxbt.backtest(synthetic_file, model=small_run, end=validation["end"])
    equity = result.equity["equity"].to_numpy()[-validation["bars"] :]
    assert best["net_pnl"] > 1000
    assert equity[-1] - equity[0] == pytest.approx(best["net_pnl"], abs=40)


def test_a_seed_decides_the_weights(synthetic_file, tmp_path, device_name):
    digests = []
    for index, seed in enumerate([1, 1, 2]):
        out = tmp_path / str(index)
        fxbt.train(
            synthetic_file,
            out=out,
            config="smoke",
            settings=SYNTHETIC,
            seed=seed,
            device=device_name,
        )
        digests.append(json.loads(load_run(out).metadata())["weights_sha256"])
    assert digests[0] == digests[1] != digests[2]


def test_a_backtest_says_when_it_is_in_sample(synthetic_file, small_run):
    (warning,) = fxbt.backtest(synthetic_file, model=small_run).summary["warnings"]
    assert warning.startswith("7,200 of 12,000 bars are from the span that the model was trained")
    assert (
        fxbt.backtest(synthetic_file, model=small_run, start="2021-01-06").summary["warnings"] == []
    )


def test_later_bars_change_no_earlier_decision(synthetic_file, small_run):
    whole = fxbt.backtest(synthetic_file, model=small_run).equity
    early = fxbt.backtest(synthetic_file, model=small_run, end="2021-01-03T07:13").equity
    assert early.equals(whole[: len(early)])


def test_validation_includes_the_risk_rules_and_training_does_not(synthetic_file, tmp_path):
    plain, stopped = (
        fxbt.train(
            synthetic_file,
            out=tmp_path / str(stop),
            config="smoke",
            settings=SYNTHETIC | {"train.validations": 1, "risk.stop_ticks": stop},
        )
        for stop in (0, 3)
    )
    weights = [
        json.loads(load_run(run.path).metadata())["weights_sha256"] for run in (plain, stopped)
    ]
    assert weights[0] == weights[1]
    assert plain.summary["best"]["net_pnl"] != stopped.summary["best"]["net_pnl"]
    assert "stop" in set(fxbt.backtest(synthetic_file, model=stopped).fills["reason"])


def test_flags_override_the_account_costs_and_policy(synthetic_file, small_run):
    def backtest(**settings):
        return fxbt.backtest(synthetic_file, model=small_run, settings=settings)

    assert backtest(account={"max_position": 10}).equity["position"].abs().max() == 10
    assert backtest(costs={"fee_per_unit": 0}).summary["fees"] == 0 < backtest().summary["fees"]
    assert backtest(policy={"min_q_gap": 100}).summary["outcome"] == "flat"
