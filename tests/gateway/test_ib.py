"""What only Interactive Brokers does."""

import pytest

from tests.gateway.test_execution import Breakout
from tests.gateway.test_scenarios import Bids

pytestmark = pytest.mark.broker


@pytest.mark.parametrize("code", [10349, 399, 10999])
def test_a_notice_does_not_end_a_live_order(ib, code):
    ib.broker.notice_at_order = code
    ib.open(Bids(97))
    ib.trade()
    ib.trade()
    ib.holds(0, (2, 97, None))
    assert len(ib.broker.orders) == len(ib.status["working"]) == 1


def test_nothing_is_sent_while_tws_is_cut_off_from_ib(ib):
    ib.open()
    ib.broker.is_cut_off = True
    ib.broker.error(-1, 1100, "Connectivity between IB and TWS has been lost")
    ib.process.said(r"\(2110\)")
    ib.close_bar(2)
    ib.wait(lambda: ib.records("decided"))
    assert not ib.broker.orders
    ib.broker.is_cut_off = False
    ib.holds(2)


def test_exits_share_a_group_in_which_a_fill_reduces_the_other(ib):
    ib.open(Breakout())
    ib.trade(1)
    ib.broker.move(104)
    ib.holds(2, (-2, None, 99), (-2, 110, None))
    _, stop, profit = ib.broker.orders
    assert stop.link == profit.link != ""
    ib.broker.fill(profit, 1, 110)
    ib.holds(1, (-1, None, 99), (-1, 110, None))
    ib.settle()
    assert {order.link for order in ib.broker.working} == {stop.link}


def test_a_stop_in_a_group_moves_by_being_replaced(ib):
    ib.open(risk__trail_ticks=4, risk__target_ticks=20)
    ib.trade(1)
    ib.trade(1)
    ib.holds(1, (-1, None, 96), (-1, 120, None))
    ib.trade(1, 103, open=100, low=100)
    ib.holds(1, (-1, None, 99), (-1, 120, None))
    profit, stop = ib.broker.working
    assert profit.link == stop.link != "" and ib.broker.cancels == 1


def test_a_contract_that_ib_lacks_is_named(ib):
    ib.config["symbols"]["XYZ"]["symbol"] = "XZY"
    ib.open()
    ib.close_bar(1)
    assert "No security definition" in ib.refused_by("contract")[0]["text"]


def test_an_account_that_the_login_lacks_is_refused(ib):
    ib.config["account"] = "DU9"
    assert ib.launch().status() == 2
    assert "no account DU9, only DU7" in ib.process.text


def test_an_order_that_cannot_be_decoded_is_not_taken_for_a_missing_one(ib):
    ib.open(Bids(97))
    ib.trade()
    ib.holds(0, (2, 97, None))
    ib.broker._open_order = lambda order: ib.broker.send(5, order.wire["id"], "cut short")
    ib.process.said("cannot read an order")
    del ib.broker._open_order
    ib.wait(lambda: ib.process.text.count("Reconciled") > 1)
    ib.trade()
    assert len(ib.broker.orders) == len(ib.status["working"]) == 1


@pytest.mark.parametrize(("is_listed", "state"), [(True, "cancelled"), (False, "lost")])
def test_an_order_that_ended_in_an_outage_is_lost_only_if_tws_cannot_say_how(ib, is_listed, state):
    ib.broker.lists_completed = is_listed
    ib.open(Bids(97))
    ib.trade()
    ib.holds(0, (2, 97, None))
    ib.broker.go_down()
    ib.broker.fill(bid := ib.broker.orders[0], 1, 97)
    ib.broker.end(bid)
    ib.broker.is_down = False
    ib.holds(1, (1, 97, None))
    states = [own["state"] for own in ib.records("status") if own["order"] == bid.ref]
    assert states[-1] == state
    assert ("did not answer reqCompletedOrders" in ib.process.text) != is_listed
