import numpy as np
import pandas as pd
import pytest

from fxbt.engine.metrics import drawdowns, period_ends, ratios
from tests.helpers import make_settings

HOUR_NS = 3600 * 10**9


def periods(times, bar_h, session):
    open_ns = pd.DatetimeIndex(times).as_unit("ns").asi8
    settings = make_settings(instrument={"session": session})
    equity, per_year = period_ends(open_ns, bar_h * HOUR_NS, np.arange(len(times)), settings)
    return equity.tolist(), per_year


def test_ratios_by_hand():
    # Returns of 10% and -5%: mean 0.025, deviation 0.15 / sqrt(2), downside 0.05 / sqrt(2).
    sharpe, sortino = ratios(np.array([100, 110, 104.5]), 4)
    assert (sharpe, sortino) == pytest.approx((0.05 / 0.15 * 2**0.5, 2**0.5))


@pytest.mark.parametrize("rate", [0, 0.001, -0.001])
def test_constant_returns_have_no_ratio(rate):
    assert ratios(1e5 * (1 + rate) ** np.arange(101), 252) == (None, None)


def test_drawdown_is_from_the_running_peak():
    assert drawdowns(np.array([100.0, 122, 90, 130])).max() == pytest.approx(0.2623, abs=1e-4)


def test_cme_returns_are_per_session():
    times = ["2024-03-06 20:00", "2024-03-06 21:00", "2024-03-06 23:00", "2024-03-07 01:00"]
    assert periods(times, 1, "cme") == ([0, 1, 3], 252)


def test_sunday_evening_is_not_a_session_of_its_own_in_daily_bars():
    assert periods(["2024-01-04", "2024-01-05", "2024-01-07", "2024-01-08"], 24, "cme")[0] == [
        0,
        1,
        3,
    ]


def test_other_markets_use_the_number_of_dates_observed_in_a_year():
    hours = pd.date_range("2023-01-01", "2024-01-01", freq="h", inclusive="left")
    assert periods(hours, 1, "utc")[1] == 365.25
    assert periods(hours[hours.day_of_week < 5], 1, "utc")[1] == pytest.approx(261, abs=2)
    weeks = pd.date_range("2023-01-02", periods=20, freq="7D")
    assert periods(weeks, 168, "cme")[1] == pytest.approx(52.18, abs=0.01)
