"""Changing a running session's model, strategy or limits."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import fxbt
from fxbt.live.journal import wal
from tests.helpers import SYNTHETIC
from tests.live.harness import BARS, TARGETS, Bridge, bar, running, until, verified

STORED = Path(__file__).parent / "stored"
FAST, SLOW = "sma:fast=3,slow=8", "breakout:entry=40,exit=10"
MARKET = BARS | {"instrument": {"tick_size": 0.25}, "columns": ["signal"]}


@pytest.fixture
def bars(bars_file):
    rows = pyarrow.parquet.read_table(bars_file).slice(0, 1500)
    times = rows["timestamp"].cast(pyarrow.timestamp("ns", "UTC")).cast("int64").to_pylist()
    names = ("open", "high", "low", "close", "volume")
    return [
        {"type": "bar", "time": at, "columns": {"signal": row["signal"]}}
        | {name: row[name] for name in names}
        for at, row in zip(times, rows.to_pylist(), strict=True)
    ]


def send(script, paper, bars, first, end):
    for start in range(first, end, 250):  # the script has no recovery, so it must not overrun
        script.send(*bars[start : min(start + 250, end)])
        paper.has(bars=min(start + 250, end))


def decisions(folder):
    return pyarrow.parquet.read_table(folder / "decisions.parquet").to_pydict()


def targets_of(bars, script, folder, **given):
    script.stream, script.seq = script.stream + 1, 0
    with running(script.endpoint, out=folder, **given) as paper:
        script.greet()
        send(script, paper, bars, 0, len(bars))
    return decisions(folder)["target"]


def test_a_new_rule_decides_at_once_as_if_it_had_seen_every_bar(bars, script, spawn, tmp_path):
    script.market, out = MARKET, tmp_path / "changed"
    with running(script.endpoint, strategy=FAST, out=out) as paper:
        script.greet()
        send(script, paper, bars, 0, 300)
        held = paper.session.health().legs[0].position
        changed = spawn("change", out, "--strategy", "sma:fast=50,slow=200", "--json").json()
        assert paper.session.health().legs[0].position == held != 0
        send(script, paper, bars, 300, 600)
    assert changed == {"state": "applied", "change": "sma:fast=50,slow=200 for XYZ"}
    before = targets_of(bars[:600], script, tmp_path / "a", strategy=FAST)
    after = targets_of(bars[:600], script, tmp_path / "b", strategy="sma:fast=50,slow=200")
    assert decisions(out)["target"] == before[:300] + after[300:] != before
    assert any("changed after 20" in text for text in paper.result().summary["warnings"])
    assert verified(out)["bars"] == 600


@pytest.mark.parametrize("resumed_with", ["first", "last"])
def test_a_model_retrained_in_place_is_swapped_resumed_and_verified(
    bars, bars_file, small_run, script, tmp_path, resumed_with
):
    script.topic = SYNTHETIC["instrument.symbol"].encode()
    script.market, out, run = MARKET, tmp_path / "changed", tmp_path / "run"
    shutil.copytree(small_run.path, run)
    given = {"out": out, "resume": True, "settings": {"policy.flat": False}}
    with running(script.endpoint, model=run, **given) as paper:
        script.greet()
        send(script, paper, bars, 0, 750)
        values = SYNTHETIC | {"train.updates": 20, "train.require": "nothing", "train.seed": 7}
        values |= {"actions.levels": 3, "features.set": "builtin/2", "risk.max_daily_loss": 1e9}
        fxbt.train(bars_file, out=tmp_path / "new", config="smoke", device="cpu", settings=values)
        shutil.copytree(tmp_path / "new", run, dirs_exist_ok=True)
        assert "the model" in fxbt.change(out, model=run, settings={"policy.flat": False})["change"]
        send(script, paper, bars, 750, 1000)
        if resumed_with == "first":  # with no snapshot, so that the change is replayed
            paper.crash()
    with running(
        script.endpoint, model=run if resumed_with == "last" else small_run.path, **given
    ) as paper:
        script.greet()
        send(script, paper, bars, 1000, 1500)
    del given["out"]
    first = targets_of(bars, script, tmp_path / "a", model=small_run.path, **given)
    second = targets_of(bars, script, tmp_path / "b", model=run, **given)
    found = decisions(out)["target"]
    assert found[:750] == first[:750] and found[800:] == second[800:] != first[800:]
    shutil.rmtree(run)
    shutil.move(out, tmp_path / "moved")
    assert verified(tmp_path / "moved")["fills"] > 20


def test_a_model_and_a_rule_can_follow_each_other(bars, small_run, script, tmp_path):
    first = "carry:column=signal"
    script.market, script.topic = MARKET, SYNTHETIC["instrument.symbol"].encode()
    with running(script.endpoint, strategy=first, out=tmp_path) as paper:
        script.greet()
        for part, given in enumerate([{"model": small_run.path}, {"strategy": SLOW}]):
            send(script, paper, bars, 500 * part, 500 * part + 500)
            fxbt.change(tmp_path, **given)
        fxbt.change(tmp_path, model=small_run.path)
        fxbt.change(tmp_path, settings={"policy.min_q_gap": 1e9})
        send(script, paper, bars, 1000, 1500)
    assert paper.result().summary["bars"] == verified(tmp_path)["bars"] == 1500
    assert len(set(decisions(tmp_path)["target"][1001:])) == 1


def test_a_model_of_another_instrument_is_refused(small_run, script, tmp_path):
    script.market, script.topic = MARKET | {"instrument": {"tick_size": 1}}, b"SYN"
    with running(script.endpoint, strategy="carry:column=signal", out=tmp_path) as paper:
        script.greet()
        paper.settle()
        with pytest.raises(fxbt.InputError, match=r"trained with instrument\.tick_size = 0\.25"):
            fxbt.change(tmp_path, model=small_run.path)


def test_limits_change_at_a_close_and_exits_only_once_the_bar_is_over(script, tmp_path):
    settings = {"account.max_position": 4, "risk.stop_ticks": 20}
    given = {"strategy": TARGETS, "out": tmp_path, "resume": True}
    with running(script.endpoint, settings=settings, **given) as paper:
        script.greet()
        script.send(bar(0, 1), bar(1, 1))
        paper.has(bars=2)
        with Bridge(paper.session._server.endpoint) as bridge:

            def intent():
                return bridge.beat and bridge.beat["status"]["intents"]["XYZ"]

            fxbt.change(tmp_path, settings={"risk.position_limit": 3})
            script.send(bar(2, 1))
            assert (
                until(lambda: intent() and intent()["target"] == 3) and intent()["stop_loss"] == 81
            )
            assert fxbt.change(tmp_path, settings={"risk.stop_ticks": 2})["state"] == "waiting"
            with pytest.raises(fxbt.InputError, match="another change is waiting"):
                fxbt.change(tmp_path, strategy="hold")
            script.send(bar(3, 1, low=90))  # which the new stop must not reach back to
            until(lambda: intent()["stop_loss"] == 99)
            assert intent()["position"] == 3
        paper.crash()
    with running(script.endpoint, settings=settings | {"risk.stop_ticks": 2}, **given) as paper:
        script.greet()
        script.send(bar(4, 1, low=98), bar(5, 0))
        paper.has(bars=6)
    assert list(paper.result().fills["reason"])[:3] == ["signal", "risk", "stop"]
    verified(tmp_path)


def test_one_instrument_of_several_is_changed_under_an_event_strategy(script, tmp_path):
    class Churn(fxbt.Strategy):
        def on_bar(self, ctx):
            ctx.buy(1) if ctx.position < 3 else ctx.close()

    other = type(script)(BARS, b"ABC")
    strategies = {"XYZ": "hold", "ABC": Churn}
    given = {"strategy": strategies, "settings": {"account.max_position": 4}, "out": tmp_path}
    with other.socket, running([script.endpoint, other.endpoint], **given) as paper:
        script.greet()
        other.greet()
        for index in range(30):
            if index == 12:
                limit = {"portfolio.ABC.risk.position_limit": 2, "risk.max_daily_loss": 1e6}
                fxbt.change(tmp_path, strategy={"XYZ": "flat"}, settings=limit)
                with pytest.raises(fxbt.InputError, match="Churn has state of its own"):
                    fxbt.change(tmp_path, strategy={"ABC": "hold"})
            script.send(bar(index))
            other.send(bar(index))
            paper.has(bars=2 * index + 2)
    found = decisions(tmp_path)
    held = {
        name: np.array(found["position"])[np.array(found["symbol"]) == name] for name in strategies
    }
    assert (held["XYZ"][12], held["XYZ"][13:].max()) == (4, 0)
    assert (held["ABC"][:12].max(), held["ABC"][14:].max()) == (3, 2)
    verified(tmp_path, strategy=strategies)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"settings": {"costs.fee_per_unit": 1}}, "fixed for a session's life"),
        ({"settings": {"risk.stop_ticks": 5}}, "only while XYZ is flat"),
        ({"settings": {"risk.target_volatility": 0.1}}, "needs history"),
        ({"settings": {"risk.max_leverage": 2}}, "how the account is sized"),
        ({"settings": {"portfolio.ES.risk.position_limit": 1}}, "other than XYZ"),
        ({"settings": {"risk.position_limit": 0}}, "has already"),
        ({"strategy": {"ES": "flat"}}, "does not trade ES"),
        ({"strategy": TARGETS}, "reads want"),
        ({"model": "nowhere"}, "no such run"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused_and_trading_goes_on(
    script, tmp_path, given, cause
):
    with running(script.endpoint, strategy="hold", out=tmp_path) as paper:
        script.greet()
        script.send(bar(0), bar(1))
        paper.has(bars=2)
        with pytest.raises(fxbt.InputError, match=cause):
            fxbt.change(tmp_path, **given)
        script.send(bar(2))
        paper.has(bars=3)
    assert wal.RecordKind.CHANGE not in {record.kind for record in wal.records(tmp_path)}
    with pytest.raises(fxbt.ResourceError, match="not running"):
        fxbt.change(tmp_path, strategy="flat")


def test_new_code_needs_a_file_of_its_own_and_may_fail_without_harm(script, tmp_path):
    code, out = (
        "class Own:\n    def decide(self, bars):\n        return bars.close * 0 + {}\n",
        tmp_path / "out",
    )
    (tmp_path / "old.py").write_text(code.format(1))
    (tmp_path / "new.py").write_text(code.format(-1))
    (tmp_path / "bad.py").write_text(code.format("oops"))
    with running(script.endpoint, strategy=f"{tmp_path}/old.py:Own", out=out) as paper:
        script.greet()
        script.send(bar(0), bar(1))
        paper.has(bars=2)
        (tmp_path / "old.py").write_text(code.format(0.5))
        with pytest.raises(fxbt.InputError, match="was edited"):
            fxbt.change(out, strategy=f"{tmp_path}/old.py:Own")
        (tmp_path / "old.py").write_text(code.format(1))
        with pytest.raises(fxbt.InputError, match="oops"):
            fxbt.change(out, strategy=f"{tmp_path}/bad.py:Own")
        fxbt.change(out, strategy=f"{tmp_path}/new.py:Own")
        script.send(bar(2), bar(3))
        paper.has(bars=4)
    assert decisions(out)["target"] == [1, 1, -1, -1]
    verified(out)


def test_a_stored_journal_with_changes_is_verified():
    expected = (STORED / "journal-changes-v1.sha256").read_text().strip()
    assert verified(STORED / "journal-changes-v1")["ledger_sha256"] == expected
