"""A headline must not mislead, and a run that does nothing must say why."""

import json
import re
import shutil

import pytest

import fxbt
from fxbt.core.numbers import beside
from tests.helpers import write_bars_csv


def held(tmp_path, prices, strategy="hold", **settings):
    path = write_bars_csv(tmp_path / "t.csv", [(p,) * 4 for p in prices], want=[0.4] * len(prices))
    return fxbt.backtest(path, strategy=strategy, settings=settings)


def test_a_run_that_lost_all_its_equity_is_no_profit(tmp_path):
    result = held(tmp_path, [100, 100, 40, 140], account={"max_position": 2000})
    assert (result.summary["net_pnl"], result.summary["outcome"]) == (80_000, "loss")
    assert "Ruined: equity was gone by 2024-01-02T09:33" in repr(result)


@pytest.mark.parametrize(
    ("strategy", "settings", "why"),
    [
        ("targets:column=want", {}, "less than one lot on 40 of 40 bars"),
        (
            "hold",
            {"risk": {"target_volatility": 1e-5}},
            "never took a position, as risk.target_vol",
        ),
        ("hold", {"account": {"cash": 150, "margin_rate": 1.4}}, "stopped trading at .* margin"),
    ],
)
def test_a_run_that_is_kept_flat_says_why(tmp_path, strategy, settings, why):
    result = held(tmp_path, [100, 100, 130, *[200, 201] * 18, 200], strategy, **settings)
    assert re.search(why, repr(result))
    assert result.summary["idle_because"] in result.summary["warnings"]


def test_a_figure_shows_its_side_of_a_threshold():
    assert [beside(x, 0.95) for x in (0.9496, 0.95, 0.9504, 0.5)] == [
        "0.9496",
        "0.95",
        "0.9504",
        "0.50",
    ]


def test_every_stop_exit_is_an_intervention(synthetic_file, device_name):
    arguments = {"strategy": "sma:fast=2,slow=4", "settings": {"risk.stop_ticks": 3}}
    result = fxbt.backtest(synthetic_file, **arguments)
    exits = (result.trades["exit_reason"] == "stop").sum()
    assert result.summary["intervention_causes"] == {"stop": exits} and exits > 100
    swept = fxbt.sweep(synthetic_file, grid={"fast": [2]}, device=device_name, **arguments)
    assert swept.results["interventions"][0] == len(result.interventions) == exits


def test_an_unfinished_training_is_named_wherever_it_is_used(small_run, synthetic_file, tmp_path):
    run = shutil.copytree(small_run.path, tmp_path / "run")
    assert "warnings" not in fxbt.export(run, out=tmp_path / "a.onnx").summary
    summary = json.loads((run / "training.json").read_text())
    (run / "training.json").write_text(json.dumps(summary | {"finished": False}))
    exported = fxbt.export(run, out=tmp_path / "a.onnx")
    for result in exported, *(fxbt.backtest(synthetic_file, model=m) for m in (run, exported)):
        assert "stopped before the end" in " ".join(result.summary["warnings"])
