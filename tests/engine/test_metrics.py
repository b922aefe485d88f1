import numpy as np
import pandas as pd
import pytest

from fxbt.data.sessions import session_ends, sessions
from fxbt.engine.metrics import (
    drawdowns,
    figures,
    leg_money,
    max_drawdown,
    period_ends,
    period_returns,
    plain,
    run_stats_of,
    tail_losses,
)
from fxbt.kernels.records import record
from tests.helpers import make_context, make_settings

HOUR_NS = 3600 * 10**9


def periods(times, bar_h, session):
    open_ns = pd.DatetimeIndex(times).as_unit("ns").asi8
    settings = make_settings(instrument={"session": session})
    ends, per_year = period_ends(open_ns, [make_context(settings, int(bar_h * HOUR_NS))])
    return [0, *ends.tolist()], per_year


def ratios(equity, per_year):
    run_stats = run_stats_of(equity, period_returns(equity, np.arange(1, len(equity))), np.zeros(0))
    legs, terms = record("Leg")[None], record("Terms")[None]
    money = leg_money(legs, record("PortfolioLeg")[None], terms, [False])
    found = figures(run_stats, legs, money, equity[:1], len(equity), per_year)
    return plain(found["sharpe"][0]), plain(found["sortino"][0])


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


def test_bars_in_a_day_do_not_inflate_the_year():
    opens = pd.bdate_range("2023-01-02", "2023-12-29") + pd.Timedelta(hours=15)
    times = [day + pd.Timedelta(minutes=15 * n) for day in opens for n in range(26)]
    ends, per_year = periods(times, 0.25, "cme")
    assert (len(ends) - 1, per_year) == (260, 252)


def test_tail_losses():
    returns = np.r_[-0.1, -0.04, np.full(38, 0.01)]
    assert tail_losses(returns) == pytest.approx((0.04, 0.07))
    assert np.isnan(tail_losses(returns[:19])).all()


@pytest.mark.parametrize("count", [1, 4096, 4097, 50_000])
@pytest.mark.parametrize("drift", [-0.5, 0, 0.5])
def test_the_largest_drawdown_skips_no_block_that_matters(count, drift):
    equity = 1000 + np.random.default_rng(count).normal(drift, 1, count).cumsum()
    assert max_drawdown(equity) == drawdowns(equity).max()


@pytest.mark.parametrize("session", ["utc", "cme", "fx"])
def test_session_ends_are_where_the_date_changes(session):
    gaps_h = np.random.default_rng(0).choice([0, 1, 1, 1, 5, 70], 3000)
    times_ns = (450_000 + gaps_h.cumsum()) * HOUR_NS
    days, _ = sessions(session, times_ns)
    lasts = np.r_[np.flatnonzero(np.diff(days)), len(days) - 1]
    np.testing.assert_array_equal(session_ends(session, times_ns), [days[lasts], lasts])
