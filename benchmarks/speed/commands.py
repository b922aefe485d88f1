"""Times whole commands: start-up, and a year of NQ at its own size and at ten times that."""

import json
import os
import re
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from benchmarks.speed.rules import SETTINGS, STRATEGY, write_bars
from benchmarks.speed.timing import Bench, race, show
from benchmarks.turns import Work

# A child's peak memory starts at its parent's, so a small process starts each command.
MEASURE = """
import resource, subprocess, sys, time
started_s = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Command:
    """An fxbt command. A call returns its JSON summary, and records its time and peak memory."""

    def __init__(self, *arguments: object, cache: Path | None = None) -> None:
        self.arguments = [sys.executable, "-m", "fxbt", *map(str, arguments)]
        self._environment = os.environ | ({"FXBT_CACHE": str(cache)} if cache else {})
        self.peak_mb = self.time_s = 0.0

    def __call__(self) -> dict[str, Any]:
        command = [sys.executable, "-c", MEASURE, *self.arguments, "--json"]
        ran = subprocess.run(command, capture_output=True, text=True, env=self._environment)
        assert ran.returncode == 0, ran.stderr
        summary, measured = ran.stdout.rstrip().rsplit("\n", 1)
        self.time_s, peak_kb = map(float, measured.split())
        self.peak_mb = peak_kb / 1024
        return json.loads(summary)


def time_start_up(bench: Bench, folder: Path) -> None:
    def process(*arguments: object) -> Work:
        def start() -> None:
            fresh = os.environ | {"FXBT_CACHE": tempfile.mkdtemp(dir=folder)}
            subprocess.run(list(map(str, arguments)), capture_output=True, check=True, env=fresh)

        return start

    bars, peers = folder / "small.csv", Path(__file__).with_name("peers.py")
    pyarrow.csv.write_csv(pyarrow.parquet.read_table(write_bars(folder, 2000)), bars)
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    backtest = Command("backtest", bars, "--strategy", STRATEGY, *settings)
    assert backtest()["fills"] > 20
    entries = {
        f"{job}, the same backtest": process(bench.peers, peers, "--once", job, bars)
        for job in (("vectorbt", "backtesting") if bench.peers else ())
    } | {
        "fxbt --help": process(*Command("--help").arguments),
        "fxbt backtest with its report": process(*backtest.arguments, "--out", folder / "out"),
        "fxbt backtest of 2,000 bars": process(*backtest.arguments),
    }
    show("Start-up, on a file not read before", race(entries, turns=5), "s")


def repeated(year: Path, times: int, out: Path) -> Path:
    """Repeats a Databento CSV every 52 weeks, with each contract renamed for its new year."""
    table, copies = pyarrow.csv.read_csv(year), []
    symbols = table["symbol"].combine_chunks().dictionary_encode()
    for later in range(times):
        names = [
            re.sub(r"\d+", lambda digits, by=later: str(20 + int(digits[0]) % 10 + by), name)
            for name in symbols.dictionary.to_pylist()
        ]
        changed = {
            "ts_event": pyarrow.compute.add(table["ts_event"], timedelta(weeks=52 * later)),
            "symbol": pa.array(names).take(symbols.indices),
        }
        copies.append(pa.table({n: changed.get(n, table[n]) for n in table.column_names}))
    with pa.output_stream(out) as stream:
        pyarrow.csv.write_csv(pa.concat_tables(copies), stream)
    return out


def time_year(bench: Bench, data: Path, folder: Path) -> None:
    """Times training and two backtests.

    Training starts with no compiled kernel, and the first backtest reads the file afresh.
    """
    common = data, "--instrument", "NQ", "--device", bench.device.name
    run, cache = folder / "run", folder / "cache"
    train = Command(
        "train", *common, "--out", run, "--config=single", "--set=train.patience=0", cache=cache
    )
    backtest = Command(
        "backtest",
        *common,
        "--model",
        run,
        "--set=policy.flat=false",
        "--out",
        folder / "out",
        cache=cache,
    )
    print(f"{train()['updates']:,} updates: {train.time_s:.1f} s, {train.peak_mb:,.0f} MB")
    for stored in cache.glob("**/*.*"):
        stored.unlink()  # all but the kernels
    hashes = set()
    for turn in ("first", "cached"):
        summary = backtest()
        hashes.add(summary["ledger_sha256"])
        print(
            f"{summary['bars']:,} bars, {turn}: {backtest.time_s:.1f} s, {backtest.peak_mb:,.0f} MB"
        )
    assert len(hashes) == 1


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not bench.is_cuda:
            time_start_up(bench, folder)
        if bench.year:
            time_year(bench, bench.year, folder / "one")
            time_year(bench, repeated(bench.year, 10, folder / "ten.csv.zst"), folder / "ten")
