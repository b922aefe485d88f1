"""Times the whole backtest command of a default model that trades, on a great many cached bars."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from benchmarks.speed.commands import Command
from benchmarks.speed.timing import Bench
from fxbt.data.synthetic import synthetic_bars

PART_BARS, MINUTE_NS = 500_000, 60 * 10**9
# 100 million minutes are 190 years, and times end with 2199.
EARLIER_NS = 40 * 365 * 1440 * MINUTE_NS
MARKET = ("--instrument=NQ", "--set=account.cash=1e7", "--set=features.columns=signal")


def write_market(path: Path, bars: int) -> Path:
    """Repeats one synthetic market, whose planted edge is worth trading every few dozen bars."""
    part = synthetic_bars(PART_BARS, seed=0, edge=0.05).drop_columns("decoy")
    signal = pyarrow.compute.round(part["signal"], 2)
    part = part.set_column(part.schema.get_field_index("signal"), "signal", signal)
    with pyarrow.parquet.ParquetWriter(path, part.schema) as writer:
        for first in range(0, bars, PART_BARS):
            later = pa.scalar(first * MINUTE_NS - EARLIER_NS, pa.duration("ns"))
            times = pyarrow.compute.add(part["timestamp"], later)
            writer.write_table(part.set_column(0, "timestamp", times)[: bars - first])
    return path


def prepared(folder: Path, bars: int, device: str) -> Command:
    """Makes the market and the model, and returns the backtest."""
    cache, run = folder / "cache", folder / "run"
    past = write_market(folder / "past.parquet", PART_BARS)
    Command("train", past, *MARKET, "--device", device, "--out", run, cache=cache)()
    data = write_market(folder / "bars.parquet", bars)
    return Command(
        *("backtest", data, *MARKET, "--model", run, "--device", device, "--out", folder / "out"),
        cache=cache,
    )


def run(bench: Bench) -> None:
    if not bench.long_bars:
        return
    cached_turns = 1 if bench.long_bars > 10_000_000 else 7
    with tempfile.TemporaryDirectory() as folder:
        backtest, hashes = prepared(Path(folder), bench.long_bars, bench.device.name), set()
        for turn in ("first", *["cached"] * cached_turns):
            summary = backtest()
            hashes.add(summary["ledger_sha256"])
            print(
                f"{summary['bars']:,} bars and {summary['fills']:,} fills, {turn}: "
                f"{backtest.time_s:.1f} s, {backtest.peak_mb:,.0f} MB",
                flush=True,
            )
        assert len(hashes) == 1
