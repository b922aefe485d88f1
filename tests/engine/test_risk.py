"""Each risk rule as a user meets it, with its cause in the outputs."""

import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt.core.errors import InputError


def flat_bars(prices, start="2024-01-02 09:00", every="h", **columns):
    times = pd.date_range(start, periods=len(prices), freq=every)
    return pd.DataFrame(dict.fromkeys(("open", "high", "low", "close"), prices) | columns, times)


def hold(bars, strategy="hold", **settings):
    return fxbt.backtest(bars, strategy=strategy, settings=settings, device="cpu")


def causes(result):
    return result.interventions[["cause", "asked", "allowed"]].to_numpy().tolist()


def test_position_limit():
    result = hold(flat_bars([5] * 4), account={"max_position": 10}, risk={"position_limit": 4})
    assert result.equity["position"].tolist() == [0, 4, 4, 4]
    assert causes(result) == [["position_limit", 10, 4]]


def test_drawdown_flattens_at_the_next_open_and_halts():
    bars = flat_bars([100, 100, 200, 180, 170, 300, 400])
    result = hold(bars, account={"cash": 100}, risk={"max_drawdown": 0.1})
    assert result.fills[["price", "reason"]].to_numpy().tolist() == [[100, "signal"], [170, "risk"]]
    assert causes(result) == [["drawdown", 1, 0]]
    assert "halted trading at 2024-01-02T13:00:00Z" in result.summary["warnings"][-1]


def test_daily_loss_stops_trading_until_the_next_session():
    result = hold(
        flat_bars([100, 100, 90, 90, 90, 90, 90], "2024-01-02 19:00"), risk={"max_daily_loss": 10}
    )
    assert result.equity["position"].tolist() == [0, 1, 1, 0, 0, 0, 1]
    assert result.summary["intervention_causes"] == {"daily_loss": 1}


def test_margin_limits_the_entry_and_a_call_liquidates():
    account = {"cash": 1000, "max_position": 10, "margin_per_unit": 300}
    result = hold(flat_bars([100, 100, 50, 30, 30, 30]), account=account)
    # At 50, equity of 850 is under the initial 900 but over the maintenance 810. At 30 it is not.
    assert result.equity["position"].tolist() == [0, 3, 3, 3, 0, 2]
    assert causes(result) == [["margin", 10, 3], ["margin_call", 10, 0], ["margin", 10, 2]]


@pytest.mark.parametrize(
    ("symbol", "end"), [("ES", "22:00"), ("EURUSD", "22:00"), ("BTC", "00:00")]
)
def test_flattens_before_each_kind_of_session_ends(symbol, end):
    bars = flat_bars([100] * 1440, every="min")
    result = hold(bars, instrument={"symbol": symbol}, risk={"flatten_minutes": 5})
    exit_time = result.fills.query("reason == 'risk'")["timestamp"].item()
    assert (exit_time + pd.Timedelta(minutes=5)).strftime("%H:%M") == end


def test_an_early_close_defeats_flattening_and_is_reported():
    bars = pd.concat([flat_bars([5] * 3), flat_bars([5] * 3, "2024-01-03")])
    assert (
        "held through 1 session" in hold(bars, risk={"flatten_minutes": 5}).summary["warnings"][-1]
    )


@pytest.fixture(scope="module")
def walk():
    """Daily moves of 10, then of 40."""
    moves = np.random.default_rng(0).normal(size=6000) * np.repeat([10, 40], 3000)
    return flat_bars(np.rint(50_000 + moves.cumsum()), every="D")


BIG = {"cash": 1e7, "max_position": 1e5}


def test_volatility_targeting_hits_its_target_in_calm_and_storm(walk):
    result = hold(walk, account=BIG, risk={"target_volatility": 0.1})
    returns = result.equity["equity"].pct_change()
    for span in (slice(100, 3000), slice(3200, None)):
        assert returns[span].std() * 365.25**0.5 == pytest.approx(0.1, rel=0.1)
    assert result.summary["fills"] < 300
    assert set(result.fills["reason"]) == {"signal", "risk"}


def test_the_var_limit_is_passed_about_one_day_in_a_hundred(walk):
    returns = hold(walk, account=BIG, risk={"max_var": 0.01}).equity["equity"].pct_change()
    assert 0.004 < (returns < -0.01).mean() < 0.016


def test_kelly_sizes_by_edge_over_variance_and_refuses_a_loser():
    # Moves of +3 and -1 in turn: a mean of 1 and a mean square of 5.
    bars = flat_bars(1000 + np.resize([3, -1], 400).cumsum(), short=-1)
    bars["open"] = bars["close"].shift(fill_value=1000)
    result = hold(bars, account=BIG, risk={"kelly_fraction": 0.001, "resize_band": 0})
    position, equity = result.equity[["position", "equity"]].iloc[-1]
    assert position == pytest.approx(0.001 * equity / 5, rel=0.01)
    losing = hold(bars, "targets:column=short", account=BIG, risk={"kelly_fraction": 0.5})
    assert (losing.summary["fills"], causes(losing)) == (0, [["kelly", -1e5, 0]])


def test_an_ambiguous_bar_is_counted():
    bars = flat_bars([100] * 3).assign(high=[100, 100, 106], low=[100, 100, 94])
    summary = hold(bars, risk={"stop_ticks": 5, "target_ticks": 5}).summary
    assert (summary["ambiguous_bars"], summary["net_pnl"]) == (1, -5)


def test_rules_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="needs volume"):
        hold(flat_bars([5] * 3), costs={"max_volume_share": 0.1})
    with pytest.raises(InputError, match="leaves no bar"):
        hold(flat_bars([5] * 3, every="D"), risk={"flatten_minutes": 5})
