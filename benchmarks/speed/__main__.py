"""Checks each result, then times it beside its baseline. docs/reference/speed.md has the figures.

Run from the repository's root: python -m benchmarks.speed [JOB...]
"""

import argparse
import importlib
import logging
import sys
from pathlib import Path

import torch

from benchmarks.speed.timing import Bench
from fxbt.kernels.device import Cpu, pick_device

JOBS = (
    *("updates", "population", "replay", "inference", "runtimes", "engines", "sweeps"),
    *("rules", "commands", "long_backtest", "studies", "universe"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default all")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--peers", help="a Python with vectorbt, backtesting, tianshou and pyarrow")
    parser.add_argument("--year", type=Path, help="a year of NQ minute bars, for two jobs")
    parser.add_argument("--years", type=Path, nargs="+", default=[], help="NQ files, for studies")
    parser.add_argument("--long-bars", type=int, default=0, help="how many, for long_backtest")
    parser.add_argument("--futures", type=Path, help="a universe's folder, for the job universe")
    parser.add_argument("--pysystemtrade", help="a Python that can import pysystemtrade")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"unknown job {min(unknown)}")
    logging.disable(logging.WARNING)
    bench = Bench(
        pick_device(arguments.device),
        arguments.peers,
        arguments.year,
        arguments.years,
        arguments.long_bars,
        arguments.futures,
        arguments.pysystemtrade,
    )
    gpu = f", {torch.cuda.get_device_name()}" if bench.is_cuda else ""
    cpu = f"{Cpu().workers} CPU threads ({Cpu().instructions})"
    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, {cpu}{gpu}")
    for job in arguments.jobs or JOBS:
        importlib.import_module(f"benchmarks.speed.{job}").run(bench)


if __name__ == "__main__":
    main()
