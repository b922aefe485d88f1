"""How the gateway works toward the target, protects it, rolls it and reports on it."""

import csv
import json
import resource
import signal

import pytest

import fxbt
from tests.gateway.desk import STOCK
from tests.gateway.test_scenarios import XYZ, Bids
from tests.live.harness import BARS, bar

pytestmark = pytest.mark.broker

NQ = BARS | {"contracts": ["NQH3", "NQM3"], "instrument": {"tick_size": 1, "multiplier": 20}}


class Breakout(fxbt.Strategy):
    def on_bar(self, ctx):
        if ctx.bar.want:
            ctx.buy(2, stop=103, stop_loss=99, take_profit=110)


class Trailing(fxbt.Strategy):
    def on_bar(self, ctx):
        if ctx.bar.want:
            ctx.buy(1, trail=4)


def test_a_partial_fill_is_worked_to_the_end_and_its_stop_follows(desk):
    desk.broker.most_filled = 1
    desk.open(risk__stop_ticks=5)
    desk.close_bar(3)
    for position in (1, 2):
        desk.holds(position, (3 - position, None, None), (-position, None, 95))
        desk.broker.move()
    desk.holds(3, (-3, None, 95))
    assert len(desk.broker.orders) == 2


def test_a_rejected_order_is_tried_again_and_the_stop_stays_meanwhile(desk):
    desk.open(risk__stop_ticks=5)
    desk.trade(2)
    desk.broker.rejects = 1
    desk.close_bar(0)
    desk.wait(lambda: len(desk.broker.orders) >= 4)
    assert [(own.quantity, own.stop) for own in desk.broker.orders[2:4]] == [(-2, None), (-2, 95)]
    desk.holds(0)
    assert desk.broker.orders[2].state == "rejected"


def test_a_stop_is_withdrawn_before_its_position_is_reversed(desk):
    desk.open(risk__stop_ticks=5)
    desk.trade(2)
    desk.trade(-1)
    desk.holds(-1, (1, None, 105))
    lines = (desk.folder / "audit.jsonl").read_text()
    assert lines.index('"state":"cancelled"') < lines.index('"quantity":"-3')


def test_a_bracket_rests_from_the_fill_of_its_entry(desk):
    desk.open(Breakout())
    desk.trade(1)
    desk.holds(0, (2, None, 103))
    desk.broker.move(104)
    # Only IB can link the two, so at a FIX broker the take-profit waits for the simulator.
    exits = [(-2, None, 99), *[(-2, 110, None)] * (desk.broker.name == "ib")]
    desk.holds(2, *exits)
    desk.trade(0, 104, open=100, low=100)
    desk.holds(2, *exits)
    desk.broker.move(111)
    desk.trade(0, 111, open=104, low=104)
    desk.holds(0)
    assert len(desk.broker.orders) == 3
    assert not desk.status["blocked"]


def test_a_trailing_stop_is_amended_and_stays_if_that_is_refused(desk):
    desk.open(Trailing())
    desk.trade(1)
    desk.holds(1, (-1, None, 96))
    desk.trade(0)
    desk.trade(0, 103, open=100, low=100)
    desk.holds(1, (-1, None, 99))
    desk.broker.price, desk.broker.refuses_amendments = 105, True
    desk.close_bar(0, 105, open=103, low=103)
    desk.wait(lambda: desk.records("failed"))
    assert desk.broker.resting() == [(-1, None, 99)]
    desk.broker.refuses_amendments = False
    desk.holds(1, (-1, None, 101))
    assert len(desk.broker.orders) == 2


def test_a_limit_that_only_the_simulator_filled_is_made_up_at_market(desk):
    class Bid(fxbt.Strategy):
        def on_bar(self, ctx):
            if ctx.bar.want:
                ctx.buy(2, limit=98)

    desk.open(Bid())
    desk.trade(1)
    desk.holds(0, (2, 98, None))
    desk.trade(0, low=96)
    desk.holds(2)
    assert [(own.limit, own.state) for own in desk.broker.orders] == [
        (98, "cancelled"),
        (None, "filled"),
    ]


def test_a_stop_that_only_the_broker_filled_is_undone_after_two_closes(desk):
    desk.open(risk__stop_ticks=5)
    desk.trade(2)
    desk.trade(2)
    desk.broker.move(95)
    desk.holds(0)
    desk.broker.move(100)
    desk.trade(2)
    assert desk.broker.position == 0
    desk.trade(2)
    desk.holds(2, (-2, None, 95))


def test_a_roll_closes_the_old_contract_before_it_opens_the_new(desk):
    desk.config["symbols"] = {"NQ": STOCK | {"security_type": "FUT"}}
    desk.open(market=NQ, topic=b"NQ")
    desk.trade(2, contract="NQH3")
    desk.trade(2, contract="NQM3")
    desk.restart()
    desk.trade(2, contract="NQM3")
    found = [(own.contract[1], own.quantity, own.position_before) for own in desk.broker.orders]
    assert found == [("202303", 2, 0), ("202303", -2, 2), ("202306", 2, 0)]
    assert desk.status["positions"] == {"NQ 202306": 2} and not desk.status["blocked"]


def test_a_correction_replaces_its_fill(desk):
    desk.open()
    desk.trade(3)
    desk.broker.correct(desk.broker.fills[0], 3, 102)
    desk.wait(lambda: desk.status["profit_today"] == -12)
    desk.restart()
    desk.trade(3)
    desk.holds(3)
    assert (len(desk.broker.orders), desk.status["profit_today"]) == (1, -12)


def test_the_daily_loss_blocks_new_risk_through_a_restart_until_the_next_day(desk):
    desk.config["limits"]["max_daily_loss"] = 20
    desk.open(paper__gap_bars=10**6)
    desk.trade(2)
    desk.trade(2, 93)
    assert not desk.status["blocked"]
    desk.trade(3, 92)  # 16, and fees of 4
    desk.blocked_by("daily_loss")
    desk.restart()
    desk.trade(3, 100)
    assert desk.broker.position == 2
    desk.feed.send(bar(1440, 0.75, 100 - 1440))
    desk.holds(3)


def test_a_closing_order_over_the_size_limit_goes_in_pieces(desk):
    desk.config["limits"]["max_order_size"] = 2
    desk.open()
    for want in (2, 4, 0):
        desk.trade(want)
    assert [own.quantity for own in desk.broker.orders] == [2, 2, -2, -2]


def test_a_halt_flattens_what_the_broker_has_and_only_once(desk, spawn):
    desk.open()
    desk.trade(2)
    desk.broker.positions[XYZ] = 3
    desk.blocked_by("difference")
    assert spawn("halt", desk.folder, "--wait", 60).status() == 0
    assert desk.broker.position == 0
    desk.broker.positions[XYZ] = 3  # as a report that lags would have it
    desk.wait(lambda: "has 3" in desk.status["blocked"].get("difference", ""))
    desk.trade(2)
    assert [own.quantity for own in desk.broker.orders] == [2, -3]


def test_a_halt_says_when_nothing_could_be_sent(fix, spawn):
    fix.open()
    fix.trade(2)
    fix.broker.go_down()
    fix.wait(lambda: not fix.status["connected"])
    halt = spawn("halt", fix.folder, "--wait", 0)
    assert halt.status() == 1 and "CANNOT REACH" in halt.text
    fix.stop()
    halt = spawn("halt", fix.folder, "--wait", 0)
    assert halt.status() == 1 and "NOT RUNNING" in halt.text and "2 XYZ" in halt.text
    fix.paper.crash()
    fix.broker.is_down = False
    fix.start()
    fix.holds(0)


def test_stopping_cancels_entries_and_leaves_the_position_protected(desk):
    desk.open(Bids(101, 97), risk__stop_ticks=5)
    desk.trade()
    desk.holds(2, (2, 97, None), (-2, None, 95))
    desk.stop()
    assert desk.broker.resting() == [(-2, None, 95)]


def test_another_session_may_not_take_over_a_position_unasked(fix, tmp_path):
    fix.open()
    fix.trade(2)
    fix.paper.crash()
    fix.session = tmp_path / "second"
    fix.open(start=False)
    fix.close_bar(-1)
    fix.blocked_by("other_session")
    assert fix.broker.position == 2
    fix.restart("--adopt")
    fix.holds(-1)


def test_an_instrument_with_no_contract_blocks_new_risk(fix):
    fix.config["symbols"] = {"ABC": STOCK}
    fix.open()
    fix.close_bar(1)
    assert "XYZ, which has no [symbols] table" in fix.blocked_by("unmapped")


def test_the_report_finds_the_slippage_and_fee_that_the_broker_has(desk, spawn):
    desk.broker.slippage = 3
    desk.config["symbols"]["XYZ"]["quantity_per_unit"] = 10
    desk.open(costs__slippage_ticks=1)
    desk.trade(2)
    desk.process.kill()
    desk.close_bar(2)  # the simulator's fill is missed, and must be asked for
    desk.start()
    for want in (-1, -1, 3, 3):
        desk.trade(want)
    desk.wait(lambda: len(desk.records("simulated")) == 3)
    desk.stop()
    assert "--set costs.slippage_ticks=3 --set costs.fee_per_unit=20" in desk.process.text
    (report,) = json.loads((desk.folder / "gateway.json").read_text())["slippage"]
    assert (report["matched"], report["only_at_broker"], report["only_simulated"]) == (9, 0, 0)
    assert (report["slippage_ticks"], report["slippage_cost"]) == (2, 18)
    rows = list(csv.DictReader((desk.folder / "executions.csv").read_text().splitlines()))
    assert [(float(own["quantity"]), float(own["simulated_price"])) for own in rows] == [
        (20, 101),
        (-30, 99),
        (40, 101),
    ]


def test_a_dry_run_prints_its_orders_and_connects_to_nothing(desk):
    desk.open(start=False, risk__stop_ticks=5)
    desk.start("--dry-run")
    desk.trade(2)
    desk.stop()
    said = [line for line in desk.process.text.splitlines() if line.startswith("would send")]
    wanted = ["|38=2|40=1|", "|38=2|40=3|99=95|"]
    if desk.broker.name == "ib":
        wanted = ["action=BUY totalQuantity=2.0 orderType=MKT", "auxPrice=95.0"]
    assert all(part in line for part, line in zip(wanted, said, strict=True))
    assert not desk.broker.connections
    assert desk.launch().status() == 2 and "holds a dry run" in desk.process.text


def test_real_money_does_not_trade_on_old_bars(fix):
    limits = {"max_order_size": 9, "max_order_value": 1e6, "max_position": 9, "max_daily_loss": 1e3}
    fix.config["limits"] |= limits
    fix.open(start=False)
    fix.start("--real-money")
    fix.trade(1)
    fix.refused_by("max_bar_age_s")
    assert not fix.broker.orders


def test_an_order_that_cannot_be_journaled_is_not_sent(desk):
    desk.open(start=False)
    desk.start(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
    desk.trade(1)
    desk.trade(1)
    desk.wait(lambda: desk.records("simulated"))
    size = (desk.folder / "audit.jsonl").stat().st_size + 700  # the decision fits, and no more
    resource.prlimit(desk.process.popen.pid, resource.RLIMIT_FSIZE, (size, size))
    desk.close_bar(3)
    assert desk.process.status() == 2
    assert "audit.jsonl: cannot write it" in desk.process.text
    assert len(desk.broker.orders) == 1
    desk.start()
    desk.holds(3)
