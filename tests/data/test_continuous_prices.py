"""Splits, dividends, rolls, bad ticks and prices on another scale."""

import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt.data.ingest import cache, cache_entries
from fxbt.feed.history.server import ReplayServer


def daily(opens, closes=None, **columns):
    opens, closes = np.array(opens, float), np.array(opens if closes is None else closes, float)
    prices = {"open": opens, "high": np.maximum(opens, closes), "low": np.minimum(opens, closes)}
    dates = pd.bdate_range("2024-03-04", periods=len(opens), name="date")
    return pd.DataFrame(prices | {"close": closes, "volume": 100} | columns, dates)


def held(data, **arguments):
    return fxbt.backtest(data, strategy="hold", **arguments).summary


SPLIT = [400, 400, 404, 408, 102, 103, 104, 105], [400, 404, 408, 408, 103, 104, 105, 106]
PAYING = [100, 100, 100, 95, 95, 95]


@pytest.mark.parametrize(
    ("data", "adjusted", "raw"),
    [
        (daily(*SPLIT, **{"Adj Close": [100, 101, 102, 102, 103, 104, 105, 106]}), 6, -294),
        (daily(*SPLIT, split_ratio=[1, 1, 1, 1, 4, 1, 1, 1]), 6, -294),
        (daily(*SPLIT, splitFactor=[0, 0, 0, 0, 0.25, 0, 0, 0]), 6, -294),
        (daily(PAYING, adj_close=[95] * 6, Dividends=[0, 0, 0, 5, 0, 0]), 0, -5),
        (daily(PAYING, dividend=[0, 0, 0, 5, 0, 0]), 0, -5),
    ],
)
def test_splits_and_dividends_are_no_losses(data, adjusted, raw):
    summary = held(data)
    assert summary["net_pnl"] == adjusted and "prices were adjusted" in summary["warnings"][0]
    assert held(data, settings={"data.adjust": False})["net_pnl"] == raw
    assert held(fxbt.load(data).bars)["net_pnl"] == adjusted


def test_prices_that_allow_for_their_events_are_not_adjusted_twice():
    events = {"Dividends": [0, 0, 2, 0, 0, 0], "Stock Splits": [0, 0, 0, 4, 0, 0]}
    summary = held(daily([100, 101, 102, 103, 104, 105], **events))
    assert summary["net_pnl"] == 4 and "not adjusted again" in summary["warnings"][0]


def test_one_days_volume_in_a_far_month_moves_nothing():
    opens = 70 + np.arange(8)
    near = daily(opens, opens + 1, symbol="CLK4", volume=900)
    far = daily([75] * 8, symbol="CLZ4", volume=[10, 10, 5000, 10, 10, 10, 10, 10])
    summary = held(pd.concat([near, far]))
    assert (summary["gross_pnl"], summary["rolls"]) == (7000, 0)


def test_a_contract_may_trade_after_the_month_that_it_is_named_for():
    old = daily([94.5] * 20, symbol="SR3G4", volume=[900] * 10 + [100] * 10)
    new = daily([95] * 40, symbol="SR3K4", volume=500)
    summary = held(pd.concat([old, new]))
    assert (summary["bars"], summary["rolls"]) == (40, 1)


@pytest.fixture
def rolled():
    opens = 5000 + np.arange(20)
    old = daily(opens, opens + 1, symbol="ESH4", volume=[900] * 7 + [100] * 13)
    return pd.concat([old[:12], daily(opens + 50, opens + 51, symbol="ESM4", volume=500)])


def test_a_week_with_a_roll_is_one_bar(rolled):
    weekly = fxbt.load(rolled, settings={"data.bars": "1w"})
    assert (
        weekly.bars["close"].tolist() == [5005, 5010, 5015, 5020] and weekly.summary["rolls"] == 1
    )


def test_loaded_bars_keep_their_rolls_when_they_are_passed_back(rolled, tmp_path):
    expected, frame = held(rolled), fxbt.load(rolled).bars.assign(signal=1.0)
    frame.to_csv(tmp_path / "again.csv")
    for again in frame, tmp_path / "again.csv":
        found = held(again, instrument="ES")
        assert (found["rolls"], found["fills"], found["net_pnl"]) == (1, 3, expected["net_pnl"])
    without = held(frame[frame["roll_old_open"] == 0], instrument="ES")
    assert (without["rolls"], without["net_pnl"]) == (1, expected["net_pnl"])


@pytest.mark.parametrize("factor", [100, 0.01, 0])
def test_a_bad_tick_is_named(cli, tmp_path, factor):
    prices = 4000 + np.random.default_rng(0).integers(-8, 9, 60).cumsum() / 4
    daily(prices).to_csv(path := tmp_path / "bars.csv")
    assert "bad tick" not in " ".join(held(path)["warnings"])
    prices[30] *= factor
    daily(prices).to_csv(path)
    for warnings in (
        held(path)["warnings"],
        cli("data", "inspect", path, "--json").json()["warnings"],
    ):
        assert "look like a bad tick" in warnings[0] and "line 32" in warnings[0]


@pytest.mark.parametrize(("symbol", "usual", "other"), [("6J", 0.007, 0.7), ("HG", 4, 400)])
def test_a_known_contract_on_another_scale_is_warned_of(symbol, usual, other):
    for price in usual, other:
        warnings = held(daily([price] * 5), instrument=symbol)["warnings"]
        assert ("on another scale" in " ".join(warnings)) == (price == other)


def test_many_symbols_share_one_read_and_one_server(tmp_path, monkeypatch):
    symbols, calls = [f"S{n}X" for n in range(40)], []
    pd.concat([daily([1, 2, 3], symbol=s) for s in symbols]).to_parquet(path := tmp_path / "a.pq")
    held(path, instrument=symbols)
    for owner, name in (cache_entries, "arrays_of"), (cache, "_key"), (ReplayServer, "serve"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real: calls.append(real) or real(*a))
    assert held(path, instrument=symbols)["net_pnl"] == 40 and len(calls) == 3
