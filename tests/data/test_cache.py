import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import fxbt
from fxbt.data.ingest import cache, cache_entries
from tests.data.markets import as_dbn, exchange, same_series, saved
from tests.helpers import load

CONTENT = as_dbn(exchange(0, 1000), "mbp-10")
SECONDS = {"bars": "1s"}


@pytest.fixture
def reads(tmp_path, monkeypatch):
    """Has an entry for each time that files were really read."""
    monkeypatch.setenv("FXBT_CACHE", str(tmp_path / "cache"))
    calls, read = [], cache.read_rows
    monkeypatch.setattr(cache, "read_rows", lambda *given: calls.append(1) or read(*given))
    return calls


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path / "book.dbn", CONTENT)


def entries(tmp_path):
    return list((tmp_path / "cache/data").iterdir())


def test_the_key_is_content_and_settings_not_the_path(tmp_path, path, reads, cli, monkeypatch):
    assert cli("data", "prepare", path, "--set", "data.bars=1s", "--json").json()["bars"] > 10
    copy = shutil.copy(path, tmp_path / "copy.dbn")
    cached = load(copy, data={"bars": "1000ms"}, instrument={"symbol": "XYZ", "multiplier": 3})
    assert len(reads) == 1
    assert not cached.series.extra["flow_ofi"].flags.writeable  # still a map of the entry
    assert any("copy.dbn, record" in warning for warning in cached.info.warnings)
    for data in ({"bars": "2s"}, SECONDS | {"latency_ms": 0}, SECONDS | {"price": "mid"}):
        load(path, data=data)
    load(saved(path, CONTENT[:-368]), data=SECONDS)
    monkeypatch.setattr(cache, "code_digest", lambda *_: b"another build")
    same_series(load(copy, data=SECONDS).series, cached.series)
    assert len(reads) == 6


@pytest.mark.parametrize("damage", ["empty", "cut", "header", "array"])
def test_a_damaged_entry_is_rebuilt(tmp_path, path, reads, caplog, damage):
    expected, (entry,) = load(path, data=SECONDS).series, entries(tmp_path)
    good = entry.read_bytes()
    at = {"header": 40, "array": len(good) // 2}.get(damage)
    cut = {"empty": b"", "cut": good[:-8]}.get(damage)
    entry.write_bytes(cut if at is None else good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
    same_series(load(path, data=SECONDS).series, expected)
    assert "is damaged" in caplog.text
    assert (len(reads), entry.read_bytes()) == (2, good)


def test_listing_clearing_and_the_limit(tmp_path, path, reads, cli, monkeypatch):
    for rule in ("1s", "2s"):
        load(path, data={"bars": rule})
    listed = cli("data", "cache", "list", "--json").json()["entries"]
    assert {(e["made_from"], e["bars"]) for e in listed} == {("book.dbn", "1s"), ("book.dbn", "2s")}
    assert "2 entries" in cli("data", "cache").out
    monkeypatch.setenv("FXBT_CACHE_GB", "1e-9")
    load(path, data={"bars": "3s"})
    assert [entry.bars for entry in cache_entries.list_entries().entries] == ["3s"]
    assert cli("data", "cache", "clear", "--json").json()["removed"] == 1
    assert entries(tmp_path) == []


def test_a_cache_that_cannot_be_written_is_a_warning(path, monkeypatch, caplog):
    monkeypatch.setenv("FXBT_CACHE", str(path))
    assert len(load(path, data=SECONDS).series) > 10
    assert "nothing was cached" in caplog.text


def futures(tmp_path):
    times = pd.date_range("2024-03-04", periods=200, freq="h")
    close = 5000.0 + np.random.default_rng(0).integers(-4, 5, 200).cumsum()
    old = pd.DataFrame({"Date": times, "Symbol": "ESH4", "Volume": 50, "edge": np.arange(200) / 7})
    old = old.assign(Open=close - 1, High=close + 1, Low=close - 2, Close=close)
    new = old.assign(Symbol="ESM4", Volume=np.arange(200))
    new[["Open", "High", "Low", "Close"]] += 50
    return saved(tmp_path / "futures.csv", pd.concat([old, new]))


@pytest.mark.parametrize(
    ("source", "rule"), [("book", "1s"), ("book", "tick:3"), ("futures", "2h")]
)
def test_a_prepared_file_backtests_as_its_source_does(tmp_path, path, cli, source, rule):
    path, out = path if source == "book" else futures(tmp_path), tmp_path / "out/ready.parquet"
    summary = cli(
        "data", "prepare", path, "--set", f"data.bars={rule}", "--out", out, "--json"
    ).json()
    table = pyarrow.parquet.read_table(out)
    assert {f"feature_{name}" for name in summary["features"]} < set(table.column_names)
    assert summary["rolls"] == (source == "futures")
    same_series(load(path, data={"bars": rule}).series, load(out).series)
    run = {"strategy": "sma:fast=1,slow=3", "device": "cpu"}
    expected = fxbt.backtest(path, settings={"data.bars": rule}, **run).summary
    assert fxbt.backtest(out, **run).summary["ledger_sha256"] == expected["ledger_sha256"]

    about = json.loads(table.schema.metadata[b"fxbt"]) | {"version": 2}
    pyarrow.parquet.write_table(table.replace_schema_metadata({"fxbt": json.dumps(about)}), out)
    with pytest.raises(fxbt.InputError, match="upgrade fxbt"):
        load(out)


def test_a_stored_prepared_file_keeps_its_ledger():
    """It is never regenerated: it stands for what users have saved."""
    path, settings = (
        Path(__file__).parent / "stored/prepared-v1.parquet",
        {"account.max_position": 9},
    )
    tested = fxbt.backtest(path, strategy="sma:fast=1,slow=2", settings=settings, device="cpu")
    pinned = "5ab39031dc9dca5502bf121be902c6d3f4b325e56589defcdaf7e09680a488d9"
    assert tested.summary["ledger_sha256"] == pinned
