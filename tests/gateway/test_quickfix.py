"""The gateway against QuickFIX's own acceptor, whose FIX 4.4 dictionary checks every message."""

import asyncio
from decimal import Decimal

import pytest

import fxbt
from fxbt.gateway.config import read_config
from fxbt.gateway.contracts import Contract
from fxbt.gateway.fix import requests
from fxbt.gateway.fix.session import Session
from fxbt.gateway.fix.store import SequenceStore
from fxbt.gateway.order import Order
from fxbt.gateway.records import Amended, Basis, Cancelled, Sent, Terms
from tests.gateway.desk import toml

pytestmark = pytest.mark.broker

FUTURE = {"security_type": "FUT", "exchange": "XCME", "currency": "USD"}


def test_a_replayed_week_of_nq_reaches_the_acceptor_and_rolls(quickfix, spawn, shared, tmp_path):
    data, week = shared("data/bars/NQ.FUT-2023.ohlcv-1m.csv.zst"), ("2023-03-12", "2023-03-18")
    span, rule = ("--start", week[0], "--end", week[1]), "sma:fast=10,slow=30"
    quickfix.config["symbols"] = {"NQ": FUTURE}
    quickfix.start()
    live = "--bind", "tcp://127.0.0.1:*", "--live", "--speed", 15_000, "--wait-for", 1
    feed = spawn("replay", data, *live, *span)
    given = "--strategy", rule, "--orders", quickfix.endpoint, "--out", quickfix.session
    summary = spawn("paper", "--feed", feed.endpoint, *given, "--exit-at-end", "--json").json()
    expected = fxbt.backtest(
        data,
        strategy=rule,
        start=week[0],
        end=week[1],
        device="cpu",
        settings={"data.warm_up": False},
    )
    assert summary["ledger_sha256"] == expected.summary["ledger_sha256"]

    target = quickfix.records("decided")[-1]["intent"]["target"]
    quickfix.wait(lambda: quickfix.status["settled"] and quickfix.broker.position == target)
    quickfix.stop()
    fills, answers = quickfix.broker.fills(), quickfix.broker.messages("outgoing")
    assert not [own for own in answers if own[35] in ("3", "j")]
    assert [own[11] for own in fills] == [own["order"] for own in quickfix.records("sent")]
    assert len(fills) > 0.8 * summary["fills"] > 150

    orders = [own for own in quickfix.broker.messages("incoming") if own[35] == "D"]
    months = [own[200] for own in orders]
    assert months == sorted(months) and set(months) == {"202303", "202306"}
    march = (
        float(own[38]) * (1 if own[54] == "1" else -1) for own in orders if own[200] < "202306"
    )
    assert sum(march) == 0
    (report,) = spawn("verify", quickfix.folder, "--json").json()["slippage"]
    assert report["matched"] > 0.8 * sum(float(own[32]) for own in fills)
    assert abs(report["slippage_ticks"]) < 20  # the two months are 500 ticks apart


def test_every_kind_of_request_passes_the_dictionary(quickfix, tmp_path):
    """The acceptor trades only limits, but it validates a message before it declines it."""
    quickfix.config["symbols"] = {"NQ": FUTURE}
    quickfix.config["fix"] |= {"username": "trader"}
    quickfix.config_file.write_text(toml(quickfix.config))
    config, price = read_config(quickfix.config_file, "fix"), Decimal("100.25")
    basis, contract = Basis(0, price, "", "", 0, 0, None), Contract("NQ", "NQ", "202303")
    asked = [requests.mass_status_request(config, "q"), requests.position_request(config, "q")]
    for tif, limit, stop in [("day", None, None), ("gtc", None, price), ("ioc", price, price)]:
        terms = Terms(Decimal(-2), tif, limit, stop)
        sent = Sent("a-1", "", contract, "target", terms, basis)
        order = Order(sent, terms, "a-1", broker_id="7")
        changes = Amended("a-1", "a-1.1", "", terms, basis), Cancelled("a-1", "a-1.2", "", "")
        asked += [requests.order_request(config, order, own) for own in (sent, *changes)]
    asked.append(requests.status_request(config, order))
    invalid = ("F", [field for field in asked[-2][1] if field[0] != 54])

    class Answers(list):
        receive = list.append

        def sync(self):
            pass

    async def exchange(answers):
        session = Session(config.fix, config.zone, SequenceStore(tmp_path), answers, False)
        await session.connect()
        for request in [*asked, invalid]:
            session.send(*request)
        await session.barrier(30)
        await session.disconnect()

    asyncio.run(exchange(answers := Answers()))
    *declined, control = answers
    assert (control.type, control.text(371), control.text(58)) == (
        "3",
        "54",
        "Required tag missing",
    )
    assert len(declined) == len(asked)
    for (kind, _), answer in zip(asked, declined, strict=True):
        if kind == "D":  # by the program, for its type
            assert (answer.type, answer.text(371)) == ("3", "40")
        else:
            assert (answer.type, answer.text(58)) == ("j", "Unsupported Message Type")


def test_a_market_order_that_it_rejects_is_retried_ever_more_slowly(quickfix):
    del quickfix.config["execution"]["market_as_limit_ticks"]
    quickfix.open()
    quickfix.close_bar(1)
    quickfix.wait(lambda: len(quickfix.records("failed")) == 2)
    assert "(tag 40)" in quickfix.process.text
    assert quickfix.broker.position == 0
