"""What the orders topic says in advance must be what the simulator then does."""

import itertools

import numpy as np
import pytest

import fxbt
from fxbt.feed.orders import FillNotice, OrderNotice
from fxbt.live.trader import Trader
from tests.live.conftest import TICKS
from tests.live.harness import replayed, running, tapes_of


@pytest.fixture
def closes(monkeypatch):
    """For each close: its notices, and the intent that follows."""
    found, close = [], Trader._close

    def watched(trader, closing, is_late, notices):
        known = len(notices)
        steps = close(trader, closing, is_late, notices)
        found.append((notices[known:], trader.intent(0, "")))
        return steps

    monkeypatch.setattr(Trader, "_close", watched)
    return found


def fills_after(closes):
    for (_, intent), (notices, _) in itertools.pairwise(closes):
        yield from ((intent, own) for own in notices if isinstance(own, FillNotice))


def trade(data, folder, settings, **given):
    with (
        replayed(tapes_of(data, settings)) as feed,
        running(feed, out=folder, settings=settings, **given) as paper,
    ):
        paper.result()


@pytest.mark.parametrize("kind", ["limit", "ioc"])
def test_a_limit_has_the_price_at_which_it_fills(closes, ticks_file, tmp_path, kind):
    brief = {"train.updates": 20, "train.require": "nothing", "actions.orders": [kind]}
    run = fxbt.train(
        ticks_file, out=tmp_path / "run", config="smoke", device="cpu", settings=TICKS | brief
    )
    trade(ticks_file, tmp_path / "paper", TICKS | {"policy.flat": False}, model=run.path)
    priced = [(intent, fill) for intent, fill in fills_after(closes) if intent.limit is not None]
    assert {intent.order_type for intent, _ in priced} == {kind}
    for intent, fill in priced:
        better = (intent.limit - fill.price) * np.sign(fill.quantity)
        assert better == 0 if fill.liquidity == "maker" else better >= 0
    for notices, intent in closes:
        for order in (own for own in notices if isinstance(own, OrderNotice)):
            assert (order.limit, order.target) == (intent.limit, intent.target)
            assert (order.limit is None) == (order.order_type == "market")


@pytest.mark.parametrize(
    "exits", [{"stop_ticks": 20, "target_ticks": 30}, {"trail_ticks": 4, "target_volatilities": 2}]
)
def test_every_exit_is_announced_before_it_fills(closes, bars_file, tmp_path, exits):
    settings = {f"risk.{key}": own for key, own in exits.items()}
    trade(bars_file, tmp_path, settings, strategy="sma:fast=3,slow=8")
    exact = {"stop": 0, "target": 0}
    for intent, fill in fills_after(closes):
        if fill.reason in exact and intent.position == intent.target:
            level = intent.stop_loss if fill.reason == "stop" else intent.take_profit
            # A gap passes a stop at a worse price, and a take-profit at a better one.
            past = (
                (fill.price - level) * np.sign(fill.quantity) * (1 if fill.reason == "stop" else -1)
            )
            assert past >= 0
            exact[fill.reason] += past == 0
        elif fill.reason in exact:
            assert intent.stop_distance if fill.reason == "stop" else intent.take_profit_distance
    assert min(exact.values()) > 5
