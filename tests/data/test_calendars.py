"""Trading days: time zones, exchanges, early closes, regular hours and the length of a year."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt import InputError
from fxbt.data.sessions import session_closes, session_ends
from tests.helpers import MINUTE_NS


def bars_at(times, closes=None):
    closes = 100.0 + np.arange(len(times)) if closes is None else closes
    columns = dict.fromkeys(("open", "high", "low", "close"), closes) | {"volume": 1}
    return pd.DataFrame(columns, pd.DatetimeIndex(times, name="timestamp"))


def volumes(table, **settings):
    return fxbt.load(table, settings=settings).bars["volume"].tolist()


def test_days_and_weeks_are_cut_in_the_datas_time_zone():
    paris = bars_at(pd.bdate_range("2024-02-05", periods=10, tz="Europe/Paris"))
    assert volumes(paris, data={"timezone": "Europe/Paris", "bars": "1w"}) == [5, 5]
    sydney = bars_at([f"2024-01-0{d} {h}:00" for d in range(2, 6) for h in range(10, 16)])
    assert volumes(sydney, data={"timezone": "Australia/Sydney", "bars": "1d"}) == [6] * 4


@pytest.mark.parametrize("zone", ["Europe/London", "America/New_York", "Australia/Sydney"])
@pytest.mark.parametrize("instrument", [None, "ES"])
def test_a_daily_files_sharpe_does_not_depend_on_its_offsets(zone, instrument):
    closes = 4000 + np.random.default_rng(0).integers(-9, 11, 400).cumsum()
    one, other = (
        fxbt.backtest(
            bars_at(pd.bdate_range("2023-01-02", periods=400, tz=tz), closes),
            strategy="hold",
            instrument=instrument,
        ).summary["sharpe"]
        for tz in ("UTC", zone)
    )
    assert one == other


NEW_YORK = bars_at(
    pd.date_range("2024-11-27", "2024-11-30", freq="30min", tz="America/New_York")[:-1]
)


def test_regular_hours_follow_holidays_and_early_closes_and_are_counted():
    nyse = {"instrument.session": "NYSE", "data.bars": "1d"}
    kept = fxbt.load(NEW_YORK, settings=nyse)
    assert kept.bars["volume"].sum() == 144 and "were kept" in " ".join(kept.summary["warnings"])
    regular = fxbt.load(NEW_YORK, settings=nyse | {"data.regular_hours": True})
    assert regular.bars["volume"].tolist() == [13, 7]
    assert "124 of 144 bars are outside" in " ".join(regular.summary["warnings"])
    own = {"instrument.session": "10:00-12:00 America/New_York", "data.regular_hours": True}
    assert volumes(NEW_YORK, **nyse | own) == [4, 4, 4]


def test_it_is_flat_before_an_early_close():
    settings = {
        "instrument.session": "NYSE",
        "data.regular_hours": True,
        "risk.flatten_minutes": 30,
    }
    exits = fxbt.backtest(NEW_YORK, strategy="hold", settings=settings).trades["exit_time"]
    assert exits.dt.tz_convert("America/New_York").dt.strftime("%d %H:%M").tolist() == [
        "27 15:30",
        "29 12:30",
    ]


@pytest.mark.parametrize("session", ["NYES", "25:00-26:00 UTC", "Mars/Olympus", ""])
def test_an_unknown_session_is_refused(session):
    with pytest.raises(InputError, match="session cannot be"):
        fxbt.backtest(NEW_YORK, strategy="hold", settings={"instrument.session": session})


@pytest.mark.parametrize(("frequency", "days"), [("B", 252), ("D", 365.25)])
def test_sizing_counts_the_days_that_the_data_has(frequency, days):
    data = bars_at(pd.date_range("2024-01-01", periods=30, freq=frequency), [5000, 5010] * 15)
    settings = {"account": {"cash": 10**6, "max_position": 10**4}, "risk.target_volatility": 0.15}
    held = fxbt.backtest(data, strategy="hold", settings=settings).summary["final_position"]
    assert held == pytest.approx(150_000 / 10 / days**0.5, rel=0.01)


def test_cmes_crypto_futures_have_every_day_since_june_2026():
    for start, frequency, per_year in ("2025-06-02", "B", 252), ("2026-06-01", "D", 365.25):
        data = bars_at(
            pd.date_range(start, periods=60, freq=frequency), 60_000.0 + np.arange(60) * 5
        )
        summary = fxbt.backtest(data, instrument="BTC=F", strategy="hold").summary
        assert summary["periods_per_year"] == pytest.approx(per_year)


@pytest.mark.parametrize("year", [2023, 2024])
def test_cmes_closes_are_those_of_the_real_nq_bars(shared, year):
    path = shared(f"data/bars/NQ.FUT-{year}.ohlcv-1m.csv.zst")
    bars = fxbt.load(path, instrument="NQ")._market.series.bars
    lasts = bars[session_ends("cme", bars["open_ns"])[1]]
    closes_ns = session_closes("cme", lasts["open_ns"])
    assert np.abs(closes_ns - lasts["close_ns"]).max() <= MINUTE_NS
    assert np.count_nonzero(closes_ns != session_closes("cme", lasts["open_ns"], False)) == 10


def test_a_target_is_met_on_databentos_daily_es(shared):
    data = shared("data/dbn/ES.FUT-NQ.FUT-2010-2025.ohlcv-1d.dbn.zst")
    settings = {"account": {"cash": 1e8, "max_position": 1e5}, "risk.target_volatility": 0.1}
    summary = fxbt.backtest(data, instrument="ES", strategy="hold", settings=settings).summary
    assert summary["annual_volatility"] == pytest.approx(0.1, abs=0.005)


def test_the_library_is_loaded_only_when_needed(synthetic_file):
    code = (
        f"import fxbt, sys; fxbt.backtest({str(synthetic_file)!r}, instrument='NQ', strategy='sma')"
    )
    code += "; assert 'pandas_market_calendars' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
