"""The kill switch, warm-up, signals, the view and the metrics."""

import json
import os
import pty
import re
import signal
import threading
import urllib.request

import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt import InputError
from fxbt.live.health import Latencies
from tests.live.harness import (
    LOOPBACK,
    TARGETS,
    Bridge,
    bar,
    replayed,
    running,
    tapes_of,
    until,
    verified,
)

SPLIT = "2021-01-02"


def test_the_kill_switch_flattens_halts_and_outlasts_a_restart(script, tmp_path, cli):
    arguments = {"out": tmp_path, "strategy": "hold", "resume": True}
    with running(script.endpoint, **arguments) as paper:
        script.greet()
        script.send(bar(0), bar(1))
        paper.has(bars=2)
        assert cli("halt", tmp_path).status == 0
        paper.wait(lambda health: health.blocked == "kill_switch")
        script.send(bar(2), bar(3))
        paper.has(bars=4)
        paper.crash()
    with running(script.endpoint, **arguments) as paper:
        script.greet()
        script.send(bar(4), bar(5))
        paper.has(bars=6)
        assert cli("halt", tmp_path, "--release").status == 0
        paper.wait(lambda health: health.blocked is None)
        script.send(bar(6), bar(7))
        script.beat(end=True)
        result = paper.result()
    assert list(result.equity["position"]) == [0, 1, 1, 0, 0, 0, 0, 1]
    assert list(result.fills["reason"]) == ["signal", "risk", "signal"]
    assert verified(tmp_path)["blocked_bars"] == 4
    assert "has no journal" in cli("halt", tmp_path / "mistyped").err


def test_a_bridge_sees_orders_fills_and_the_switch(script, tmp_path, cli):
    endpoint, settings = (
        f"ipc://{tmp_path}/o",
        {"instrument.lot_size": 0.1, "costs.fee_per_unit": 2},
    )
    arguments = {"out": tmp_path, "strategy": TARGETS, "orders": endpoint, "settings": settings}
    with running(script.endpoint, **arguments) as paper, Bridge(endpoint) as bridge:
        script.greet()
        script.send(bar(0, -0.3), bar(1, -0.3))
        paper.has(bars=2)
        cli("halt", tmp_path)
        until(lambda: len(bridge.notices) == 3 and bridge.beat and bridge.beat["seq"] == 3)
    common = {"version": 1, "stream": bridge.beat["stream"]}
    trade = {"time": bar(1)["time"], "symbol": "XYZ", "quantity": -0.3, "reason": "signal"}
    order = {"target": -0.3, "order_type": "market", "offset_ticks": 0, "close": 100}
    assert bridge.notices == {
        1: common | trade | order | {"type": "order", "seq": 1, "late": False, "q_gap": None},
        2: common
        | trade
        | {"type": "fill", "seq": 2, "price": 101, "fee": pytest.approx(0.6), "liquidity": "taker"},
        3: common | {"type": "status", "seq": 3, "blocked": "kill_switch"},
    }
    assert bridge.beat["status"]["positions"] == {"XYZ": -0.3}


@pytest.mark.parametrize("runner", ["model", "strategy"])
def test_a_warm_up_decides_as_if_the_feed_had_begun_with_it(tmp_path, bars_file, small_run, runner):
    chosen = {runner: small_run if runner == "model" else "sma:fast=50,slow=900"}
    history = pd.read_parquet(bars_file)[:1440]
    found = {}
    for name, start, warm_up in (
        ("whole", None, None),
        ("warm", SPLIT, history),
        ("cold", SPLIT, None),
    ):
        with replayed(tapes_of(bars_file, start=start)) as feed:
            result = fxbt.paper(
                feed, out=tmp_path / name, exit_at_end=True, warm_up=warm_up, **chosen
            )
        found[name] = pd.read_parquet(tmp_path / name / "decisions.parquet")[-1500:].reset_index(
            drop=True
        )
        assert verified(tmp_path / name)["ledger_sha256"] == result.summary["ledger_sha256"]
        if warm_up is not None:
            assert (result.summary["bars"], result.summary["paper"]["warm_up_bars"]) == (1560, 1440)
            assert result.equity["position"][0] == 0 and not result.summary["interventions"]
    assert found["warm"].equals(found["whole"]) and not found["cold"].equals(found["whole"])


def test_ticks_warm_up_from_ticks_that_overlap_the_feed(tmp_path, ticks_file, ticks_run):
    arguments = {"model": ticks_run, "warm_up": ticks_file, "start": "2024-01-03T12:02"}
    with replayed(tapes_of(ticks_file)) as feed:
        summary = fxbt.paper(feed, out=tmp_path / "a", exit_at_end=True, **arguments).summary
    assert summary["paper"]["warm_up_bars"] > 64 and not summary["paper"]["gaps"]
    assert pd.read_parquet(tmp_path / "a/decisions.parquet")["order_type"][:40].notna().any()
    assert verified(tmp_path / "a")


def test_history_of_other_bars_is_refused(tmp_path, bars_file, script):
    hourly = pd.read_parquet(bars_file)[::60]
    with running(script.endpoint, out=tmp_path, strategy="sma", warm_up=hourly) as paper:
        script.greet()
        with pytest.raises(InputError, match="1m"):
            paper.result()


@pytest.mark.parametrize("bars", [0, 3])
def test_sigterm_writes_the_summary_and_report(script, tmp_path, spawn, bars):
    out = tmp_path / "paper"
    paper = spawn("paper", "--feed", script.endpoint, "--strategy", "hold", "--out", out)
    script.greet()
    script.send(*map(bar, range(bars)))
    paper.said("filled \\+1 at 101" if bars else "Orders and fills go out")
    until(lambda: not bars or verified(out)["bars"] == bars)
    paper.popen.send_signal(signal.SIGTERM)
    assert paper.status() == 0 and "\x1b" not in paper.text
    assert json.loads((out / "summary.json").read_text())["bars"] == bars
    assert "Paper trading" in (out / "report.html").read_text()


def test_a_terminal_gets_the_live_view(spawn, bars_file, small_run, tmp_path):
    ours, theirs = pty.openpty()
    screen = bytearray()

    def watch():
        try:
            while content := os.read(ours, 65536):
                screen.extend(content)
        except OSError:
            pass  # the other end has closed

    threading.Thread(target=watch, daemon=True).start()
    with replayed(tapes_of(bars_file)) as feed:
        arguments = "--feed", feed, "--model", small_run.path, "--out", tmp_path / "paper"
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40"}
        paper = spawn(
            "paper", *arguments, "--exit-at-end", "--json", stderr=theirs, env=environment
        )
        assert paper.json()["bars"] == 3000
    until(lambda: b"3,000 bars" in screen and b"\x1b[?25h" in screen)
    os.close(theirs)
    shown = re.sub(r"\x1b\[[\d;?]*\w", "", screen.decode())
    assert all(
        word in shown for word in ("Position", "Profit", "Q gap", "Feed:", "Latency: median")
    )
    assert re.search(r"2021-01-03 02:00:00 +SYN .* \d\.\d{3}", shown)


def test_prometheus_metrics(script, tmp_path, caplog):
    caplog.set_level("INFO", "fxbt")
    with running(script.endpoint, out=tmp_path, strategy="hold", metrics=0) as paper:
        script.greet()
        script.raw(b"junk")
        script.send(*map(bar, range(3)))
        paper.has(bars=3)
        url = re.search(r"http://127\.0\.0\.1:\d+/metrics", caplog.text)[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            lines = reply.read().decode().splitlines()
    assert {
        'fxbt_position{symbol="XYZ"} 1.0',
        "fxbt_equity 100001.0",
        "fxbt_malformed_total 1.0",
        'fxbt_blocked{cause="kill_switch"} 0.0',
    } <= set(lines)


def test_the_latency_histogram_is_within_its_bucket():
    times_ns, latencies = np.random.default_rng(0).lognormal(11, 1, 5000).astype(int), Latencies()
    for time_ns in times_ns.tolist():
        latencies.add(time_ns)
    for name, share in (("p50_us", 50), ("p99_us", 99), ("max_us", 100)):
        exact_us = np.percentile(times_ns, share, method="inverted_cdf") / 1000
        assert 0.999 <= getattr(latencies.figures(), name) / exact_us <= 1.046


def test_live_flags_are_checked(cli, bars_file):
    for arguments, cause in (
        (["--speed", "2"], "--speed needs --live"),
        (["--live", "--speed", "0"], "neither a number above 0 nor max"),
        (["--live", "--speed", "nan"], "neither a number above 0 nor max"),
    ):
        ran = cli("replay", bars_file, "--bind", LOOPBACK, *arguments)
        assert ran.status == 2 and cause in ran.err
