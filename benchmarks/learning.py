"""Scores training on markets whose best rule is known.

Each folder holds train.parquet, test.parquet, market.toml (a config) and best.json (the best
rule's `net_pnl` on test.parquet). The score is the agent's profit over the best rule's. Where that
rule stays flat, the profit itself is shown.
"""

import argparse
import json
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import fxbt

# Each is a change to the defaults: a preset, or settings.
RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "textbook": {"config": ["textbook"]},
    "experienced": {"train.targets": "experienced"},
    "3-steps": {"train.steps": 3},
    "no-sparsity": {"train.sparsity": 0},
    "no-huber": {"train.huber_weight": 0},
    "sharpe": {"train.sharpe_weight": 1},
    "idle": {"train.idle_weight": 0.01},
    "inventory": {"train.inventory_weight": 0.01},
    "cql": {"train.cql_weight": 1},
    "regime": {"train.regime_weight": 1},
    "spectral": {"train.spectral_limit": 1},
    "blocks": {"network.blocks": 2},
    "bf16": {"train.precision": "bf16"},
}


def trial(market: Path, recipe: str, seed: int, device: str, updates: int | None) -> str:
    best, settings = (
        json.loads((market / "best.json").read_text())["net_pnl"],
        dict(RECIPES[recipe]),
    )
    settings |= {"train.updates": updates} if updates else {}
    config = [market / "market.toml", *settings.pop("config", [])]
    with tempfile.TemporaryDirectory() as out:
        started_s = time.perf_counter()
        run = fxbt.train(
            market / "train.parquet",
            out=out,
            config=config,
            settings=settings,
            seed=seed,
            device=device,
        )
        took_s = time.perf_counter() - started_s
        # Either device gives the same ledger.
        earned = fxbt.backtest(market / "test.parquet", model=run, device="cpu").summary["net_pnl"]
    score, summary = f"score {earned / best:.3f}" if best else f"profit {earned:,.0f}", run.summary
    return (
        f"{market.name} {recipe} seed {seed} {summary['profile']}: {score}, kept {summary['kept']} "
        f"(update {summary['best']['update']} of {summary['updates']}, "
        f"t {summary['best']['t_statistic']:.1f}), trained in {took_s:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("markets", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=["default"])
    parser.add_argument("--updates", type=int, help="instead of the profile's")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for market in arguments.markets:
        for recipe in arguments.recipes:
            for seed in range(arguments.seeds):
                print(trial(market, recipe, seed, arguments.device, arguments.updates), flush=True)


if __name__ == "__main__":
    main()
