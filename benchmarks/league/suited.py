"""Trains a preset, with its own defaults and the gate on, on the market that suits it."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fxbt
from benchmarks.edges.markets import CONTRACTS, MULTIPLIER, TICK_SIZE, best_positions, earned
from benchmarks.league.suited_markets import MARKETS, SLIPPAGE_TICKS
from fxbt.configs.architectures import ARCHITECTURES

TRAINING_SHARE = 0.8
COST = SLIPPAGE_TICKS * TICK_SIZE * MULTIPLIER
SETTINGS = {
    "instrument.tick_size": TICK_SIZE,
    "instrument.multiplier": MULTIPLIER,
    "account.cash": 10_000_000,
    "account.max_position": CONTRACTS,
    "costs.slippage_ticks": SLIPPAGE_TICKS,
    "actions.orders": ["market"],
}


def trial(folder: Path, seed: int, suits: str, name: str, device: str) -> None:
    """Writes how `name` does on the market of `suits`, unless that is there already."""
    if (result := folder / f"{suits}-{name}-{seed}.json").exists():
        return
    legs, settings = MARKETS[suits](np.random.default_rng([seed, 24]))
    # The baseline sees the same bar, except that it is to show what one instrument cannot see.
    if name != suits and len(legs) == 1:
        settings |= dict(ARCHITECTURES[suits].requires)
    times = next(iter(legs.values())).open_times
    cut = times[int(TRAINING_SHARE * len(times))]
    rows = pd.concat(leg.rows.assign(symbol=symbol) for symbol, leg in legs.items())
    given: dict[str, Any] = {"instrument": "all", "device": device}
    rows["timestamp"], is_early = rows["timestamp"].dt.tz_localize("UTC"), rows["timestamp"] < cut
    with tempfile.TemporaryDirectory() as out:
        started_s = time.process_time()
        run = fxbt.train(
            rows[is_early], out=out, config=name, settings=SETTINGS | settings, seed=seed, **given
        )
        training_s = time.process_time() - started_s
        equity = fxbt.backtest(rows[~is_early], model=run, **given).equity
    due = best = 0.0
    for symbol, leg in legs.items():
        first = int(leg.open_times.searchsorted(cut))
        expected = leg.expected[first:]
        held = equity["position" if len(legs) == 1 else f"position_{symbol}"].to_numpy()
        due += earned(held[: len(expected)], expected, COST)
        best += earned(best_positions(leg.signal, leg.expected, COST, first), expected, COST)
    folder.mkdir(parents=True, exist_ok=True)
    result.write_text(json.dumps({"score": due / best, "training_s": training_s}))
