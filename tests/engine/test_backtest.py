import hashlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fxbt
from fxbt.core.errors import InputError
from fxbt.report.charts import thinned
from tests.helpers import write_bars_csv


@pytest.mark.parametrize("index", [0, 1])
def test_agrees_with_other_backtesters(shared, index, device_name):
    case = json.loads(shared("data/oracle/oracle.json").read_text())["cases"][index]
    given, expected = case["params"], case["expected"]
    result = fxbt.backtest(
        shared(f"data/oracle/{case['file']}"),
        strategy=f"sma:fast={given['fast']},slow={given['slow']}",
        device=device_name,
        settings={
            "instrument.tick_size": case["tick_size"],
            "account": {"cash": given["initial_cash"], "max_position": given["units"]},
            "costs.fee_rate": given["commission"],
            "report.periods_per_year": given["periods_per_year"],
        },
    )
    summary = result.summary
    assert (summary["fills"], summary["final_position"]) == (
        expected["n_fills"],
        expected["final_position"],
    )
    money = [summary["final_equity"], summary["fees"], *result.equity["equity"][::500]]
    assert money == pytest.approx(
        [expected["final_equity"], expected["total_fees"], *expected["equity_every_500_bars"]],
        0,
        1e-6,
    )
    assert [summary["sharpe"], summary["sortino"], -summary["max_drawdown"]] == pytest.approx(
        [expected["sharpe"], expected["sortino"], expected["max_drawdown"]], 0, 1e-9
    )


def test_holding_nq_through_a_year_of_rolls(shared, device_name):
    path = shared("data/bars/NQ.FUT-2023.ohlcv-1m.csv.zst")
    result = fxbt.backtest(path, strategy="hold", device=device_name)
    fills, summary = result.fills, result.summary
    assert fills["reason"].tolist() == ["signal"] + ["roll"] * 8
    assert fills["symbol"].unique().tolist() == ["NQH3", "NQM3", "NQU3", "NQZ3", "NQH4"]
    last_close = pd.read_csv(pa.input_stream(path)).query("symbol == 'NQH4'")["close"].iloc[-1]
    points = last_close - fills["quantity"] @ fills["price"]
    assert summary["net_pnl"] == summary["buy_and_hold_pnl"] == 20 * points - fills["fee"].sum()


def test_targets_round_toward_zero_and_must_be_exposures(tmp_path):
    def positions(exposures):
        path = write_bars_csv(tmp_path / "t.csv", [(5, 5, 5, 5)] * len(exposures), want=exposures)
        settings = {"instrument.lot_size": 0.01}
        return fxbt.backtest(path, strategy="targets:column=want", settings=settings).equity[
            "position"
        ]

    assert positions([0.29, -0.299, 1, -0.009, 1]).tolist() == [0, 0.29, -0.29, 1, 0]
    with pytest.raises(InputError, match=r"want at 2024-01-02T09:31:00Z: 1\.5 is not an exposure"):
        positions([0, 1.5])


def test_start_is_inclusive_and_end_exclusive(tmp_path):
    path = write_bars_csv(tmp_path / "t.csv", [(5, 5, 5, 5)] * 5)
    summary = fxbt.backtest(
        path, strategy="flat", start="2024-01-02T09:31", end="2024-01-02T09:34"
    ).summary
    assert (summary["bars"], summary["start"], summary["outcome"]) == (
        3,
        "2024-01-02T09:31:00Z",
        "flat",
    )


def test_outputs(tmp_path):
    prices = [(1.17035,) * 4, (1.17035,) * 4, (1.1704, 1.1704, 1.1702, 1.1702)]
    path, out = write_bars_csv(tmp_path / "t.csv", prices), tmp_path / "out"
    summary = fxbt.backtest(path, strategy="hold", instrument="6E", out=out).summary

    assert sorted(p.name for p in out.iterdir()) == [
        "equity.parquet",
        "fills.csv",
        "interventions.csv",
        "report.html",
        "summary.json",
        "trades.csv",
    ]
    assert json.loads((out / "summary.json").read_text()) == summary
    assert (out / "fills.csv").read_text().splitlines() == [
        "timestamp,symbol,quantity,price,fee,liquidity,reason",
        "2024-01-02T09:31:00Z,6E,1.0,1.170375,2.5,taker,signal",
    ]
    equity = pd.read_parquet(out / "equity.parquet")
    assert equity.to_dict("list") == {
        "timestamp": list(pd.date_range("2024-01-02 09:31", periods=3, freq="min", tz="UTC")),
        "position": [0, 1, 1],
        "equity": [100_000, 100_000 - 3.125 - 2.5, 100_000 - 21.875 - 2.5],
    }
    assert (summary["outcome"], summary["sharpe"]) == ("loss", None)
    assert "Loss: 24.38 after costs, from 1 fill." in (out / "report.html").read_text("utf-8")

    # The hash, by the recipe in docs/reference/outputs.md.
    times_ns = equity["timestamp"].astype("int64").to_numpy()
    parts = [[1, 3], times_ns[:1], [1.0], [1.170375], [2.5], [1], [0], times_ns]
    parts += [equity["position"], equity["equity"]]
    content = b"".join(np.asarray(part).tobytes() for part in parts)
    assert summary["ledger_sha256"] == hashlib.sha256(content).hexdigest()


def test_ruin_and_zero_costs_are_warned_of(tmp_path):
    path = write_bars_csv(tmp_path / "t.csv", [(p,) * 4 for p in (500, 500, 100, 600)])
    settings = {"account.cash": 300, "report.periods_per_year": 252}
    summary = fxbt.backtest(path, strategy="hold", settings=settings).summary
    assert (summary["sharpe"], summary["sortino"]) == (None, None)
    assert [warning[:11] for warning in summary["warnings"][-2:]] == ["costs are 0", "equity was "]


def test_a_loss_with_a_positive_sharpe_ratio_is_warned_of(tmp_path):
    path = write_bars_csv(tmp_path / "t.csv", [(p,) * 4 for p in (100, 100, 10, 50)])
    settings = {"account.cash": 100, "report.periods_per_year": 252}
    summary = fxbt.backtest(path, strategy="hold", settings=settings).summary
    assert summary["net_pnl"] < 0 < summary["sharpe"]
    assert "positive despite the loss" in summary["warnings"][-1]


def test_users_text_stays_text(tmp_path):
    symbol = "=1+1<img src=x onerror=alert(1)>$title"
    path = write_bars_csv(tmp_path / "t.csv", [(5, 5, 5, 5)] * 2, symbol=[symbol] * 2)
    fxbt.backtest(path, strategy="hold", out=tmp_path)
    assert pd.read_csv(tmp_path / "fills.csv")["symbol"].tolist() == [f"'{symbol}"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<img src=x" not in page
    assert "=1+1&lt;img src=x onerror=alert(1)&gt;$title" in page
    assert "<script src" not in page


def test_a_failed_write_leaves_the_earlier_results_whole(tmp_path, monkeypatch):
    path, out = write_bars_csv(tmp_path / "t.csv", [(5, 5, 5, 5)] * 2), tmp_path / "out"
    fxbt.backtest(path, strategy="hold", out=out)
    before = {file.name: file.read_bytes() for file in out.iterdir()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("fxbt.report.folder.write_csv", full_disk)
    with pytest.raises(InputError, match="No space left"):
        fxbt.backtest(path, strategy="flat", out=out)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before


def test_thinning_keeps_the_extremes():
    values = np.random.default_rng(0).normal(size=100_003)
    kept, drawn = thinned(np.split(values, [5, 700, 50_000]), len(values), 200)
    assert kept.tolist() == thinned([values], len(values), 200).indices.tolist()
    assert drawn.tolist() == values[kept].tolist()
    assert len(kept) <= 202
    assert {0, values.argmin(), values.argmax(), 100_002} <= set(kept)


def test_trades_costs_and_figures_by_hand(tmp_path):
    opens = [100, 100, 90, 95, 80, 85]
    path = write_bars_csv(
        tmp_path / "t.csv", [(p,) * 4 for p in opens], want=[-0.5, 1, 0.5, 0, 1, 1]
    )
    result = fxbt.backtest(
        path,
        strategy="targets:column=want",
        settings={
            "instrument.tick_size": 1,
            "account": {"max_position": 2, "cash": 1000},
            "costs": {"fee_per_unit": 0.25, "spread_ticks": 1, "slippage_ticks": 1},
            "report.periods_per_year": 5,
        },
    )
    # Each unit traded costs 1.75. Short 1 from 100 to 90, then long 2 from 90 to 95 and 80.
    assert result.trades[["quantity", "pnl"]].to_numpy().tolist() == [[-1, 6.5], [2, -12]]
    assert result.trades["entry_time"].dt.minute.tolist() == [31, 32]
    assert result.trades["exit_time"].dt.minute.tolist() == [32, 34]
    expected = {
        **{"gross_pnl": 5, "spread_cost": 4, "slippage_cost": 8, "fees": 2, "net_pnl": -9},
        **{"trades": 2, "hit_rate": 0.5, "profit_factor": 6.5 / 12, "exposure": 4 / 6},
        "turnover": (98.5 + 3 * 91.5 + 93.5 + 78.5 + 2 * 86.5) / 1000,
        "max_drawdown": 1 - 991 / 1011.25,
        "calmar": -0.009 / (1 - 991 / 1011.25),
    }
    assert {name: result.summary[name] for name in expected} == pytest.approx(expected)


def test_an_order_on_friday_fills_on_sunday(tmp_path):
    lines = ["05T21:58,100", "05T21:59,100", "07T23:00,103"]
    rows = [f"2024-01-{line}" + line[-4:] * 3 + f",{int(n > 0)}" for n, line in enumerate(lines)]
    (tmp_path / "t.csv").write_text("\n".join(["time,open,high,low,close,want", *rows]))
    (fill,) = fxbt.backtest(tmp_path / "t.csv", strategy="targets:column=want").fills.itertuples()
    assert (fill.price, fill.timestamp.day_name()) == (103, "Sunday")


def test_a_missing_price_is_never_zero(tmp_path):
    prices = [(p,) * 4 for p in (100, 100, "NaN", 122, 90)]
    path = write_bars_csv(tmp_path / "t.csv", prices)
    summary = fxbt.backtest(path, strategy="hold", settings={"account.cash": 100}).summary
    assert summary["max_drawdown"] == pytest.approx(0.2623, abs=1e-4)
    assert "have no prices" in summary["warnings"][0]


@pytest.mark.parametrize("day", ["2021-06-25", "2021-06-28"])
def test_no_calendar_drops_a_bar(tmp_path, day):
    """15:20 in Chicago fell in a daily pause until 2021-06-25. A bar that exists is kept."""
    path = write_bars_csv(tmp_path / "t.csv", [(5,) * 4] * 3, start=f"{day}T20:19")
    assert fxbt.backtest(path, strategy="hold", instrument="ES").summary["bars"] == 3


def test_a_bar_is_visible_only_from_its_close(tmp_path):
    path = write_bars_csv(tmp_path / "t.csv", [(5,) * 4] * 2, start="2024-01-02T09:30")
    assert str(fxbt.load(path).bars.index[0]) == "2024-01-02 09:31:00+00:00"
