"""The real universes of futures and coins."""

import pandas as pd
import pytest

import fxbt
from tests.data.universes import panel_profit

ACCOUNT = {"account.currency": "USD", "account.cash": 50_000_000}
SIZED = ACCOUNT | {"risk.portfolio_volatility": 0.1}


@pytest.fixture
def futures(shared):
    folder = shared("data/futures")
    names = {"data": "daily.parquet", "universe": "universe.csv", "rates": "rates.parquet"}
    return {key: folder / name for key, name in names.items()}


def test_pandas_gives_the_profit_of_one_lot_in_each_market(futures):
    bars, rates = (pd.read_parquet(futures[key]) for key in ("data", "rates"))
    bars["date"], rates["date"] = pd.to_datetime(bars["date"]), pd.to_datetime(rates["date"])
    bars = bars[bars["date"] >= "2004-01-01"]
    found = fxbt.backtest(**futures | {"data": bars}, strategy="hold", settings=ACCOUNT)
    profit = panel_profit(
        bars,
        pd.read_csv(futures["universe"]),
        rates,
        lambda own: pd.Series(1, own.index).shift(fill_value=0),
    ).sum()
    # A fill at a bar's only price is at its open, so the simulator charges one more day of rolls.
    by_symbol = {symbol: own["net_pnl"] for symbol, own in found.summary["instruments"].items()}
    assert len(by_symbol) == 78 and by_symbol == pytest.approx(profit.to_dict(), abs=10)


@pytest.mark.parametrize(
    ("strategy", "published"),
    [("hold", 0.76), ("trend", 0.9), ("momentum", 1.1), ("carry", 1.22)],
)
def test_each_rule_meets_the_target_and_earns_what_it_should(futures, strategy, published):
    """`published` is the Sharpe ratio of a separate calculation, with equal risk in each market."""
    settings = SIZED | {"risk.weight": 1}
    found = fxbt.backtest(**futures, strategy=strategy, settings=settings, start="1996-01-01")
    assert 0.085 < found.summary["annual_volatility"] < 0.115
    assert found.summary["sharpe"] == pytest.approx(published, abs=0.25)


def test_coins_that_join_and_leave_meet_the_target_and_pay_funding(shared):
    folder = shared("data/crypto")
    summary = fxbt.backtest(
        folder / "binance-spot-4h.parquet",
        instrument="all",
        funding=folder / "binance-funding.parquet",
        strategy="trend",
        settings={"account.cash": 10**6, "risk.portfolio_volatility": 0.2},
        start="2021-01-01",
    ).summary
    assert len(summary["instruments"]) == 24 and summary["funding"] != 0
    assert summary["annual_volatility"] == pytest.approx(0.2, rel=0.15)
