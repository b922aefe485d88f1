"""Runs every architecture beside the default and the rules, and prints the league's tables.

It trains one model at a time on one core. Results are kept in the folder, so it can be resumed.
"""

import argparse
import logging
import os
from itertools import product
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=["suited", "planted", "futures"])
    parser.add_argument("--panel", type=Path, help="the folder of the daily futures")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folds", type=int, default=2)
    parser.add_argument("--device", default="cpu", help="for the part suited")
    arguments = parser.parse_args()
    if "futures" in arguments.parts and not arguments.panel:
        parser.error("futures needs --panel")
    if "planted" in arguments.parts and arguments.seeds < 2:
        parser.error("a paired interval needs at least 2 seeds")
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.disable(logging.WARNING)
    from benchmarks.league import futures, planted, suited, tables

    seeds = arguments.seeds
    for part in arguments.parts:
        folder = arguments.folder / part
        if part == "suited":
            for seed, name in product(range(seeds), suited.MARKETS):
                for entry in (name, "single"):
                    suited.trial(folder, seed, name, entry, arguments.device)
            rows = tables.suited_table(folder, list(suited.MARKETS), seeds)
        elif part == "planted":
            for seed, name in product(range(seeds), planted.ENTRIES):
                planted.trial(folder, seed, name)
            rows = tables.planted_table(folder, planted.ENTRIES, seeds)
        else:
            for name in futures.ENTRIES:
                futures.walk(arguments.panel, folder, arguments.folds, seeds, name)
            rows = tables.futures_table(folder, futures.ENTRIES)
        print(*rows, "", sep="\n")


if __name__ == "__main__":
    main()
