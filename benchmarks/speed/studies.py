"""Times a walk-forward test and a search as whole commands, with their default settings."""

import tempfile
from pathlib import Path

from benchmarks.speed.commands import Command
from benchmarks.speed.timing import Bench

STUDIES = {"walkforward": (), "tune": ("--set=tune.trials=16",)}


def run(bench: Bench) -> None:
    """Each runs twice into new folders. The first turn fills the caches of kernels and of bars."""
    for name, more in STUDIES.items() if bench.years else ():
        with tempfile.TemporaryDirectory() as folder:
            figures = []
            for turn in ("first", "cached"):
                study = Command(
                    *(name, *bench.years, "--instrument=NQ", "--set=account.cash=250000", *more),
                    *("--device", bench.device.name, "--out", Path(folder, turn)),
                )
                figures.append(study()["net_pnl"])
                trained = len(list(Path(folder, turn, "runs").iterdir()))
                print(
                    f"fxbt {name}, {trained} committees, {turn}: {study.time_s:.1f} s", flush=True
                )
            assert figures[0] == figures[1]
