"""Resuming, and what a journal must refuse."""

import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

import fxbt
from examples import momentum
from fxbt import InputError
from fxbt.feed.stream import protocol
from fxbt.feed.stream.playback import Player
from fxbt.live.journal import wal
from tests.live.harness import LOOPBACK, TARGETS, Script, bar, replayed, running, tapes_of, verified

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def crashed(script, tmp_path):
    """A session of four bars, long from the second, with no snapshot."""
    with running(script.endpoint, out=tmp_path, strategy=TARGETS) as paper:
        script.greet()
        script.send(*(bar(index, 1) for index in range(4)))
        paper.has(bars=4)
        paper.crash()
    return tmp_path


def resumed(script, out, *messages, **arguments):
    with running(
        script.endpoint, out=out, **{"strategy": TARGETS, "resume": True} | arguments
    ) as paper:
        script.greet()
        script.send(*messages)
        script.beat(end=True)
        return paper.result().summary


def test_a_last_record_that_is_torn_anywhere_is_dropped(crashed):
    path = crashed / wal.JOURNAL_FILE
    whole, (*_, before, _) = path.read_bytes(), wal.records(crashed)
    for size in range(before.end, len(whole)):
        for tail in (b"", bytes(len(whole) - size)):
            path.write_bytes(whole[:size] + tail)
            assert list(wal.records(crashed))[-1] == before or whole[size:] == tail


def test_a_resume_takes_the_torn_message_again(crashed, script, caplog):
    path = crashed / wal.JOURNAL_FILE
    path.write_bytes(path.read_bytes()[:-11])
    script.seq = 3
    summary = resumed(script, crashed, bar(3, 1), bar(4, 1))
    assert (summary["bars"], summary["fills"], summary["net_pnl"]) == (5, 1, 3)
    assert "dropped a torn last record" in caplog.text and verified(crashed)


def test_damage_in_the_middle_is_refused_and_left_alone(crashed, cli):
    path, (_, _, third, *_) = crashed / wal.JOURNAL_FILE, wal.records(crashed)
    whole = path.read_bytes()
    for at in (third.end - 5, third.end + 1, third.end + 13):
        path.write_bytes(damaged := whole[:at] + bytes([whole[at] ^ 64]) + whole[at + 1 :])
        with pytest.raises(InputError, match="is damaged at byte"):
            fxbt.paper("ipc://" + str(crashed / "none"), out=crashed, strategy=TARGETS, resume=True)
        assert path.read_bytes() == damaged and cli("verify", crashed).status == 2
    path.write_bytes(whole[:12] + b"\2" + whole[13:])
    assert "has version 2, and this fxbt reads 1" in cli("verify", crashed).err


def test_a_folder_in_use_is_refused(script, crashed, spawn):
    with pytest.raises(InputError, match="has a session already; add --resume"):
        fxbt.paper(script.endpoint, out=crashed, strategy=TARGETS)
    with running(script.endpoint, out=crashed, strategy=TARGETS, resume=True) as paper:
        paper.settle()
        arguments = "--feed", script.endpoint, "--strategy", TARGETS, "--out", crashed, "--resume"
        second = spawn("paper", *arguments)
        assert second.status() == 2 and "another process is trading in this folder" in second.text


def test_a_resume_keeps_what_is_not_given_and_refuses_what_has_changed(script, tmp_path):
    with running(
        script.endpoint, out=tmp_path, strategy="sma", settings={"account.cash": 5}
    ) as paper:
        script.greet()
        script.send(bar(0))
        paper.has(bars=1)
    for change, cause in (
        ({"strategy": "sma:fast=9"}, "started with sma:fast=10,slow=30, not sma:fast=9,slow=30"),
        ({"settings": {"account.cash": 6}}, "started with account.cash = 5.0, not 6.0"),
        ({"start": "2020-01-01"}, "another --start"),
        ({"instrument": ["AAA", "BBB"]}, "was started on XYZ"),
        ({"instrument": "AAA"}, "has no bars of AAA"),
    ):
        with pytest.raises(InputError, match=cause):
            fxbt.paper(script.endpoint, out=tmp_path, resume=True, **{"strategy": "sma"} | change)
    with running(script.endpoint, out=tmp_path, strategy="sma:slow=30", resume=True) as paper:
        paper.wait(lambda health: health.equity == 5)


def test_a_changed_model_or_file_is_refused(tmp_path, bars_file, small_run, ticks_run):
    model, code = shutil.copytree(small_run.path, tmp_path / "run"), tmp_path / "own.py"
    shutil.copy(momentum.__file__, code)
    runners = {"a": {"model": model}, "b": {"strategy": f"{code}:Momentum"}}
    for name, runner in runners.items():
        with replayed(tapes_of(bars_file, end="2021-01-01T02:00")) as feed:
            fxbt.paper(feed, out=tmp_path / name, exit_at_end=True, **runner)
    shutil.copy(ticks_run.path / "model.safetensors", model)
    code.write_text(code.read_text().replace("np.sign", "-np.sign"))
    for name, runner in runners.items():
        with pytest.raises(InputError, match=r"was started with (the model|Momentum) \w+"):
            fxbt.paper(feed, out=tmp_path / name, resume=True, **runner)
    assert verified(tmp_path / "a", model=small_run)


class Random:
    def decide(self, bars):
        return np.random.default_rng().uniform(-1, 1, len(bars))


def test_a_strategy_that_decides_otherwise_cannot_resume(script, tmp_path):
    arguments = {"out": tmp_path, "strategy": Random, "settings": {"account.max_position": 10**6}}
    with running(script.endpoint, **arguments) as paper:
        script.greet()
        script.send(bar(0), bar(1))
        paper.has(bars=2)
        paper.crash()
    with pytest.raises(InputError, match="holds other decisions"):
        fxbt.paper(script.endpoint, resume=True, **arguments)


def test_verify_notices_a_ledger_that_is_not_the_backtests(crashed, cli):
    *kept, last = wal.records(crashed)
    steps = bytearray(last.steps)
    steps[32 + 3] ^= 1  # in its equity
    path = crashed / wal.JOURNAL_FILE
    forged = wal.packed(last.kind, last.leg, last.is_late, last.content, bytes(steps), 0)
    path.write_bytes(path.read_bytes()[: kept[-1].end] + forged)
    ran = cli("verify", crashed)
    assert ran.status == 1 and "DIFFER, first at 2023-11-14T22:18:00Z" in ran.out


def test_a_snapshot_anywhere_restores_what_the_journal_does(case, tmp_path, cli):
    """At a few points of a feed, it is stopped and resumed from its snapshot alone."""
    (tape,) = tapes_of(case.data)
    player, script, out = Player(tape, 1), Script(topic=tape.topic.encode()), tmp_path / "paper"
    script.market = json.loads(protocol.encode(tape.description))
    options = dict(argument[2:].split("=", 1) for argument in case.arguments[:1])
    settings = dict(argument.split("=")[1:] for argument in case.arguments[1:])
    with script.socket:
        while player.has_more:
            with running(
                script.endpoint, out=out, resume=True, settings=settings, **options
            ) as paper:
                script.greet(topics=[tape.topic])
                for sent in range(1, 9):
                    if player.has_more:
                        script.seq += 1
                        script.raw(player.message())
                        paper.has(messages=1 + sent)
                if not player.has_more:
                    script.beat(end=True)
                    assert paper.result().summary["ledger_sha256"] == case.digest
            assert wal.read_snapshot(out)[0] == (out / wal.JOURNAL_FILE).stat().st_size


@pytest.mark.parametrize("damage", ["cut", "flipped", "foreign", "ahead"])
def test_a_bad_snapshot_is_passed_over(crashed, script, caplog, damage):
    size = (crashed / wal.JOURNAL_FILE).stat().st_size
    resumed(script, crashed, bar(4, 1))
    path, script.seq = crashed / wal.SNAPSHOT_FILE, 4 if damage == "ahead" else 5
    whole = path.read_bytes()
    changed = {"cut": whole[:20], "flipped": whole[:-1] + b"?", "foreign": b"?" * 8 + whole[8:]}
    path.write_bytes(changed.get(damage, whole))
    if damage == "ahead":
        (crashed / wal.JOURNAL_FILE).write_bytes((crashed / wal.JOURNAL_FILE).read_bytes()[:size])
    summary = resumed(script, crashed)
    assert "the whole journal is replayed" in caplog.text and summary["bars"] == script.seq


def test_a_full_disk_stops_it_before_an_order_goes_out_and_it_resumes(spawn, bars_file, tmp_path):
    feed = spawn("replay", bars_file, "--live", "--bind", LOOPBACK, "--speed", "max").endpoint
    arguments = "paper", "--feed", feed, "--strategy", "sma", "--out", tmp_path / "paper"
    arguments += "--resume", "--exit-at-end", "--json"
    full = spawn(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**17,) * 2)
    )
    assert full.status() == 2 and "journal.bin: cannot write it: File too large" in full.text
    assert "Traceback" not in full.text and 0 < verified(tmp_path / "paper")["bars"] < 3000
    expected = fxbt.backtest(bars_file, strategy="sma").summary["ledger_sha256"]
    assert spawn(*arguments).json()["ledger_sha256"] == expected


def test_nothing_is_published_that_the_journal_lacks(script, tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    with running(
        script.endpoint, out=tmp_path, strategy=TARGETS, settings={"paper.sync_s": 0}
    ) as paper:
        script.greet()
        script.send(bar(0))
        paper.has(bars=1)
        monkeypatch.setattr(wal, "_sync", no_room)
        script.send(bar(1, 1))
        with pytest.raises(InputError, match="No space left on device"):
            paper.result()
    assert paper.session.topic.retransmit_buffer.last == 0


def test_a_version_1_journal_verifies_and_resumes(tmp_path, script):
    out = shutil.copytree(STORED / "journal-v1", tmp_path / "paper")
    before = verified(out)
    assert before["ledger_sha256"] == (STORED / "journal-v1.sha256").read_text().strip()
    script.market, script.stream = {"kind": "quotes", "instrument": {"tick_size": 1}}, 50
    quotes = [{"type": "quote", "time": bar(i)["time"], "bid": 99, "ask": 101} for i in (60, 61)]
    summary = resumed(script, out, *quotes, strategy="sma:fast=1,slow=2")
    assert summary["bars"] == before["bars"] + 2 and summary["paper"]["gaps"] == 1
    assert verified(out)["ledger_sha256"] == summary["ledger_sha256"]
