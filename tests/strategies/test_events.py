"""Event strategies through the public functions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt.data.synthetic import synthetic_bars
from fxbt.kernels.sim.orders import MAX_WORKING_ORDERS
from tests.data.universes import arguments, make_universe
from tests.train.test_committee import leader_and_follower

EXAMPLES = Path(__file__).parents[2] / "examples"
COSTS = {"costs.spread_ticks": 1, "costs.fee_per_unit": 0.1}


@pytest.fixture(scope="module")
def bars():
    return synthetic_bars(3000, seed=3, edge=0.5).to_pandas()


def acting(act, **attributes):
    return type("Acting", (fxbt.Strategy,), {"on_bar": lambda _, ctx: act(ctx), **attributes})


class Follow(fxbt.Strategy):
    def __init__(self, side=1, band=0.0):
        self.side, self.band = side, band

    def on_bar(self, ctx):
        wanted = self.side * np.sign(ctx.bar.signal) * (abs(ctx.bar["signal"]) > self.band)
        if change := wanted - ctx.position:
            (ctx.buy if change > 0 else ctx.sell)(abs(change))


def follow(bars, side=1, band=0.0):
    return side * np.sign(bars["signal"]) * (bars["signal"].abs() > band)


@pytest.mark.parametrize("start", [None, "2021-01-01T10:00"])
def test_market_orders_give_the_ledger_of_the_same_exposures(bars, start):
    by_orders, by_exposures = (
        fxbt.backtest(bars, strategy=own, settings=COSTS, start=start).summary
        for own in (Follow, follow)
    )
    assert by_orders["fills"] > 100
    assert by_orders["ledger_sha256"] == by_exposures["ledger_sha256"]


def test_the_context_shows_each_close_and_its_fills(bars):
    seen, fills = [], []

    class Watch(Follow):
        def on_bar(self, ctx):
            seen.append(
                (ctx.time, ctx.position, ctx.equity, ctx.bar.close, ctx.history(3).volume.sum())
            )
            super().on_bar(ctx)

        def on_fill(self, ctx, fill):
            fills.append(fill)
            assert ctx.bar.open_time == fill.time

    result = fxbt.backtest(bars, strategy=Watch, settings=COSTS)
    expected = result.equity.assign(close=bars["close"], volume=bars["volume"].rolling(3, 1).sum())
    assert seen == list(expected.itertuples(index=False, name=None))
    shown = result.fills[["timestamp", "quantity", "price", "fee", "reason"]]
    assert [(f.time, f.quantity, f.price, f.fee, f.reason) for f in fills] == list(
        shown.itertuples(index=False, name=None)
    )


def test_no_later_bar_can_be_reached_or_an_earlier_one_changed(bars):
    def peek(ctx):
        closes = owner = ctx.history(10**6).close
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        assert not owner.reshape(-1, owner.shape[-1])[len(closes) :].any()
        with pytest.raises(ValueError, match="read-only"):
            closes[-1] = 0
        counts.append(len(closes))

    counts = []
    fxbt.backtest(bars[:600], strategy=acting(peek))
    assert counts == list(range(1, 601))


def test_history_before_the_start_warms_it_up_and_its_orders_are_dropped(bars):
    def act(ctx):
        warming.append(ctx.is_warming_up)
        if ctx.is_warming_up:
            assert not ctx.buy(1).is_working

    warming = []
    assert fxbt.backtest(bars, strategy=acting(act), start="2021-01-01T10:00").summary["fills"] == 0
    assert warming == [True] * 600 + [False] * 2400


@pytest.mark.parametrize(
    ("session", "timeframe"), [("utc", "15m"), ("cme", "4h"), ("cme", "1d"), ("XNYS", "1h")]
)
def test_longer_bars_are_those_of_data_bars_and_show_only_once_closed(session, timeframe):
    bars, settings = (
        synthetic_bars(6000, seed=1, edge=0).to_pandas(),
        {"instrument.session": session},
    )
    bars["timestamp"] += pd.Timedelta(days=3)
    hours = bars["timestamp"].dt.hour
    bars = bars[
        {
            "cme": hours != 22,
            "XNYS": bars["timestamp"].dt.strftime("%H%M").between("1430", "2059"),
        }.get(session, hours >= 0)
    ]
    longer, calls, latest = (
        fxbt.load(bars, settings=settings | {"data.bars": timeframe}).bars,
        [],
        [],
    )
    fxbt.backtest(
        bars,
        strategy=acting(lambda ctx: calls.append((ctx.time, ctx.bar)), timeframe=timeframe),
        settings=settings,
    )
    assert len(longer) - 1 <= len(calls) <= len(longer)
    for (time, bar), row in zip(calls, longer.itertuples(), strict=False):
        assert (bar.open, bar.high, bar.low, bar.close, bar.volume, bar.signal) == row[1:7]
        assert bar.close_time == time <= row.Index

    def look(ctx):
        if len(ctx.history(10**6)) > 500:
            latest.append((ctx.time, len(ctx.history(999, timeframe))))

    fxbt.backtest(bars, strategy=acting(look), settings=settings)
    times = pd.DatetimeIndex([time for time, _ in calls])
    assert all(count == times.searchsorted(time, "right") for time, count in latest)


def test_finer_bars_settle_what_a_longer_one_leaves_open(bars):
    def act(ctx):
        if not ctx.position:
            close = ctx.bar.close
            ctx.buy(1, limit=close - 1, stop_loss=close - 6, take_profit=close + 4, good="bar")

    coarse = fxbt.backtest(bars, strategy=acting(act), settings={"data.bars": "30m"})
    fine = fxbt.backtest(bars, strategy=acting(act, timeframe="30m"))
    assert fine.summary["ambiguous_bars"] * 2 < coarse.summary["ambiguous_bars"]
    entries = fine.fills.query("reason == 'signal'")["timestamp"]
    # An order that is good for a bar lasts for the strategy's bar, and no longer.
    assert (entries.dt.minute % 30 > 1).any() and entries.dt.floor("30min").is_unique


def test_a_file_is_read_as_windows_may_save_it(tmp_path, bars):
    text = (EXAMPLES / "opening_range.py").read_text()
    (saved := tmp_path / "RANGE.PY").write_bytes(f"\ufeff{text}".replace("\n", "\r\n").encode())
    found, expected = (
        fxbt.backtest(bars, strategy=f"{path}:OpeningRange").summary
        for path in (saved, EXAMPLES / "opening_range.py")
    )
    assert found["fills"] and found["ledger_sha256"] == expected["ledger_sha256"]


def test_an_error_names_the_user_s_line_and_the_bar(tmp_path, bars):
    (tmp_path / "mine.py").write_text(
        "import fxbt\nclass Mine(fxbt.Strategy):\n    def on_bar(self, ctx):\n"
        "        print('noise')\n"
        "        if ctx.time.minute == 7:\n            ctx.buy(1, good='week')\n"
    )
    bars.to_parquet(tmp_path / "bars.parquet")
    with pytest.raises(fxbt.StrategyError) as caught:
        fxbt.backtest(tmp_path / "bars.parquet", strategy=f"{tmp_path}/mine.py:Mine")
    assert f"{tmp_path}/mine.py, line 6: Mine raised ValueError" in str(caught.value)
    assert "bar of 2021-01-01T00:06:00Z: good is one of bar, day, cancel" in str(caught.value)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda ctx: ctx.buy(-1), "a quantity is a number of units from 0 up"),
        (lambda ctx: ctx.buy(1, limit=float("nan")), "limit must be a price"),
        (lambda ctx: ctx.buy(1, stop_loss=5, take_profit=10), "a price, and not a distance"),
        (lambda ctx: ctx.sell(1, trail=0), "trail is a distance in price above 0"),
        (lambda ctx: ctx.bar.sginal, "did you mean signal"),
        (lambda ctx: ctx["ES"], "ES is not among the instruments"),
        (lambda ctx: ctx.history(0), "history takes from 1"),
        (lambda ctx: ctx.history(5, "90s"), "do not add up"),
        (lambda ctx: ctx.history(5, "tick:5"), "a timeframe is a length"),
        (
            lambda ctx: [ctx.buy(1, limit=1) for _ in range(MAX_WORKING_ORDERS + 1)],
            "10,000 working",
        ),
    ],
)
def test_a_bad_call_is_named(bars, act, message):
    with pytest.raises(fxbt.StrategyError, match=message):
        fxbt.backtest(bars, strategy=acting(act))


def test_what_cannot_go_with_orders_is_refused(bars):
    with pytest.raises(fxbt.InputError, match="cannot be part of a blend"):
        fxbt.backtest(bars, strategy=[Follow, "sma"])
    with pytest.raises(fxbt.InputError, match="kelly_fraction sizes exposures"):
        fxbt.backtest(bars, strategy=Follow, settings={"risk.kelly_fraction": 0.5})


def test_orders_that_were_cut_or_dropped_are_warned_of(bars):
    for quantity, text in ((0.5, "under instrument.lot_size"), (5, "account.max_position")):
        strategy = acting(lambda ctx, quantity=quantity: ctx.position or ctx.buy(quantity))
        assert text in "".join(fxbt.backtest(bars[:50], strategy=strategy).summary["warnings"])


def test_it_reads_an_instrument_that_a_rule_trades_and_cannot_trade_it():
    markets = leader_and_follower(2000)

    def act(ctx):
        closes = ctx["LEAD"].history(2).close
        if change := np.sign(closes[-1] - closes[0]) - ctx.position:
            (ctx.buy if change > 0 else ctx.sell)(abs(change))

    result = fxbt.backtest(markets, strategy={"LAG": acting(act), "LEAD": "sma"}).summary[
        "instruments"
    ]
    assert (
        result["LEAD"]["net_pnl"]
        == fxbt.backtest(markets["LEAD"], strategy="sma").summary["net_pnl"]
    )
    assert result["LAG"]["net_pnl"] > 100
    with pytest.raises(fxbt.StrategyError, match="LEAD has another strategy"):
        fxbt.backtest(
            markets, strategy={"LAG": acting(lambda ctx: ctx["LEAD"].buy(1)), "LEAD": "sma"}
        )


def test_a_model_on_any_device_trades_beside_it(small_run, synthetic_file, bars, device_name):
    def run(own, device):
        return fxbt.backtest(
            {"SYN": synthetic_file, "OTHER": bars},
            model={"SYN": small_run},
            strategy={"OTHER": own},
            settings={"policy.flat": False},
            device=device,
        ).summary

    by_orders, by_exposures = run(Follow, device_name), run(follow, "cpu")
    assert min(own["fills"] for own in by_orders["instruments"].values()) > 20
    assert by_orders["ledger_sha256"] == by_exposures["ledger_sha256"]


def test_an_instrument_with_no_bar_yet_shows_none_and_takes_no_order():
    def act(ctx):
        assert ctx["LAG"].bar is None and len(ctx["LAG"].history(5).close) == 0
        ctx["LAG"].buy(1)

    markets = leader_and_follower(100)
    with pytest.raises(fxbt.StrategyError, match="LAG has had no bar yet"):
        fxbt.backtest(markets | {"LAG": markets["LAG"][50:]}, strategy=acting(act))


def test_a_risk_budget_caps_the_orders_of_a_universe():
    made = make_universe(6, 300)
    greedy = fxbt.backtest(**arguments(made), strategy=acting(lambda ctx: ctx.buy(10**7))).summary
    held = fxbt.backtest(**arguments(made), strategy="hold").summary
    assert greedy["annual_volatility"] == pytest.approx(held["annual_volatility"], rel=0.1)


def test_a_sweep_gives_each_run_s_own_figures(bars, tmp_path):
    grid = {"side": [1, -1], "costs.spread_ticks": [0, 2], "band": [0.0, 1.0]}
    by_orders, by_exposures = (
        fxbt.sweep(bars, strategy=own, grid=grid, out=tmp_path) for own in (Follow, follow)
    )
    pd.testing.assert_frame_equal(by_orders.results, by_exposures.results)
    assert by_orders.summary["deflated_sharpe"] == pytest.approx(
        by_exposures.summary["deflated_sharpe"]
    )


def test_a_walk_forward_test_hands_over_when_the_choice_changes(tmp_path):
    bars = synthetic_bars(12_000, seed=2, edge=0.5).to_pandas()
    bars["timestamp"] = pd.date_range("2021-01-01", periods=len(bars), freq="h", tz="UTC")
    bars.loc[6000:, "signal"] *= -1
    settings = {
        "walkforward.window": "rolling",
        "walkforward.train_share": 0.2,
        "walkforward.folds": 4,
    }
    found = fxbt.walkforward(
        bars, strategy=Follow, grid={"side": [1, -1]}, out=tmp_path, settings=settings
    )
    same = fxbt.walkforward(
        bars, strategy=follow, grid={"side": [1, -1]}, out=tmp_path, settings=settings
    )
    sides = [own["side"] for own in found.folds["parameters"]]
    assert sides == [own["side"] for own in same.folds["parameters"]]
    assert (sides[0], sides[-1]) == (1, -1)
    # They differ for one bar, in which the last object's position is closed.
    assert (found.equity["position"] != same.equity["position"]).sum() == 1


def test_the_opening_range_trades_once_a_day_and_ends_flat(shared):
    data = shared("data/bars/NQ.FUT-2024.ohlcv-1m.csv.zst")
    strategy = f"{EXAMPLES}/opening_range.py:OpeningRange"
    result = fxbt.backtest(data, instrument="NQ", strategy=strategy, end="2024-04-01")
    entered, left = (
        result.trades[name].dt.tz_convert("America/New_York")
        for name in ("entry_time", "exit_time")
    )
    assert entered.dt.date.is_unique and len(entered) > 55
    assert (entered.dt.hour >= 10).all() and set(result.trades["exit_reason"]) == {
        "stop",
        "target",
        "signal",
    }
    # A holiday closes before the strategy's own time.
    assert (left.dt.hour.isin(range(10, 16))).mean() > 0.95


def test_the_pair_is_always_hedged_and_earns_on_a_spread_that_reverts():
    first, second = (synthetic_bars(4000, seed, 0).to_pandas().iloc[:, :6] for seed in (1, 1))
    wobble = pd.Series(np.random.default_rng(0).normal(0, 10, 4000)).ewm(span=20).mean().round()
    second[["open", "high", "low", "close"]] += wobble.to_numpy()[:, None]
    result = fxbt.backtest(
        {"AA": first, "BB": second}, strategy=f"{EXAMPLES}/pairs.py:Pairs:first=AA,second=BB"
    )
    assert (result.equity["position_AA"] == -result.equity["position_BB"]).all()
    assert result.summary["trades"] > 40 and result.summary["net_pnl"] > 0
