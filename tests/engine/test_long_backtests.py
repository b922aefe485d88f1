"""A backtest whose history and market lie in files, against the same one in memory."""

import re
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import fxbt
from fxbt.core import long_arrays
from fxbt.data.ingest import cache, cache_entries, loading
from fxbt.data.synthetic import synthetic_bars
from fxbt.engine import column_buffer

RISK = {"risk.stop_ticks": 30, "risk.flatten_minutes": 5, "risk.max_drawdown": 0.9}


@pytest.fixture
def in_files(monkeypatch, tmp_path):
    def switch():
        monkeypatch.setenv("FXBT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(long_arrays, "BLOCK_ROWS", 701)
        monkeypatch.setattr(column_buffer, "MAX_MEMORY_ROWS", 1000)
        monkeypatch.setattr(cache, "LEAST_MARKET_BARS", 0)
        monkeypatch.setattr(cache_entries, "_LEAST_MAPPED_BYTES", 0)
        monkeypatch.setattr(cache_entries, "_PIECE_BYTES", 10_000)

    return switch


def written(folder):
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    return found | {"equity.parquet": pyarrow.parquet.read_table(folder / "equity.parquet")}


@pytest.mark.parametrize("case", ["model", "rule with risk", "two markets"])
def test_every_file_is_the_same(small_run, synthetic_file, tmp_path, in_files, case):
    other = tmp_path / "other.parquet"
    pyarrow.parquet.write_table(synthetic_bars(9000, seed=5, edge=0)[1500::2], other)
    data, arguments = {
        "model": (synthetic_file, {"model": small_run}),
        "rule with risk": (synthetic_file, {"strategy": "sma:slow=900", "settings": RISK}),
        "two markets": ({"ES": synthetic_file, "NQ": other}, {"strategy": "breakout"}),
    }[case]
    expected = fxbt.backtest(data, **arguments, out=tmp_path / "in memory")
    in_files()
    for turn in ("first", "cached"):
        found = fxbt.backtest(data, **arguments, out=tmp_path / turn)
        assert written(tmp_path / turn) == written(tmp_path / "in memory")
        assert found.equity.equals(expected.equity)
    assert len(expected.trades) > 20
    assert not found._results.history.equity.base.flags.owndata


def test_a_cached_market_is_used_only_for_the_same_request(synthetic_file, in_files, monkeypatch):
    in_files()
    made, make = [], loading._made
    monkeypatch.setattr(loading, "_made", lambda *given: made.append(1) or make(*given))

    def is_made(**arguments):
        before = len(made)
        fxbt.backtest(synthetic_file, strategy="sma", **arguments)
        return len(made) > before

    assert is_made() and not is_made() and not is_made(settings={"costs.spread_ticks": 3})
    for other in ({"data.bars": "5m"}, {"instrument.tick_size": 0.125}, {"data.stamp": "close"}):
        assert is_made(settings=other) and not is_made(settings=other)
    assert is_made(end="2021-01-05") and is_made(instrument="ES")
    for entry in cache_entries.folder().iterdir():
        entry.write_bytes(entry.read_bytes()[:-8] + bytes(range(1, 9)))
    assert is_made() and not is_made()


def test_a_cache_that_cannot_hold_the_history_is_named(synthetic_file, in_files, monkeypatch):
    def full(**_):
        raise OSError(28, "No space left on device")

    in_files()
    monkeypatch.setattr(column_buffer.tempfile, "TemporaryFile", full)
    with pytest.raises(
        fxbt.StorageError, match=r"long backtest's history there: No space.*FXBT_CACHE"
    ):
        fxbt.backtest(synthetic_file, strategy="sma")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of resident pages")
def test_going_through_a_column_in_blocks_leaves_little_of_it_in_memory(tmp_path, monkeypatch):
    def resident_mb():
        return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    monkeypatch.setenv("FXBT_CACHE", str(tmp_path))
    monkeypatch.setattr(column_buffer, "MAX_MEMORY_ROWS", 0)
    columns = column_buffer.ColumnBuffer(0)
    for _ in range(100):
        columns.extend({"ones": np.ones(1 << 17)})
    ones, before_mb = columns["ones"], resident_mb()
    assert sum(block.sum() for block in long_arrays.each_block(ones)) == 100 << 17
    assert resident_mb() - before_mb < 20
    assert ones.sum() == 100 << 17 and resident_mb() - before_mb > 80
