"""A feed that misbehaves in ways that cannot be put right."""

import json
import random
import struct

import pandas as pd
import pytest

import fxbt
from fxbt import InputError
from fxbt.feed.stream import protocol, publisher, server
from fxbt.feed.stream.playback import Player
from fxbt.live.marketdata import sequencer
from tests.data.markets import START_NS as TICKS_START_NS
from tests.helpers import MINUTE_NS, START_NS
from tests.live.harness import (
    BARS,
    LOOPBACK,
    TARGETS,
    Script,
    bar,
    replayed,
    running,
    tapes_of,
    until,
    verified,
)

SIZED = {"account.max_position": 4, "paper.gap_bars": 3}
TRADES = {"kind": "trades", "instrument": {"tick_size": 1}}


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setattr(sequencer, "RETRY_S", 0.2)


def finish(script, paper):
    script.beat(end=True)
    return paper.result()


def lose_one(script, paper, following):
    script.seq += 1
    script.send(following)
    paper.wait(lambda health: script.beat() or health.counts.gaps)


def trade(second, price=100):
    return {"type": "trade", "time": START_NS + int(second * 10**9), "price": price, "size": 1}


def test_a_gap_that_cannot_be_filled_blocks_new_risk_but_not_its_reduction(
    script, tmp_path, caplog
):
    with running(script.endpoint, out=tmp_path, strategy=TARGETS, settings=SIZED) as paper:
        script.greet()
        script.send(bar(0, 0.5), bar(1, 0.5))
        lose_one(script, paper, bar(3, 1))
        paper.wait(lambda health: health.blocked == "feed_gap")
        script.send(bar(4, 0.25), bar(5, -1), bar(6, -1), bar(7, -1))
        result = finish(script, paper)
    # It may not add, may reduce, may close but not reverse, and is then free.
    assert list(result.equity["position"]) == [0, 2, 2, 2, 1, 0, -4]
    assert "NEW RISK IS BLOCKED for the next 3 bars" in caplog.text
    assert list(result.interventions["cause"]) == ["feed_gap"] * 2
    assert verified(tmp_path)["blocked_bars"] == 3
    assert any("a gap blocked new risk for 3 bars" in text for text in result.summary["warnings"])


def test_a_gap_blocks_an_agent_too(tmp_path, bars_file, small_run, script):
    rows = pd.read_parquet(bars_file)[:700]
    script.topic = b"SYN"
    script.market = BARS | {"instrument": {"tick_size": 0.25}, "columns": ["signal"]}
    messages = [
        {"type": "bar", "time": row.pop("timestamp").value, "columns": row, **row}
        for row in rows.to_dict("records")
    ]
    settings = {"paper.gap_bars": 300}
    with running(script.endpoint, out=tmp_path, model=small_run, settings=settings) as paper:
        script.greet()
        script.send(*messages[:200])
        lose_one(script, paper, messages[201])
        script.send(*messages[202:])
        finish(script, paper)
    decided = pd.read_parquet(tmp_path / "decisions.parquet")
    adds = (decided["target"].abs() > decided["position"].abs()) | (
        decided["target"] * decided["position"] < 0
    )
    assert not adds[200:500].any() and adds[:200].any() and adds[500:].any()
    assert verified(tmp_path)["blocked_bars"] == 300 and decided["q_gap"].notna().all()


def test_a_publisher_whose_retransmit_buffer_has_moved_on(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "RETRANSMIT_BYTES", 2000)
    feed = fxbt.Publisher(LOOPBACK, "XYZ", tick_size=1)

    def send(minutes):
        for minute in minutes:
            feed.bar(START_NS + minute * MINUTE_NS, 1, 1, 1, 1)

    send(range(50))
    with running(feed.endpoint, out=tmp_path, strategy="hold") as paper:
        paper.has(bars=5)
        assert paper.session.counts().gaps == 0, "a late join is no gap"
        paper.crash()
    send(range(50, 100))
    with running(feed.endpoint, out=tmp_path, strategy="hold", resume=True) as paper, feed:
        paper.has(gaps=1)
    assert verified(tmp_path)["bars"] < 50


@pytest.mark.parametrize("is_beating", [False, True], ids=["silent", "with a stopped clock"])
def test_a_stale_feed_blocks_until_it_has_caught_up(script, tmp_path, caplog, is_beating):
    settings, mark = {"feed.stale_s": 0.5}, {"watermark": START_NS + MINUTE_NS}
    with running(script.endpoint, out=tmp_path, strategy=TARGETS, settings=settings) as paper:
        script.greet()
        script.send(bar(0))
        paper.wait(lambda health: (is_beating and script.beat(**mark)) or health.blocked)
        assert paper.session.health().legs[0].feed == "stale" and "is STALE" in caplog.text
        script.send(bar(1, 1), bar(2, 1))
        script.beat()
        script.send(bar(3, 1), bar(4, 1))
        result = finish(script, paper)
    assert list(result.equity["position"]) == [0, 0, 0, 0, 1]
    assert result.summary["intervention_causes"] == {"stale_feed": 1} and verified(tmp_path)


@pytest.mark.parametrize(("first", "gaps"), [(0, 0), (3, 0), (4, 1)])
def test_a_restart_is_a_gap_only_if_it_leaves_a_hole(script, tmp_path, first, gaps):
    with running(script.endpoint, out=tmp_path, strategy="hold") as paper:
        script.greet()
        script.send(*map(bar, range(3)))
        stragglers = (
            script.encoded(bar(3) | {"seq": 4}),
            script.encoded({"type": "heartbeat", "market": BARS}),
        )
        script.restart()
        for message in stragglers:
            script.raw(message)
        script.send(*map(bar, range(first, 6)))
        found = finish(script, paper).summary["paper"]
    assert (found["bars"], found["gaps"], found["restarts"]) == (6 - gaps, gaps, 1)
    assert (found["other_streams"], found["old_bars"]) == (2, 0)


def test_a_restart_in_the_middle_of_one_timestamp_counts_each_trade_once(script, tmp_path):
    trades = [trade(0), trade(1), trade(1), trade(1), trade(0.5), trade(2)]
    script.market = TRADES
    with running(script.endpoint, out=tmp_path, strategy="hold") as paper:
        script.greet()
        script.send(*trades[:3])
        script.restart()
        script.send(*trades)
        found = finish(script, paper).summary["paper"]
    assert list(pd.read_parquet(tmp_path / "bars.parquet")["volume"]) == [6]
    assert (found["gaps"], found["late_events"]) == (0, 1)


def test_a_restart_on_another_adjustment_or_contract_leaves_no_jump(script, tmp_path):
    def adjusted(index, ticks):
        script.seq += 1
        head, open_ns = (
            struct.pack("<2sBBIQQ", b"FX", 1, 1, 0, script.stream, script.seq),
            bar(index)["time"],
        )
        fields = open_ns, open_ns + MINUTE_NS, *[100 + index] * 4, 1.0, ticks, 0, 0, 1.0
        script.raw(head + struct.pack("<6qd3qd", *fields))

    with running(script.endpoint, out=tmp_path, strategy="hold") as paper:
        script.greet()
        for index in range(3):
            adjusted(index, -40)
        script.restart()
        for index in range(2, 5):
            adjusted(index, 0)
        script.send(bar(5, price=500, contract="NEXT"), bar(6, price=500, contract="NEXT"))
        result = finish(script, paper)
    assert list(result.equity["equity"] - 100_000) == [0, 0, 1, 2, 3, 3, 4]
    assert list(result.fills["price"]) == [101, 104, 505] and verified(tmp_path)
    assert list(fxbt.load(tmp_path / "bars.parquet").bars["close"].diff()[1:]) == [1, 1, 1, 1, 0, 1]


def test_a_watermark_closes_a_quiet_bar(tmp_path):
    feed = fxbt.Publisher(LOOPBACK, "XYZ", "trades", tick_size=1)
    with running(feed.endpoint, out=tmp_path, strategy="hold") as paper, feed:
        feed.trade(START_NS, 100, 1)
        feed.advance(START_NS + MINUTE_NS - 1)
        paper.settle()
        assert paper.session.counts().bars == 0
        feed.advance(START_NS + MINUTE_NS)
        paper.has(bars=1, orders=1)


def test_a_book_of_changes_stays_blocked_until_it_is_restated(script, tmp_path):
    def levels(second, **fields):
        level = {"type": "level", "time": TICKS_START_NS + second * 10**9, "size": 1 + second}
        return [level | fields | {"side": s, "price": p} for s, p in (("buy", 9), ("sell", 11))]

    script.market = {"kind": "book", "instrument": {"tick_size": 1}}
    settings = {"data.bars": "1s", "paper.gap_bars": 1}
    with running(script.endpoint, out=tmp_path, strategy="flat", settings=settings) as paper:
        script.greet()
        script.send(*levels(0, snapshot=True), *levels(1))
        lose_one(script, paper, levels(2)[0])
        script.send(*(change for second in range(3, 8) for change in levels(second)))
        paper.has(bars=7)
        assert paper.session.health().blocked == "feed_gap"
        script.send(*levels(8, snapshot=True), *levels(9))
        paper.wait(lambda health: health.blocked is None)


def test_malformed_messages_are_counted_and_dropped(script, tmp_path):
    def binary(body, form=1, version=1):
        return struct.pack("<2sBBIQQ", b"FX", version, form, 0, 1, 2) + body

    def following(**fields):
        return script.encoded(bar(1, 1) | {"seq": 2} | fields)

    sound = START_NS + MINUTE_NS, START_NS + 2 * MINUTE_NS, 1, 1, 1, 1, 1.0, 0, 0
    junk = [
        *(b"", b"{", b"[]", b"\x80\x04cos\nsystem\n.", b'{"version":1}', b"[" * 100_000, b"FX"),
        *(following(version=2), following(type="shout"), following(close=None)),
        *(following(close=1e300), following(volume=-1), following(time=1_700_000_000)),
        *(following(columns={}), following(columns={"want": 2}), following(close_time=START_NS)),
        *(
            following(time="2190-01-01T00:00:00Z"),
            following(**trade(70)),
            following(pad="x" * 2**20),
        ),
        *(binary(b"\0" * 87), binary(b"", form=9), binary(b"", version=7), binary(b"\0" * 9, 3)),
        binary(struct.pack("<6qd3qd", *sound, 5, 1.0)),
        script.encoded({"type": "heartbeat"}),
        script.encoded({"type": "heartbeat", "market": BARS | {"columns": ["x", "want"]}}),
        script.encoded({"type": "heartbeat", "stream": 9, "market": BARS | {"bar_ns": 5}}),
        script.encoded({"type": "heartbeat", "market": BARS | {"instrument": {"tick": 1}}}),
        script.encoded({"type": "heartbeat", "market": BARS, "watermark": 2**70}),
    ]
    with running(script.endpoint, out=tmp_path, strategy=TARGETS) as paper:
        script.greet()
        script.send(bar(0, 1))
        paper.has(bars=1)
        paper.settle()
        for message in junk:
            script.raw(message)
        script.socket.send(b"XYZ")
        script.socket.send_multipart([b"XYZ", following(), b"more"])
        script.send(bar(1, 1), bar(2, 1))
        summary = finish(script, paper).summary
    assert (summary["paper"]["malformed"], summary["paper"]["gaps"]) == (len(junk) + 2, 0)
    assert (summary["bars"], summary["net_pnl"]) == (3, 1)


@pytest.mark.parametrize("form", ["bars", "ticks"])
def test_random_damage_is_never_fatal(script, tmp_path, request, form):
    (tape,) = tapes_of(
        request.getfixturevalue(f"{form}_file"), {"data.bars": "1m" if form == "bars" else "1s"}
    )
    dice, player = random.Random(0), Player(tape, script.stream)
    script.market = json.loads(protocol.encode(tape.description))
    with running(script.endpoint, out=tmp_path, strategy="sma:fast=2,slow=3") as paper:
        script.greet()
        while player.has_more and script.seq < 1500:
            whole, script.seq = player.message(player.due_ns), script.seq + 1
            damaged = bytearray(whole)
            damaged[dice.randrange(24 + 16 * (form == "bars") + 8, len(whole))] = dice.randrange(
                256
            )
            script.raw(damaged if dice.random() < 0.3 else whole)
            script.raw(whole)
            if script.seq % 200 == 0:
                paper.has(messages=2 * script.seq)
        summary = finish(script, paper).summary
    assert summary["paper"]["malformed"] and verified(tmp_path)["bars"] > 20


def test_an_oversized_frame_costs_a_connection_and_no_more(script, tmp_path):
    with running(script.endpoint, out=tmp_path, strategy="hold") as paper:
        script.greet()
        script.send(bar(0))
        script.raw(bytes(17 << 20))
        script.greet()
        script.send(bar(1))
        summary = finish(script, paper).summary
    assert (summary["bars"], summary["paper"]["disconnections"]) == (2, 1)


def test_a_wild_number_is_not_taken_for_a_gap(script, tmp_path):
    with running(script.endpoint, out=tmp_path, strategy="hold") as paper:
        script.greet()
        script.send(bar(0))
        script.raw(script.encoded(bar(9) | {"seq": 10**15}))
        paper.wait(lambda health: health.legs[0].feed == "recovering")
        paper.wait(lambda health: script.beat() or health.legs[0].feed == "live")
        script.send(bar(1))
        found = finish(script, paper).summary["paper"]
    assert (found["bars"], found["gaps"]) == (2, 0)


def test_a_stream_that_an_impostor_replaced_is_taken_back(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sequencer, "REVIVAL_S", 0.1)
    with running(script.endpoint, out=tmp_path, strategy="hold") as paper:
        script.greet()
        script.send(bar(0))
        script.beat(stream=77, seq=0)
        paper.wait(lambda health: script.beat() or health.counts.restarts == 2)
        script.send(bar(1))
        assert finish(script, paper).summary["bars"] == 2


def test_a_portfolio_waits_for_its_quiet_instrument(tmp_path):
    busy, quiet = Script(topic=b"AAA"), Script(topic=b"BBB")
    feeds, names = [busy.endpoint, quiet.endpoint], ["AAA", "BBB"]
    with (
        busy.socket,
        quiet.socket,
        running(feeds, out=tmp_path, strategy="hold", instrument=names) as paper,
    ):
        busy.greet()
        quiet.greet()
        busy.send(bar(0), bar(1))
        paper.settle()
        assert paper.session.counts().bars == 0
        quiet.beat(watermark=START_NS + MINUTE_NS)
        paper.has(bars=1)
        quiet.send(bar(0))
        paper.has(gaps=1)
        quiet.beat(end=True)
        summary = finish(busy, paper).summary
    assert summary["bars"] == 2 and "BBB had no bar" in summary["warnings"] and verified(tmp_path)


def test_a_feed_that_cannot_serve_the_strategy_is_refused(script, tmp_path, small_run):
    for market, arguments, cause in (
        (BARS, {"model": small_run, "instrument": "SYN"}, "has no bars of SYN, only of XYZ"),
        (BARS, {"strategy": "targets:column=wnt"}, "has no column wnt; did you mean want"),
        (BARS, {"strategy": "hold", "settings": {"data.bars": "5m"}}, "has 60 s bars, not 5m"),
        ({"kind": "trades"}, {"strategy": "hold"}, "states no tick size"),
        (BARS | {"bar_ns": 0}, {"strategy": "hold"}, "no bar_ns"),
    ):
        script.market = market
        with running(script.endpoint, out=tmp_path, **arguments) as paper:
            script.greet(topics=["XYZ"])
            with pytest.raises(InputError, match=cause):
                paper.result()
    assert not list(tmp_path.iterdir())


def test_a_replay_that_nobody_acknowledges_gives_up(bars_file, monkeypatch, caplog):
    monkeypatch.setattr(server, "END_WAIT_S", 0.1)
    with replayed(tapes_of(bars_file), wait_for=0):
        until(lambda: "not every subscriber acknowledged" in caplog.text)
