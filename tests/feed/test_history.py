import json
import signal
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pytest
import zmq

import fxbt
from fxbt.core.errors import InputError
from fxbt.data.market import Span
from fxbt.feed.history.client import CREDIT, open_feed
from fxbt.feed.history.server import ReplayServer, embedded_replay
from tests.data.markets import as_dbn, exchange, saved
from tests.helpers import START_NS, load, write_bars_csv

LOOPBACK = "tcp://127.0.0.1:*"


@pytest.fixture(scope="module")
def replay_process(synthetic_file):
    command = [sys.executable, "-m", "fxbt", "replay", synthetic_file, "--bind", LOOPBACK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(word for word in process.stdout.readline().split() if "://" in word)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(10) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "sma:fast=5,slow=20"},
        {"strategy": "sma", "start": "2021-01-02", "end": "2021-01-05T10:00", "instrument": "NQ"},
        {"strategy": "sma", "settings": {"instrument.tick_size": 0.05, "costs.spread_ticks": 3}},
        {"strategy": "sma", "settings": {"instrument.tick_size": 0.5}},
        {"model": None},
    ],
)
def test_a_tcp_feed_gives_the_same_ledger_as_the_file(
    replay_process, synthetic_file, small_run, options, device_name
):
    options = {"model": small_run} if "model" in options else options
    from_file = fxbt.backtest(synthetic_file, device="cpu", **options).summary
    from_feed = fxbt.backtest(feed=replay_process, device=device_name, **options).summary
    assert from_file["fills"] > 100
    assert from_feed["ledger_sha256"] == from_file["ledger_sha256"]
    assert from_feed["device"] == device_name


def test_no_bar_is_lost_and_a_slow_reader_bounds_the_server(synthetic_file, monkeypatch):
    market, served, reply = load(synthetic_file, ["signal"]), [], ReplayServer._reply
    monkeypatch.setattr(ReplayServer, "_reply", lambda *a: served.append(1) or reply(*a))
    chunks = []
    with embedded_replay(market, LOOPBACK) as endpoint, open_feed(endpoint, 10) as feed:
        # More chunks than ZeroMQ's high-water mark of 1,000 messages.
        for chunk in feed.chunks(Fraction(1, 4), ["signal"], Span(), chunk_bars=7):
            chunks.append(chunk)
            assert len(served) <= 1 + len(chunks) + CREDIT
    assert b"".join(chunk.bars.tobytes() for chunk in chunks) == market.series.bars.tobytes()
    signals = np.concatenate([chunk.extra["signal"] for chunk in chunks])
    assert signals.tolist() == market.series.extra["signal"].tolist()


def test_version_1_as_a_plain_client_sees_it(tmp_path):
    path = write_bars_csv(
        tmp_path / "x.csv", [(1, 4, 0.5, 2), (2, 2, 2, 2)], volume=[7, 8], x=[0.5, 1]
    )
    with (
        embedded_replay(load(path, ["x"]), LOOPBACK) as endpoint,
        zmq.Context.instance().socket(zmq.DEALER) as socket,
    ):
        socket.rcvtimeo = 10_000
        socket.connect(endpoint)

        def ask(request):
            socket.send(request if isinstance(request, bytes) else json.dumps(request).encode())
            head, *frames = socket.recv_multipart()
            return json.loads(head), frames

        fetch = {"version": 1, "type": "fetch", "first": 0, "count": 1, "columns": ["x"]}
        wrong = [{"version": 2}, {"count": 10**9}, {"first": -1}, {"columns": ["y"]}]
        for request in [b"\xff", b"[]", *(fetch | change for change in wrong)]:
            assert ask(request)[0]["type"] == "error"
        about, _ = ask({"version": 1, "type": "describe"})
        assert (about["bars"], about["columns"], about["instrument"]["tick_size"]) == (
            2,
            ["x"],
            0.5,
        )
        head, (bar, column) = ask(fetch)
    assert head == {"version": 1, "type": "bars", "stream": about["stream"], "first": 0, "count": 1}
    open_ns = 1_704_187_800 * 10**9
    assert struct.unpack("<6qd3q", bar) == (open_ns, open_ns + 60 * 10**9, 2, 8, 1, 4, 7, 0, 0, 0)
    assert struct.unpack("<d", column) == (0.5,)


def packed(index, price=100, contract=0):
    return struct.pack(
        "<6qd3q", START_NS + index, START_NS + index + 1, *[price] * 4, 1, 0, 0, contract
    )


@contextmanager
def plain_server(payload, **changes):
    """A server that uses none of fxbt, and answers two requests."""
    head = {"version": 1, "stream": "s"}
    about = {
        "bars": 2,
        "bar_ns": 1,
        "instrument": {"symbol": "X", "tick_size": 1},
        "contracts": ["X"],
    }
    replies = [
        [json.dumps(head | about | {"type": "description"}).encode()],
        [json.dumps(head | {"type": "bars", "first": 0, "count": 2} | changes).encode(), payload],
    ]

    def serve():
        for reply in replies:
            if socket.poll(1000):
                socket.send_multipart([socket.recv_multipart()[0], *reply])

    with zmq.Context.instance().socket(zmq.ROUTER) as socket:
        socket.bind(LOOPBACK)
        endpoint = socket.last_endpoint.decode()
        (thread := threading.Thread(target=serve)).start()
        try:
            yield endpoint
        finally:
            thread.join()


def test_a_plain_server_can_feed_a_backtest():
    with plain_server(packed(0) + packed(1, 103)) as endpoint:
        assert fxbt.backtest(feed=endpoint, strategy="hold").fills["price"].tolist() == [103]


@pytest.mark.parametrize(
    ("payload", "changes", "message"),
    [
        (packed(0), {}, "wrong size"),
        (packed(1) + packed(0), {}, "out of order"),
        (packed(0) + packed(1, contract=1), {}, "contract is out of range"),
        (packed(0) + packed(1, price=2**62), {}, "open_ticks is out of range"),
        (packed(0), {"count": 1}, "1 bars from 0, not 2"),
        (packed(0) + packed(1), {"stream": "other"}, "restarted"),
        (packed(0) + packed(1), {"version": 2}, "protocol version 2"),
    ],
    ids=range(7),
)
def test_a_faulty_server_is_an_error(payload, changes, message):
    with plain_server(payload, **changes) as endpoint, pytest.raises(InputError, match=message):
        fxbt.backtest(feed=endpoint, strategy="hold")


def test_a_feed_of_another_instrument_is_refused():
    with plain_server(b"") as endpoint, pytest.raises(InputError, match="no bars of NQ, only of X"):
        fxbt.backtest(feed=endpoint, strategy="hold", instrument="NQ")


def test_a_silent_server_times_out():
    with zmq.Context.instance().socket(zmq.ROUTER) as socket:
        socket.bind(LOOPBACK)
        with pytest.raises(InputError, match=r"no reply in 0\.1 s"):
            fxbt.backtest(
                feed=socket.last_endpoint.decode(),
                strategy="hold",
                settings={"feed.timeout_s": 0.1},
            )


def test_books_cross_the_wire_and_bad_ones_are_refused(tmp_path):
    path = saved(tmp_path / "book.dbn", as_dbn(exchange(0, 1000), "mbp-10"))
    market, run = (
        load(path, data={"bars": "1s"}),
        {"strategy": "sma:fast=1,slow=3", "device": "cpu"},
    )
    expected = fxbt.backtest(path, settings={"data.bars": "1s"}, **run).summary
    with embedded_replay(market, LOOPBACK) as endpoint:
        found = fxbt.backtest(feed=endpoint, settings={"data.latency_ms": 5}, **run).summary
        assert found["ledger_sha256"] == expected["ledger_sha256"]
        assert any("were made with 10 ms" in warning for warning in found["warnings"])
        with pytest.raises(InputError, match="has books in ticks of 1, not 2"):
            fxbt.backtest(feed=endpoint, settings={"instrument.tick_size": 2}, **run)
        market.series.books["level_ticks"][3, 0] += 100
        with pytest.raises(InputError, match="a book that is crossed"):
            fxbt.backtest(feed=endpoint, **run)
        market.series.books["level_size"][3, 5] = np.nan
        with pytest.raises(InputError, match="level_size is out of range"):
            fxbt.backtest(feed=endpoint, **run)
