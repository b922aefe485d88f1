"""Scores default training on markets whose best rule is known.

Each folder holds train.parquet, test.parquet, market.toml (a config) and best.json (the best
rule's `net_pnl` on test.parquet). The score is the agent's profit over the best rule's.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import fxbt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("markets", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    for market in arguments.markets:
        best = json.loads((market / "best.json").read_text())["net_pnl"]
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as out:
                started_s = time.perf_counter()
                run = fxbt.train(
                    market / "train.parquet",
                    out=out,
                    config=market / "market.toml",
                    seed=seed,
                    device=arguments.device,
                )
                took_s = time.perf_counter() - started_s
                result = fxbt.backtest(market / "test.parquet", model=run, device=arguments.device)
            earned = result.summary["net_pnl"]
            score = f"score {earned / best:.3f}" if best else f"profit {earned:,.0f}"
            print(
                f"{market.name} seed {seed} {run.summary['device']}: {score}, "
                f"beats luck {run.summary['beats_luck']}, trained in {took_s:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
