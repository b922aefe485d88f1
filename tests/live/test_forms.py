"""Each form of the wire, each kind of data and each kind of strategy, against its backtest."""

import struct

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pytest

import fxbt
from examples import momentum
from fxbt import InputError
from fxbt.data.synthetic import synthetic_bars
from fxbt.feed.frames import WIRE_BAR
from fxbt.kernels.records import DTYPES, packer
from fxbt.live.journal import steps as journaled
from fxbt.live.marketdata.bar_decoder import BAR_PACKER, DecodedBar
from tests.data.markets import as_dbn, dbn_header, saved, snapshots_frame, trades_frame
from tests.helpers import MINUTE_NS, START_NS
from tests.live.conftest import RISK, TICKS
from tests.live.harness import LOOPBACK, TARGETS, replayed, running, tapes_of, verified

QUICK_RULE = "sma:fast=2,slow=5"


def same_as_backtest(data, out, served=None, **arguments):
    expected = fxbt.backtest(data, **{"device": "cpu"} | arguments).summary
    with replayed(tapes_of(data, served, arguments.get("instrument"))) as feed:
        summary = fxbt.paper(feed, out=out, exit_at_end=True, **arguments).summary
    assert summary["ledger_sha256"] == expected["ledger_sha256"]
    assert summary["instruments"] == expected["instruments"] and summary["fills"]
    assert summary["buy_and_hold_pnl"] == expected["buy_and_hold_pnl"]
    return summary


@pytest.mark.parametrize("schema", ["trades", "mbp-1", "mbp-10", "mbo"])
@pytest.mark.parametrize("bars", ["1s", "tick:7", "volume:30", "imbalance:9"])
def test_events_make_the_bars_that_their_file_does(tmp_path, steps, schema, bars):
    data = saved(tmp_path / "events.dbn", as_dbn(steps[:3000], schema))
    settings = {"data.bars": bars, "account.max_position": 5}
    same_as_backtest(data, tmp_path / "paper", strategy=QUICK_RULE, settings=settings)
    verified(tmp_path / "paper")


def test_separate_files_of_trades_and_books_and_bars_of_the_mid(tmp_path, steps):
    trades = saved(tmp_path / "trades.csv", trades_frame(steps)[::-1])
    books = saved(tmp_path / "books.csv", snapshots_frame(steps[60:], 3))
    settings = TICKS | {"data.price": "mid", "data.latency_ms": 80}
    same_as_backtest([trades, books], tmp_path / "paper", strategy=QUICK_RULE, settings=settings)


def test_the_publishers_bars_hold_until_the_subscriber_asks_for_others(tmp_path, ticks_file):
    with replayed(tapes_of(ticks_file, {"data.bars": "2s"})) as feed:
        found = fxbt.paper(feed, out=tmp_path, strategy=QUICK_RULE, exit_at_end=True).summary
    expected = fxbt.backtest(ticks_file, strategy=QUICK_RULE, settings={"data.bars": "2s"}).summary
    assert found["ledger_sha256"] == expected["ledger_sha256"]


def test_events_with_a_span_go_out_as_bars_with_their_books(tmp_path, ticks_file, ticks_run):
    span = {"start": "2024-01-03T12:01"}
    (tape,) = tapes_of(ticks_file, TICKS, **span)
    with replayed([tape]) as feed:
        found = fxbt.paper(feed, out=tmp_path, model=ticks_run, exit_at_end=True).summary
    cold = {"settings": {"data.warm_up": False}, "device": "cpu"}
    expected = fxbt.backtest(ticks_file, model=ticks_run, **cold, **span).summary
    assert (tape.description.kind, found["ledger_sha256"]) == ("bars", expected["ledger_sha256"])


@pytest.mark.parametrize(
    "arguments",
    [
        {"strategy": "hold", "settings": {"costs.funding_long_rate": 0.1}},
        {"strategy": "breakout", "settings": RISK | {"instrument.session": "cme"}},
        {
            "strategy": "meanrev",
            "settings": {"risk.target_volatility": 0.1, "account.max_position": 9},
        },
        {"strategy": "sma", "settings": {"instrument.tick_size": 1}},
        {"strategy": "sma", "start": "2021-01-01T10:00", "end": "2021-01-02T10:00"},
    ],
    ids=["funding", "sessions", "sizing", "another tick", "a span"],
)
def test_rules_under_each_kind_of_setting(tmp_path, bars_file, arguments):
    same_as_backtest(bars_file, tmp_path, **arguments)
    verified(tmp_path)


def test_a_users_class_is_asked_at_each_close(tmp_path):
    data = synthetic_bars(400, 0, 0)
    same_as_backtest(data, tmp_path / "a", strategy=f"{momentum.__file__}:Momentum:window=9")
    verified(tmp_path / "a")
    window = {"paper.history_bars": 10}
    same_as_backtest(data, tmp_path / "b", strategy=momentum.Momentum(9), settings=window)
    with pytest.raises(InputError, match="traded by a Python class"):
        verified(tmp_path / "b")


def test_a_vote_and_the_onnx_runtime(tmp_path, bars_file, small_run, device_name):
    onnx = fxbt.export(small_run, out=tmp_path / "model.onnx")
    same_as_backtest(bars_file, tmp_path / "vote", model=[small_run, onnx], device=device_name)
    same_as_backtest(bars_file, tmp_path / "one", model=onnx, device=device_name)
    verified(tmp_path / "vote")
    with replayed(tapes_of(bars_file)) as feed:
        arguments = {"model": onnx, "runtime": "onnx", "device": device_name}
        summary = fxbt.paper(feed, out=tmp_path / "onnx", exit_at_end=True, **arguments).summary
    assert summary["runtime"] == "onnx" and summary["fills"] == verified(tmp_path / "onnx")["fills"]


def test_a_portfolio_shares_one_account(tmp_path, bars_file, small_run, ticks_file):
    es = synthetic_bars(2000, 2, 0).to_pandas()[5::3]
    settings = {"risk.max_drawdown": 0.02, "account.margin_rate": 0.05}
    data = {"SYN": bars_file, "ES": es, "XYZ": ticks_file}
    strategy = {"ES": "breakout", "XYZ": "hold"}
    summary = same_as_backtest(
        data, tmp_path, model=small_run, strategy=strategy, settings=settings, instrument=list(data)
    )
    assert (
        summary["intervention_causes"]["drawdown"] and verified(tmp_path)["bars"] == summary["bars"]
    )
    assert (tmp_path / "bars-ES.parquet").exists()


def test_one_topic_of_several(tmp_path, bars_file):
    data = {"ES": bars_file, "NQ": synthetic_bars(500, 2, 0)}
    with replayed(tapes_of(data), wait_for=0) as feed:
        with pytest.raises(InputError, match="the feed has ES, NQ; choose one"):
            fxbt.paper(feed, out=tmp_path, strategy="sma")
        with pytest.raises(InputError, match="no topic for GC, only ES, NQ"):
            fxbt.paper(feed, out=tmp_path, strategy="sma", instrument="GC")
        found = fxbt.paper(feed, out=tmp_path, strategy="sma", instrument="NQ", exit_at_end=True)
    expected = fxbt.backtest(data["NQ"], strategy="sma", instrument="NQ")
    assert found.summary["ledger_sha256"] == expected.summary["ledger_sha256"]


def published(out, settings, kind, send, **options):
    feed = fxbt.Publisher(LOOPBACK, "XYZ", kind, **{"tick_size": 1} | options)
    with running(feed.endpoint, out=out, strategy=QUICK_RULE, settings=settings) as paper:
        with feed:
            paper.settle()
            send(feed)
        summary = paper.result().summary
    assert summary["fills"] and not summary["paper"]["malformed"]
    return summary["ledger_sha256"]


def backtested(data, settings=TICKS):
    return fxbt.backtest(data, strategy=QUICK_RULE, settings=settings).summary["ledger_sha256"]


@pytest.mark.parametrize(
    ("schema", "kind"),
    [("trades", "trades"), ("mbp-1", "quotes"), ("mbp-10", "book"), ("mbo", "book")],
)
def test_raw_dbn_records(tmp_path, steps, schema, kind):
    content = as_dbn(steps[:2000], schema)
    body = content[len(dbn_header(schema)) :]

    def send(feed):
        size = 4 * body[0] * 7
        for start in range(0, len(body), size):
            feed.dbn(bytes(dbn.SystemMsg(1, "Heartbeat")) + body[start : start + size])

    digest = published(tmp_path / "paper", TICKS, kind, send, has_trades=True)
    assert digest == backtested(saved(tmp_path / "file.dbn", content))


def test_raw_dbn_bars(tmp_path):
    closes = (100 + np.random.default_rng(0).integers(-2, 3, 80).cumsum()).tolist()
    records = [
        bytes(
            dbn.OHLCVMsg(
                33, 1, 1, START_NS + 10**16 + 20 * 10**9 + i * MINUTE_NS, *[c * 10**9] * 4, 5
            )
        )
        for i, c in enumerate(closes)
    ]
    digest = published(tmp_path / "paper", {}, "bars", lambda feed: list(map(feed.dbn, records)))
    file = saved(tmp_path / "file.dbn", dbn_header("ohlcv-1m") + b"".join(records))
    assert digest == backtested(file, {})


def test_json_trades_quotes_and_books(tmp_path, steps):
    steps = steps[60:2000]
    trades, books = trades_frame(steps), [step for step in steps if step.is_last]

    def send_trades(feed):
        for row in trades.itertuples():
            feed.trade(row.timestamp, row.price, row.amount, row.side)

    def send_quotes(feed):
        for step in books:
            (bid, bid_size), (ask, ask_size) = step.book[1][0], step.book[-1][0]
            feed.quote(step.time_ns, bid, ask, bid_size, ask_size)

    def send_books(feed):
        for step in books:
            feed.book(
                np.datetime64(step.time_ns, "ns"), step.book[1][:5], np.array(step.book[-1][:5])
            )

    for kind, send, frame in (
        ("trades", send_trades, trades),
        ("quotes", send_quotes, snapshots_frame(steps, 1)),
        ("book", send_books, snapshots_frame(steps, 5)),
    ):
        assert published(tmp_path / kind, TICKS, kind, send) == backtested(frame)


def test_json_changes_to_levels(tmp_path, steps, script):
    rows, before = [], {1: {}, -1: {}}
    for step in (step for step in steps[60:1500] if step.is_last):
        is_first = not rows
        for side, name in ((1, "buy"), (-1, "sell")):
            now = dict(step.book[side])
            for price in sorted({*now, *before[side]}):
                if now.get(price, 0) != before[side].get(price, 0):
                    rows.append((step.time_ns, is_first, name, price, now.get(price, 0)))
            before[side] = now
    script.market, script.socket.sndhwm = {"kind": "book", "instrument": {"tick_size": 1}}, 0
    with running(script.endpoint, out=tmp_path, strategy=QUICK_RULE, settings=TICKS) as paper:
        script.greet()
        for time_ns, is_first, side, price, size in rows:
            # As a language with only doubles, or an exchange, would send them.
            level = {"time": str(time_ns), "side": side, "price": str(price), "size": size}
            script.send({"type": "level", "snapshot": is_first, **level})
            if script.seq % 500 == 0:
                paper.has(messages=script.seq)
        script.beat(end=True)
        summary = paper.result().summary
    frame = pd.DataFrame(rows, columns=["timestamp", "is_snapshot", "side", "price", "amount"])
    frame["side"] = frame["side"].map({"buy": "bid", "sell": "ask"})
    assert summary["fills"] and summary["ledger_sha256"] == backtested(frame)


def test_the_binary_form_is_as_the_manual_has_it(tmp_path, script):
    with running(script.endpoint, out=tmp_path, strategy=TARGETS) as paper:
        script.greet()
        for index, (price, want) in enumerate([(10, 1.0), (12, 0.0), (17, 0.0)]):
            open_ns, script.seq = START_NS + index * MINUTE_NS, index + 1
            head = struct.pack("<2sBBIQQ", b"FX", 1, 1, 0, script.stream, script.seq)
            fields = open_ns, open_ns + MINUTE_NS, *[price] * 4, 1.0, 0, 0, 0, want
            script.raw(head + struct.pack("<6qd3qd", *fields))
        script.beat(end=True)
        assert paper.result().summary["net_pnl"] == 5


def test_the_journals_records_are_the_kernels_own():
    """A change to one of these structs changes the journal's format."""
    assert journaled.STEP_PACKER.format == "<HBBIHHfqddqqBB"
    assert packer(DTYPES["Fill"]).format == "<qqqqdqqqqd"
    assert packer(DTYPES["Intervention"]).format == "<qqqqq"
    assert BAR_PACKER.format == "<qqqqqqdqqq"
    assert DecodedBar.__struct_fields__[:10] == WIRE_BAR.names


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dbn/ESU4-20240701.trades.dbn.zst", {"data.bars": "5s"}),
        ("dbn/ESU4-20240701.mbp-1.dbn.zst", {"data.bars": "tick:5"}),
        ("dbn/ESH4-20231225.mbo.dbn.zst", {"data.bars": "10s"}),
    ],
)
def test_real_ticks(tmp_path, shared, name, settings):
    same_as_backtest(shared(f"data/{name}"), tmp_path, strategy=QUICK_RULE, settings=settings)


def test_real_bars_across_a_roll(tmp_path, shared):
    span = {"instrument": "NQ", "start": "2022-03-08", "end": "2022-03-18"}
    data = shared("data/dbn/derived/NQ.FUT-2022.ohlcv-1m.dbn.zst")
    assert same_as_backtest(data, tmp_path, strategy="sma", **span)["rolls"] == 1


def test_the_publisher_refuses_what_a_subscriber_would_drop():
    with fxbt.Publisher(LOOPBACK, "XYZ", columns=["want"]) as feed:
        good = {"columns": {"want": 1}}
        for call, cause in (
            (lambda: feed.trade(START_NS, 1, 1), "a feed of bars takes no trade"),
            (lambda: feed.bar(START_NS, 1, 1, 1, 1), "want is not in both"),
            (lambda: feed.bar(1_700_000_000, 1, 1, 1, 1, **good), "too small to be in nanoseconds"),
            (lambda: feed.bar("2024-01-02T09:30:00", 1, 1, 1, 1, **good), "no Z or offset"),
            (lambda: feed.bar(START_NS, 1, np.nan, 1, 1, **good), "high is nan"),
            (lambda: feed.bar(START_NS, 1, "x", 1, 1, **good), "high"),
        ):
            with pytest.raises(InputError, match=cause):
                call()
    with pytest.raises(InputError, match="closed"):
        feed.advance(START_NS)
    with pytest.raises(InputError, match="kind"):
        fxbt.Publisher(LOOPBACK, "XYZ", "candles")
