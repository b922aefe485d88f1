"""Fifteen ways in which gateways have lost money, each against a FIX broker and against IB."""

import time
from itertools import pairwise

import pytest

import fxbt
from fxbt.feed.keys import write_keys
from tests.gateway.venue import VenueOrder
from tests.live.harness import BARS, Script, bar, running

pytestmark = pytest.mark.broker

XYZ = ("XYZ", "")


class Bids(fxbt.Strategy):
    """Rests a bid at each of these prices at the first bar."""

    def __init__(self, *prices, size=2):
        self.prices, self.size = list(prices), size

    def on_bar(self, ctx):
        while self.prices:
            ctx.buy(self.size, limit=self.prices.pop(0))
        if ctx.bar.want < 0:
            ctx.cancel()


@pytest.mark.parametrize("when", ["before", "after"])
def test_1_an_order_cut_off_in_flight_is_queried_and_never_sent_twice(desk, when):
    desk.open()
    desk.broker.cut_at_order = when
    desk.trade(2)
    desk.holds(2)
    sent = [own["order"] for own in desk.records("sent")]
    # One that never arrived is replaced, under an id of its own, only once that is certain.
    assert len(set(sent)) == len(sent) == (2 if when == "before" else 1)
    assert [order.ref for order in desk.broker.orders] == sent[-1:]


def test_2_a_fill_during_an_outage_is_booked_on_reconnect(desk):
    desk.open(risk__stop_ticks=5)
    desk.trade(2)
    desk.holds(2, (-2, None, 95))
    desk.broker.go_down()
    desk.broker.move(94)
    desk.broker.is_down = False
    desk.holds(0)
    assert [own["price"] for own in desk.records("execution")] in (["100", "94"], ["100.0", "94.0"])
    desk.settle()
    assert len(desk.broker.orders) == 2  # the simulator is still long, and is not chased
    assert not desk.status["blocked"]


def test_3_fills_replayed_after_a_kill_change_nothing(desk):
    desk.open()
    desk.trade(2)
    desk.trade(-1)
    desk.restart()
    desk.broker.replay_fills()
    desk.trade(-1)
    desk.trade(3)
    desk.holds(3)
    assert [order.quantity for order in desk.broker.orders] == [2, -3, 4]
    assert len(desk.records("execution")) == 3


def test_4_a_status_before_its_fill_counts_once(desk):
    desk.broker.status_first = True
    desk.open()
    desk.trade(3)
    desk.trade(3)
    desk.holds(3)
    assert len(desk.broker.orders) == len(desk.records("execution")) == 1
    assert not desk.status["blocked"]


def test_5_a_failed_position_query_is_never_taken_for_flat(desk):
    desk.open()
    desk.trade(2)
    desk.broker.fails_positions = True
    desk.process.kill()
    desk.launch().said("cannot reconcile|did not answer reqPositions")
    desk.close_bar(4)
    desk.wait(lambda: desk.status["bar_ns"] > desk.records("sent")[0]["basis"]["bar_ns"])
    assert not desk.status["reconciled"]
    assert desk.status["positions"] == {"XYZ": 2}
    assert len(desk.broker.orders) == 1
    desk.broker.fails_positions = False
    desk.holds(4)


def test_6_a_restart_keeps_position_and_orders_and_trades_only_when_reconciled(desk):
    desk.open(risk__stop_ticks=5)
    desk.trade(2)
    desk.holds(2, (-2, None, 95))
    desk.restart()
    desk.trade(2)
    desk.holds(2, (-2, None, 95))
    assert (len(desk.broker.orders), desk.broker.cancels) == (2, 0)

    desk.process.kill()
    desk.close_bar(3)
    desk.start()
    desk.holds(3, (-3, None, 95))
    said = desk.process.text
    assert said.index("Reconciled") < said.index("buy 1 market")


@pytest.mark.parametrize("what", ["order", "position"])
def test_7_what_is_not_ours_is_reported_and_blocks_new_risk(desk, what):
    desk.open()
    desk.trade(2)
    desk.broker.place(VenueOrder("manual", ("AAPL", ""), 7, limit=90 if what == "order" else None))
    assert "AAPL" in desk.blocked_by("difference")
    desk.trade(4)
    assert desk.broker.positions[XYZ] == 2
    desk.trade(1)
    assert desk.broker.positions[XYZ] == 1

    desk.restart("--adopt")
    desk.trade(4)
    assert desk.broker.positions[XYZ] == 4
    assert desk.broker.cancels == 0
    desk.restart()
    desk.trade(-1)
    assert desk.broker.positions[XYZ] == -1


def test_8_a_partial_fill_is_kept_and_an_unanswered_cancel_stays_pending(desk):
    desk.open(Bids(98, size=3))
    desk.trade()
    desk.broker.ignores_cancels = True
    desk.broker.fill(desk.broker.orders[0], 1, 98)
    desk.holds(1, (2, 98, None))
    desk.close_bar(-1)
    desk.wait(lambda: desk.broker.cancels >= 2)
    (order,) = desk.status["working"]
    assert (order["state"], order["pending"], order["remaining"]) == ("working", "cancel", 2)
    desk.broker.ignores_cancels = False
    desk.holds(1)
    # The simulator never filled, so two closes later the position is brought back to its own.
    desk.trade()
    desk.holds(0)


def test_9_a_nightly_drop_is_met_with_backoff_and_trading_resumes(desk):
    desk.open()
    desk.trade(1)
    known = len(desk.broker.connections)
    desk.broker.go_down()
    desk.close_bar(3)
    desk.wait(lambda: len(desk.broker.connections) >= known + 5)
    waits_s = [after - before for before, after in pairwise(desk.broker.connections[known:])]
    assert all(wait_s >= 0.2 * 2**tries * 0.9 for tries, wait_s in enumerate(waits_s[:4]))
    desk.broker.is_down = False
    desk.holds(3)


@pytest.mark.parametrize(
    ("control", "limit"),
    [("collar", 0.01), ("max_order_size", 1), ("max_order_value", 150), ("restricted", ["XYZ"])],
)
def test_10_an_order_beyond_a_limit_is_refused_locally(desk, control, limit):
    desk.config["limits"][control] = limit
    desk.open(Bids(97))
    desk.trade()
    desk.trade()
    (refusal,) = desk.refused_by(control)
    assert refusal["terms"]["limit"] == "97.0"
    assert not desk.broker.orders
    assert f"by {control}" in desk.process.text


def test_11_of_two_orders_that_together_break_a_limit_the_second_is_refused(desk):
    desk.config["symbols"]["XYZ"]["max_position"] = 3
    desk.open(Bids(98, 97))
    desk.trade()
    desk.trade()
    desk.holds(0, (2, 98, None))
    assert "could make 4" in desk.refused_by("max_position")[0]["text"]
    assert len(desk.broker.orders) == 1


def test_12_a_looping_strategy_is_throttled_and_then_disabled_until_released(desk, spawn):
    desk.config["limits"] |= {"messages_per_s": 2, "orders_per_minute": 5}
    desk.open()
    began_s = time.monotonic()
    for want in (1, -1, 1, -1, 1):
        desk.trade(want)
    assert time.monotonic() - began_s >= 2
    desk.trade(-1)
    assert "more than 5 orders" in desk.blocked_by("disabled")
    desk.holds(0)
    desk.restart()
    desk.trade(2)
    assert desk.broker.position == 0
    assert spawn("halt", desk.folder, "--release").status() == 0
    desk.holds(2)


@pytest.mark.parametrize("whose", ["gateway", "session"])
def test_13_a_halt_on_a_silent_feed_cancels_and_flattens_at_once(desk, spawn, whose):
    desk.open(Bids(101, 97), risk__stop_ticks=5)
    desk.trade()
    desk.holds(2, (2, 97, None), (-2, None, 95))
    halt = spawn("halt", *([desk.folder, "--wait", 60] if whose == "gateway" else [desk.session]))
    desk.holds(0)
    assert halt.status() == 0
    assert ("broker's account is flat" in halt.text) == (whose == "gateway")
    sent = {own["order"]: own for own in desk.records("sent")}
    cancels = desk.records("cancel")
    assert len(cancels) == 2
    for cancel in cancels:
        assert cancel["cause"] == "of a halt"
        assert "Bids" in sent[cancel["order"]]["basis"]["model"]
    assert list(sent.values())[-1]["basis"]["reason"] == "halt"


def test_13_a_session_that_goes_silent_loses_its_entries_and_keeps_its_stops(desk):
    desk.config["orders"]["stale_s"] = 3
    desk.open(Bids(101, 97), risk__stop_ticks=5)
    desk.trade()
    desk.holds(2, (2, 97, None), (-2, None, 95))
    desk.paper.crash()
    desk.blocked_by("silent_session")
    desk.holds(2, (-2, None, 95))


def test_14_a_position_changed_mid_run_is_noticed(desk):
    desk.open(risk__stop_ticks=5)
    desk.trade(3)
    desk.holds(3, (-3, None, 95))
    desk.broker.positions[XYZ] = 1
    assert "the broker has 1, and our fills make 3" in desk.blocked_by("difference")
    desk.holds(1, (-1, None, 95))  # the stop may not open a short
    desk.broker.positions[XYZ] = 3
    desk.unblocked()
    desk.holds(3, (-3, None, 95))


def test_15_orders_from_a_session_without_the_right_key_are_never_followed(desk, tmp_path):
    for name in ("gateway", "paper", "impostor"):
        write_keys(tmp_path / name)
    desk.config["orders"] = {"key": "gateway.key_secret", "server_key": "paper.key", "stale_s": 2}
    desk.start()
    clients = {"feed.clients": [str(tmp_path / "gateway.key")]}
    for name in (None, "impostor", "paper"):
        feed = Script(BARS)
        keys = clients | {"feed.key": str(tmp_path / f"{name}.key_secret")} if name else {}
        given = {"strategy": "targets:column=want", "orders": desk.endpoint, "settings": keys}
        with feed.socket, running(feed.endpoint, out=tmp_path / f"by {name}", **given) as paper:
            feed.greet()
            feed.send(bar(0, 1))
            paper.has(bars=1)
            if name == "paper":
                desk.holds(1)
            else:
                time.sleep(1.5)  # longer than a heartbeat
                desk.blocked_by("silent_session")
                assert not desk.broker.orders
