import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt.data.synthetic import synthetic_bars
from fxbt.engine.deflated_sharpe import expected_best_sharpe, probabilistic_sharpe
from fxbt.engine.grid import parse_grid

MOMENTUM = f"{Path(__file__).parents[2]}/examples/momentum.py:Momentum"
SETTINGS = {"account.max_position": 4, "account.cash": 1e6}


@pytest.fixture(scope="module")
def bars():
    table = synthetic_bars(9000, seed=3, edge=0).to_pandas()
    return table.assign(signal=np.tanh(table["signal"]), decoy=np.tanh(table["decoy"]))


def assert_rows_equal_backtests(sweep, backtest):
    keys = sweep.summary["keys"]
    for row in sweep.results.replace({np.nan: None}).to_dict("records"):
        values = {key: row.pop(key) for key in keys}
        parameters = ",".join(f"{key}={value}" for key, value in values.items() if "." not in key)
        summary = backtest(parameters, {k: v for k, v in values.items() if "." in k}).summary
        assert (row["net_pnl"], row["fills"]) == (summary["net_pnl"], summary["fills"])
        defined = {name: summary[name] for name in row if summary[name] is not None}
        assert {k: v for k, v in row.items() if v is not None} == pytest.approx(defined, rel=1e-9)
    assert sweep.results["net_pnl"].nunique() == len(sweep.results)


@pytest.mark.parametrize(
    ("strategy", "grid"),
    [
        (
            "sma",
            {
                "risk.stop_ticks": [0, 30],
                "fast": [3, 50],
                "costs.fee_per_unit": [0, 9],
                "slow": [20],
            },
        ),
        ("breakout", {"entry": [10, 300], "exit": [3, 9], "account.max_position": [1, 3]}),
        ("meanrev", {"window": [10, 99], "entry": [1, 2.5], "risk.target_volatility": [0, 0.1]}),
        ("targets", {"costs.max_volume_share": [0, 0.002], "column": ["signal", "decoy"]}),
        ("sma", {"risk.trail_ticks": [0, 30], "risk.max_holding_bars": [0, 7], "fast": [4]}),
        ("sma", {"risk.stop_volatilities": [0, 2], "risk.trail_volatilities": [3], "fast": [4]}),
        (MOMENTUM, {"risk.max_daily_loss": [0, 4000], "window": [5, 50]}),
    ],
)
def test_each_row_is_that_backtest(bars, strategy, grid, device_name):
    common = {"instrument": "NQ", "settings": SETTINGS}
    sweep = fxbt.sweep(bars, strategy=strategy, grid=grid, device=device_name, **common)
    assert sweep.results[list(grid)].equals(
        pd.MultiIndex.from_product(grid.values(), names=grid)
        .to_frame(index=False)
        .astype(sweep.results[list(grid)].dtypes)
    )
    assert_rows_equal_backtests(
        sweep,
        lambda parameters, settings: fxbt.backtest(
            bars,
            strategy=f"{strategy}:{parameters}",
            instrument="NQ",
            settings=SETTINGS | settings,
            device="cpu",
        ),
    )


def test_a_model_is_swept_over_its_policy_and_costs(synthetic_file, small_run, device_name):
    grid = {"costs.spread_ticks": [0, 4], "policy.min_q_gap": [0, 0.2]}
    assert_rows_equal_backtests(
        fxbt.sweep(synthetic_file, model=small_run, grid=grid, device=device_name),
        lambda _, settings: fxbt.backtest(
            synthetic_file, model=small_run, settings=settings, device="cpu"
        ),
    )


def test_a_portfolio_is_swept(bars, device_name):
    data, grid = {"ES": bars, "NQ": bars[::2]}, {"fast": [3, 9], "risk.max_drawdown": [0, 0.02]}

    def backtest(parameters, settings):
        strategy = {"ES": f"sma:{parameters}", "NQ": "breakout"}
        return fxbt.backtest(data, strategy=strategy, settings=SETTINGS | settings, device="cpu")

    strategy = {"ES": "sma", "NQ": "breakout"}
    sweep = fxbt.sweep(data, strategy=strategy, grid=grid, settings=SETTINGS, device=device_name)
    assert_rows_equal_backtests(sweep, backtest)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "exits",
    [
        {},
        {"risk.trail_ticks": "30,70", "risk.max_holding_bars": "15,200"},
        {f"risk.{name}_volatilities": "2,7" for name in ("stop", "target", "trail")},
    ],
)
def test_cuda_gives_the_same_table_with_every_rule_on(bars, exits):
    risk = {"target_ticks": 90, "position_limit": 3, "max_daily_loss": 9000, "max_drawdown": 0.05}
    risk |= {"max_var": 0.02, "target_volatility": 0.2, "kelly_fraction": 0.5, "flatten_minutes": 9}
    settings = SETTINGS | {"risk": risk, "account.margin_rate": 0.6, "costs.funding_long_rate": 0.1}
    grid = {"fast": "1:13:1", "slow": "20:200:30", "risk.stop_ticks": "20,50,80"} | exits
    cpu, cuda = (
        fxbt.sweep(
            bars, strategy="sma", grid=grid, instrument="NQ", settings=settings, device=device
        )
        for device in ("cpu", "cuda")
    )
    assert cpu.results["fills"].sum() > 10_000
    assert cpu.results.equals(cuda.results)


def test_the_best_run_is_deflated_by_its_own_moments_and_the_spread_of_all(bars):
    settings = SETTINGS | {"report.periods_per_year": 1}
    sweep = fxbt.sweep(bars, strategy="sma", grid={"fast": "1:20:1"}, settings=settings)
    best, sharpes = sweep.summary["best"], sweep.results["sharpe"]
    equity = fxbt.backtest(bars, strategy=f"sma:fast={best['fast']}", settings=settings).equity
    returns = equity["equity"].pct_change().dropna()
    scores = (returns - returns.mean()) / returns.std(ddof=0)
    luck = expected_best_sharpe(20, sharpes.var())
    expected = probabilistic_sharpe(
        sharpes.max(), luck, 8999, (scores**3).mean(), (scores**4).mean()
    )
    assert best["sharpe"] == sharpes.max()
    assert sweep.summary["deflated_sharpe"] == pytest.approx(expected, rel=1e-9)


def test_memory_does_not_grow_with_runs_times_bars(bars):
    def peak_bytes(runs):
        tracemalloc.start()
        fxbt.sweep(bars, strategy="sma", grid={"slow": range(2, 2 + runs)}, device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(2000) - peak_bytes(2) < 2000 * len(bars) / 4


def test_ranges_include_their_end():
    assert parse_grid({"x": "0.1:0.3:0.1", "risk.stop_ticks": "0:25:10", "y": "a,2"}) == {
        "x": [0.1, 0.2, 0.3],
        "risk.stop_ticks": [0, 10, 20],
        "y": ["a", 2],
    }


@pytest.mark.parametrize("more", [(), ("--grid", "slow=20,30", "--grid", "costs.spread_ticks=0,1")])
def test_the_command_writes_a_table_and_a_heat_map(cli, synthetic_file, tmp_path, more):
    arguments = ("sweep", synthetic_file, "--strategy", "sma", "--grid", "fast=2:6:2", *more)
    summary = cli(*arguments, "--out", tmp_path, "--json").json()
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    assert (
        len(pd.read_parquet(tmp_path / "results.parquet")) == summary["runs"] == (12 if more else 3)
    )
    assert '"type":"heatmap","x":["2","4","6"]' in (tmp_path / "report.html").read_text("utf-8")
    assert "Deflated Sharpe" in cli(*arguments).out


def test_a_sweep_with_no_ratio_names_no_best_run(cli, synthetic_file, tmp_path):
    ran = cli(
        "sweep",
        synthetic_file,
        "--strategy",
        "flat",
        "--grid",
        "costs.spread_ticks=0,1",
        "--out",
        tmp_path,
    )
    assert ran.out.startswith("None of the 2 runs has a Sharpe ratio")
