"""`fxbt feed`, from the vendors' real clients to a paper session."""

import json
import threading
import time
from contextlib import contextmanager

import databento_dbn as dbn
import pyarrow.parquet
import pytest
import zmq

import fxbt
from tests.data.markets import as_dbn, exchange, saved
from tests.gateway.desk import free_endpoint
from tests.live.harness import own_socket, running, until, verified
from tests.vendors.servers import ohlcv, price_at

MINUTE_NS = 60 * 10**9
RULE = "sma:fast=3,slow=8"


@contextmanager
def feeding(vendor, **given):
    endpoint, stop = free_endpoint(), threading.Event()
    arguments = {"bind": endpoint, "cancel": stop, **given}
    thread = threading.Thread(target=fxbt.feed, args=(vendor,), kwargs=arguments)
    thread.start()
    try:
        yield endpoint
    finally:
        stop.set()
        thread.join()


@contextmanager
def from_databento(live, symbol="NQ.v.0", **given):
    with feeding(
        "databento", dataset="GLBX.MDP3", symbol=symbol, url=live.url, **given
    ) as endpoint:
        until(lambda: live.subscriptions)
        yield endpoint


def outage(live, *missed):
    count, live.is_down = len(live.subscriptions), True
    live.cut()
    live.publish(*missed)
    live.is_down = False
    until(lambda: len(live.subscriptions) > count)


def minutes(count):
    first_ns = (time.time_ns() // MINUTE_NS - count - 5) * MINUTE_NS
    return [first_ns + index * MINUTE_NS for index in range(count)]


def test_databentos_bars_are_refilled_after_a_reconnect_and_roll(live, tmp_path):
    times = minutes(90)
    with from_databento(live) as endpoint, running(endpoint, strategy=RULE, out=tmp_path) as paper:
        live.publish(*map(ohlcv, times[:30]))
        paper.has(bars=30)
        outage(live, *map(ohlcv, times[30:60]))
        paper.has(bars=60)
        live.contracts["NQ.v.0"] = "NQM7", 9
        outage(live, *(ohlcv(at, 9) for at in times[60:]))
        paper.has(bars=90)
        contracts = paper.session.trader.contexts[0].info.contracts
    counts = paper.result().summary["paper"]
    assert [counts[key] for key in ("bars", "gaps", "restarts", "old_bars")] == [90, 0, 0, 0]
    assert contracts == ["NQH7", "NQM7"]
    assert paper.result().summary["fees"] > 0  # as it is known to be NQ
    assert times[27] <= int(live.subscriptions[1]["start"]) <= times[29]
    verified(tmp_path)


@pytest.mark.parametrize("sign", ["a heartbeat", "the end of the interval"])
def test_a_quiet_instrument_holds_up_the_others_only_until(live, tmp_path, sign):
    times, given = minutes(2), {"strategy": "hold", "instrument": "all", "out": tmp_path}
    with (
        from_databento(live, ["NQ.v.0", "ES.v.0"]) as endpoint,
        running(endpoint, **given) as paper,
    ):
        live.publish(ohlcv(times[0], 1), ohlcv(times[0], 2), ohlcv(times[1], 1))
        paper.has(bars=2)
        paper.settle()
        assert paper.session.health().counts.bars == 2
        if sign == "a heartbeat":
            live.heartbeat(times[1] + MINUTE_NS + 5 * 10**9)
        else:
            live.say(dbn.SystemMsg(times[1] + MINUTE_NS, "End", dbn.SystemCode.END_OF_INTERVAL))
        paper.has(bars=3)


@pytest.mark.parametrize("schema", ["trades", "mbp-1", "mbp-10", "mbo"])
def test_databentos_events_give_the_backtests_ledger_through_reconnects(live, tmp_path, schema):
    steps = exchange(3, 3000)
    shift_ns = (time.time_ns() - steps[-1].time_ns) // MINUTE_NS * MINUTE_NS - MINUTE_NS
    # Coarse times, so that a reconnect falls among records that have the same one.
    steps = [own._replace(time_ns=(own.time_ns + shift_ns) // 10**9 * 10**9 + 9) for own in steps]
    content, settings = as_dbn(steps, schema), {"data.bars": "2s", "instrument.tick_size": 1}
    records = dbn.DBNDecoder().write_and_decode(content)[1:]
    given = {"strategy": RULE, "settings": settings}
    expected = fxbt.backtest(saved(tmp_path / "events.dbn", content), **given, device="cpu").summary
    live.contracts, fifth = {"XYZ": ("XYZ", 1)}, len(records) // 5
    with (
        from_databento(live, "XYZ", schema=schema) as endpoint,
        running(endpoint, **given, out=tmp_path / "paper") as paper,
    ):

        def taken():
            return paper.session.trader.legs[0].state.next_seq - 1

        for part in (0, 2):
            live.publish(*records[part * fifth : (part + 1) * fifth])
            paper.wait(lambda _, count=(part + 1) * fifth: taken() == count)
            outage(live, *records[(part + 1) * fifth : (part + 2) * fifth])
        live.publish(*records[4 * fifth :])
        live.heartbeat(steps[-1].time_ns + 5 * 10**9)
        paper.has(bars=expected["bars"])
    summary = paper.result().summary
    assert taken() == len(records)
    assert (summary["ledger_sha256"], summary["fills"] > 3) == (expected["ledger_sha256"], True)
    assert [own.get("snapshot") for own in live.subscriptions] == [
        str(int(schema == "mbo")),
        "0",
        "0",
    ]


def test_a_roll_of_events_begins_a_new_stream(live):
    def beat():
        return json.loads(socket.recv_multipart()[1])

    with from_databento(live, schema="trades") as endpoint, own_socket(zmq.SUB) as socket:
        socket.subscribe(b"NQ")
        socket.connect(endpoint)
        first = beat()
        live.contracts["NQ.v.0"] = "NQM7", 9
        live.cut()
        second = until(lambda: (own := beat())["stream"] != first["stream"] and own)
    assert [own["market"]["contracts"] for own in (first, second)] == [["NQH7"], ["NQM7"]]


@pytest.mark.parametrize(
    ("given", "key", "cause"),
    [
        ({}, "db-" + "x" * 29, "Authentication failed"),
        ({"symbol": "ZZ.v.0"}, None, "Failed to resolve ZZ.v.0"),
        ({"symbol": "NQ.FUT"}, None, "NQ.v.0"),
        ({"start": "2020-01-01"}, None, "last 24 hours"),
        ({"bind": "tcp://0.0.0.0:5555"}, None, "only to loopback"),
    ],
)
def test_a_feed_that_cannot_begin_says_why(live, monkeypatch, given, key, cause):
    if key:
        monkeypatch.setenv("DATABENTO_API_KEY", key)
    usual = {"dataset": "GLBX.MDP3", "symbol": "NQ.v.0", "url": live.url, "bind": free_endpoint()}
    with pytest.raises(fxbt.InputError, match=cause):
        fxbt.feed("databento", **usual | given)


def test_an_exchanges_outage_makes_the_session_stale_and_is_refilled(exchanges, spawn, tmp_path):
    exchanges.frozen_ms = None
    what = "--exchange", "binance", "--symbol", "BTC/USDT", "--bars", "1s", "--url", exchanges.url
    feed = spawn("feed", "ccxt", *what, "--bind", "tcp://127.0.0.1:*")
    given = {"strategy": "hold", "settings": {"feed.stale_s": 2}, "out": tmp_path / "paper"}
    with running(feed.endpoint, **given) as paper:
        paper.has(bars=2)
        exchanges.is_down = True
        paper.wait(lambda health: health.blocked == "stale_feed")
        exchanges.is_down = False
        paper.has(bars=7)
        paper.wait(lambda health: not health.blocked)
    assert paper.result().summary["paper"]["gaps"] == 0
    feed.popen.terminate()
    assert feed.status() == 0 and "the gap is filled" in feed.text
    bars = pyarrow.parquet.read_table(tmp_path / "paper" / "bars.parquet").to_pydict()
    opens_ms = [round(own.timestamp() * 1000) for own in bars["timestamp"]]
    assert opens_ms == list(range(opens_ms[0], opens_ms[-1] + 1, 1000))
    assert bars["close"] == list(map(price_at, opens_ms))  # so none was unfinished
