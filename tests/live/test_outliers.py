"""Well-formed but absurd messages. A session must go on deciding, or say that it cannot."""

import random
import time
from contextlib import closing

import pytest

import fxbt
from fxbt.data.sessions import DAY_NS
from fxbt.feed.stream import protocol
from fxbt.live.marketdata import screen, sequencer
from tests.helpers import MINUTE_NS, START_NS
from tests.live.harness import BARS, LOOPBACK, TARGETS, Script, bar, running, until, verified

YEAR_NS = 365 * DAY_NS
TRADES = {"kind": "trades", "instrument": {"tick_size": 1}}


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setattr(sequencer, "RETRY_S", 0.1)
    monkeypatch.setattr(sequencer, "REVIVAL_S", 0.2)


def ahead(message, by_ns):
    return message | {"time": message["time"] + by_ns}


def finish(script, paper):
    script.beat(end=True)
    return paper.result()


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("by_ns", [10 * MINUTE_NS, 2 * DAY_NS, YEAR_NS])
def test_a_bar_from_the_future_is_refused_and_the_stop_still_fires(script, tmp_path, by_ns, place):
    bars = [bar(index, 1) for index in range(4)] + [bar(4, 1, price=80), bar(5, 1, price=80)]
    bars.insert(place, ahead(bars[place], by_ns))
    stop = {"risk.stop_ticks": 5}
    with running(script.endpoint, out=tmp_path, strategy=TARGETS, settings=stop) as paper:
        script.greet()
        script.send(*bars)
        result = finish(script, paper)
    counts = result.summary["paper"]
    assert (counts["bars"], counts["malformed"], counts["old_bars"], counts["gaps"]) == (6, 1, 0, 0)
    assert result.fills[["price", "reason"]].values.tolist() == [[101, "signal"], [84, "stop"]]
    verified(tmp_path)


def test_a_doubt_outlasts_a_crash(script, tmp_path):
    with running(script.endpoint, out=tmp_path, strategy=TARGETS) as paper:
        script.greet()
        script.send(bar(0, 1), bar(1, 1), ahead(bar(2, 1), YEAR_NS))
        paper.has(messages=4)
        paper.crash()
    with running(script.endpoint, out=tmp_path, strategy=TARGETS, resume=True) as paper:
        script.greet()
        script.send(bar(2, 1), bar(3, 1))
        assert finish(script, paper).summary["bars"] == 4
    verified(tmp_path)


@pytest.mark.parametrize("is_followed", [True, False])
def test_a_weekend_is_no_outlier(script, tmp_path, is_followed):
    with running(script.endpoint, out=tmp_path, strategy=TARGETS) as paper:
        script.greet()
        later = [ahead(bar(index), 2 * DAY_NS) for index in range(2, 3 + is_followed)]
        script.send(bar(0), bar(1), *later)
        paper.has(bars=3 + is_followed)
        counts = finish(script, paper).summary["paper"]
    assert counts["malformed"] == 0


def test_the_present_is_never_doubted_and_the_future_never_believed(script, tmp_path, monkeypatch):
    now_ns = time.time_ns() - MINUTE_NS
    patient = {"feed.timeout_s": 0.01}
    with running(script.endpoint, out=tmp_path, strategy=TARGETS, settings=patient) as paper:
        monkeypatch.setattr(screen, "PATIENCE_S", 1000)
        script.greet()
        script.send(bar(0), bar(1), bar(2, time=now_ns))
        paper.has(bars=3)
        monkeypatch.setattr(screen, "PATIENCE_S", 0.01)
        script.send(bar(3, time=now_ns + DAY_NS))
        paper.has(messages=5)
        paper.settle()
        counts = finish(script, paper).summary["paper"]
    assert (counts["bars"], counts["malformed"]) == (3, 1)


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (dict.fromkeys(("open", "high", "low", "close"), 0), "whose prices are zero"),
        ({"high": 90, "low": 110}, "whose high is under its low"),
        ({"high": 10_200, "close": 10_200}, "far from those around it"),
    ],
)
def test_an_impossible_bar_is_not_traded(script, tmp_path, caplog, odd, words):
    stop = {"risk.stop_ticks": 5, "risk.target_ticks": 50}
    with running(script.endpoint, out=tmp_path, strategy=TARGETS, settings=stop) as paper:
        script.greet()
        script.send(bar(0, 1), bar(1, 1), bar(2, 1, **odd), bar(3, 1))
        summary = finish(script, paper).summary
    assert (summary["bars"], summary["fills"], summary["net_pnl"]) == (3, 1, 2)
    assert words in caplog.text and summary["paper"]["malformed"] == 1


def test_a_crash_that_lasts_is_traded_with_a_warning(script, tmp_path, caplog):
    with running(script.endpoint, out=tmp_path, strategy=TARGETS) as paper:
        script.greet()
        script.send(bar(0, 1), bar(1, 1), bar(2, 1, price=20), bar(3, 1, price=20))
        summary = finish(script, paper).summary
    assert (summary["net_pnl"], summary["paper"]["suspect_bars"]) == (-78, 1)
    assert "was traded as it came" in caplog.text


def test_a_feed_that_only_goes_back_is_loud_and_halt_says_why(script, tmp_path, cli, caplog):
    with running(script.endpoint, out=tmp_path, strategy=TARGETS) as paper:
        script.greet()
        script.send(bar(0, 1), bar(1, 1), *(ahead(bar(index, 1), YEAR_NS) for index in (2, 3)))
        script.send(*(bar(index, 1) for index in range(2, 6)))
        paper.wait(lambda health: script.beat() or health.blocked == "stale_feed")
        ran = cli("halt", tmp_path, "--wait", "0.1")
        status, out = ran.status, ran.out
        assert (
            status == 1 and "NOT FLAT: it has +1 XYZ" in out and "no later than 2024-11-13" in out
        )
        paper.stop.set()
        assert "ended before it was flat" in " ".join(paper.result().summary["warnings"])
    assert "STALE" in caplog.text and "it was dropped" in caplog.text
    assert "The session is not running" in cli("halt", tmp_path).out


def test_an_instrument_that_holds_up_the_others_is_loud(tmp_path, caplog):
    with closing((one := Script(topic=b"A")).socket), closing((two := Script(topic=b"B")).socket):
        arguments = {"instrument": ["A", "B"], "settings": {"feed.stale_s": 0.3}}
        feeds = [one.endpoint, two.endpoint]
        with running(feeds, out=tmp_path, strategy=TARGETS, **arguments) as paper:
            one.greet(), two.greet()
            one.send(bar(0), bar(1))
            paper.wait(lambda health: one.beat() or two.beat() or "have waited" in caplog.text)
            assert paper.session.health().blocked == "stale_feed"


def trade(index, price=100):
    return {"type": "trade", "time": START_NS + index * MINUTE_NS, "price": price, "size": 1}


def send_absurdity(script, dice, good):
    """Sends one absurd message, which is like `good` or is a heartbeat."""
    by_ns = dice.choice([5 * MINUTE_NS, DAY_NS, YEAR_NS, 50 * YEAR_NS]) * dice.choice([1, 1, -1])
    number = dice.choice([0, 1, script.seq + 2, script.seq + 1000, 2**40, 2**63 - 1])
    prices = dict.fromkeys(good.keys() & {"open", "high", "low", "close", "price"})
    price = dice.choice([0, -100, 1e4, 1e12, 1e300])
    dice.choice(
        [
            lambda: script.send(ahead(good, by_ns)),
            lambda: script.send(good | {"close_time": good["time"] + by_ns}),
            lambda: script.send(good | dict.fromkeys(prices, price)),
            lambda: script.raw(script.encoded(good | {"seq": number})),
            lambda: script.beat(seq=number),
            lambda: script.beat(seq=number, end=True),
            lambda: script.beat(watermark=good["time"] + by_ns),
            lambda: script.beat(stream=99),
        ]
    )()


@pytest.mark.parametrize("market", [BARS, TRADES], ids=["bars", "trades"])
@pytest.mark.parametrize("seed", range(6))
def test_among_absurd_messages_it_decides_or_is_loud_and_halt_is_true(tmp_path, cli, seed, market):
    """Even seeds send them one at a time, which must never stop it. Odd seeds send runs."""
    dice, script, sent = random.Random(seed), Script(market), iter(range(10**6))
    good = (lambda index: bar(index, price=100 - index)) if market is BARS else trade
    settings = {"paper.gap_bars": 1, "data.bars": "1m", "feed.stale_s": 5}
    arguments = {"strategy": "hold", "settings": settings, "exit_at_end": False}
    with closing(script.socket), running(script.endpoint, out=tmp_path, **arguments) as paper:

        def go_on(bars):
            """Sends good messages until so many more are decided, or it says that it cannot."""
            paper.settle()
            wanted = paper.session.health().counts.bars + bars
            for _ in range(600):
                script.send(good(next(sent)))
                script.beat()
                time.sleep(0.01)
                if (health := paper.session.health()).counts.bars >= wanted:
                    return True
                if health.legs[0].feed == "stale" and seed % 2:
                    return False
            pytest.fail(f"it stopped deciding: {health}")

        script.greet()
        go_on(3)
        for _ in range(10):
            for _ in range(1 + seed % 2 * dice.randrange(3)):
                send_absurdity(script, dice, good(next(sent)))
            script.send(good(next(sent)))
            go_on(2)
        cli("halt", tmp_path)
        is_deciding = go_on(3)
        paper.settle()
        out = cli("halt", tmp_path).out
        is_flat = paper.session.health().legs[0].position == 0
        assert ("The account is flat" in out) == is_flat
        assert is_flat if is_deciding else is_flat or "is stale" in out
        assert not paper.error
    verified(tmp_path)


SLOW_STRATEGY = """
import time

class Slow:
    def decide(self, bars):
        time.sleep(0.05)
        return [0] * len(bars)
"""
BURST = f"""
import fxbt, time
feed = fxbt.Publisher({LOOPBACK!r}, "XYZ", tick_size=1)
print("Publishing at", feed.endpoint, flush=True)
feed._server.wait_for(1)
for index in range(5000):
    feed.bar({START_NS} + index * {MINUTE_NS}, 100, 100, 100, 100)
print("sent", flush=True)
time.sleep(1000)
"""


@pytest.mark.slow
def test_a_publisher_killed_during_a_backlog_does_not_abort_the_session(tmp_path, spawn):
    (tmp_path / "slow.py").write_text(SLOW_STRATEGY)
    publisher = spawn(BURST, program=("-c",))
    strategy, out = f"--strategy={tmp_path}/slow.py:Slow", tmp_path / "paper"
    paper = spawn("paper", "--feed", publisher.endpoint, strategy, "--out", out)
    publisher.said("sent")
    time.sleep(6 * protocol.HEARTBEAT_S)
    publisher.kill()
    deadline_s = time.monotonic() + 14
    until(lambda: paper.popen.poll() is not None or time.monotonic() > deadline_s)
    assert paper.popen.poll() is None, paper.text
    paper.popen.terminate()
    assert paper.status() == 0 and fxbt.load(out / "bars.parquet").summary["bars"] > 100
