"""Rates of exchange, inverse contracts and funding, against sums that can be done by hand."""

import pandas as pd
import pytest

import fxbt

DATES = pd.date_range("2024-01-01", periods=5)
EURO = {"instrument.tick_size": 1, "instrument.currency": "EUR", "account.currency": "USD"}


def held(closes, settings, **tables):
    """Buys at the second close, and holds."""
    bars = pd.DataFrame({"date": DATES[: len(closes)], "close": closes})
    return fxbt.backtest(bars, strategy="hold", settings=settings, **tables).summary


def euro_rates(values, dates=DATES):
    return pd.DataFrame({"date": dates[: len(values)], "currency": "EUR", "rate": values})


def test_each_bar_converts_at_its_own_rate_and_is_not_revalued():
    summary = held([100, 100, 110, 90], EURO, rates=euro_rates([1, 1, 2, 4]))
    assert summary["net_pnl"] == 10 * 2 - 20 * 4


def test_a_rate_with_a_time_counts_from_that_time():
    times = DATES[[0, 3]] + pd.Timedelta(minutes=1)
    assert held([100, 100, 110, 90], EURO, rates=euro_rates([2, 4], times))["net_pnl"] == 20 - 80


@pytest.mark.parametrize(
    ("pair", "closes"), [("EURUSD", [1, 1, 2, 4]), ("USDEUR", [1, 1, 0.5, 0.25])]
)
def test_bars_of_a_pair_serve_either_way_round(pair, closes):
    bars = pd.DataFrame({"date": DATES[:4], "close": closes})
    settings = EURO | {"instrument.session": "fx"}
    own = pd.DataFrame({"date": DATES[:4], "close": [100, 100, 110, 90]})
    found = fxbt.backtest(own, strategy="hold", settings=settings, rates={pair: bars})
    assert found.summary["net_pnl"] == -60


def test_nothing_is_held_before_the_first_rate():
    summary = held([100, 100, 110, 120, 125], EURO, rates=euro_rates([2, 2, 2], DATES[2:]))
    assert summary["net_pnl"] == 10
    assert any("EUR has no rate before" in warning for warning in summary["warnings"])


def test_a_stale_rate_is_named():
    bars = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=40), "close": range(100, 140)})
    found = fxbt.backtest(bars, strategy="hold", settings=EURO, rates=euro_rates([2, 2]))
    assert any(
        "stale rates were used, at the oldest: EUR (38 days)" in text
        for text in found.summary["warnings"]
    )


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        (None, "is in EUR and the account in USD, but --rates was not given"),
        (euro_rates([2]).assign(currency="GBP"), "--rates has only GBP"),
        (euro_rates([2, 0]), "the rate 0 is not above zero"),
        (euro_rates([2, 3], DATES[[0, 0]]), "but another rate"),
        (euro_rates([2]).assign(currency="USD"), "gives USD a rate other than 1"),
    ],
)
def test_a_missing_or_impossible_rate_is_an_error(rates, cause):
    with pytest.raises(fxbt.InputError, match=cause):
        held([100, 100, 110], EURO, rates=rates)


def test_an_inverse_contract_earns_in_its_coin_or_at_its_own_price():
    settings = {
        "instrument.symbol": "BTCUSD",
        "instrument.tick_size": 0.5,
        "instrument.inverse": True,
        "instrument.multiplier": 100,
        "instrument.currency": "BTC",
        "account.max_position": 1000,
        "costs.fee_rate": 0.001,
        "costs.spread_ticks": 0,
    }
    closes = [20_000, 20_000, 25_000]
    coins, fee = 100_000 / 20_000 - 100_000 / 25_000, 0.001 * 5
    assert held(closes, settings)["net_pnl"] == pytest.approx(coins - fee, 1e-12)
    in_dollars = held(closes, settings | {"account.currency": "USD"})
    assert in_dollars["net_pnl"] == pytest.approx(coins * 25_000 - fee * 20_000, 1e-12)


def test_longs_pay_each_funding_rate_on_their_notional():
    times = pd.to_datetime(["2024-01-01 08:00", "2024-01-03 08:00", "2024-01-03 16:00"])
    funding = pd.DataFrame({"time": times, "funding_rate": [0.1, 0.01, -0.004]})
    summary = held([100, 100, 200], {"instrument.tick_size": 1}, funding=funding)
    assert summary["net_pnl"] == pytest.approx(100 - 200 * 0.006)
    with pytest.raises(fxbt.InputError, match="is no share of notional"):
        held([100, 100], {"instrument.tick_size": 1}, funding=funding.assign(funding_rate=1.0))


def test_hidden_rolls_cost_two_fills_each():
    bars = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=1463), "close": 100})
    costs = {"costs.rolls_per_year": 4, "costs.spread_ticks": 2, "costs.fee_per_unit": 0.5}
    found = fxbt.backtest(bars, strategy="hold", settings=costs | {"instrument.tick_size": 1})
    assert found.summary["net_pnl"] == pytest.approx(-1.5 * (1 + 2 * 16), 2e-3)


def test_yen_are_refused_or_converted_through_a_chain_of_pairs(shared):
    data = {name.upper(): shared(f"cases/{name}.csv") for name in ("eurjpy", "eurusd")}
    settings = {"account.max_position": 100_000}
    with pytest.raises(fxbt.InputError, match="EURJPY has JPY, EURUSD has USD"):
        fxbt.backtest(data, strategy="hold", settings=settings)
    settings["account.currency"] = "USD"
    found = fxbt.backtest(data, strategy="hold", settings=settings, rates=list(data.values()))
    yen = found.summary["instruments"]["EURJPY"]
    assert yen["own_net_pnl"] == pytest.approx(10_100)
    dollars = 5000 * 1.1 / 160.05 + 5000 * 1.1 / 160.1 + 100 * 1.09 / 160.101
    assert yen["net_pnl"] == pytest.approx(dollars)
