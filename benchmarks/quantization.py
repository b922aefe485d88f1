"""Measures int8 beside fp32: a file's size, its speed, its decisions and its profit.

Each model is trained here, and tested on later bars. Run it with
`python -m benchmarks.quantization --nq EARLIER LATER`.
"""

import argparse
import logging
import os
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fxbt
from benchmarks.edges.markets import Planted, write_market
from benchmarks.turns import Work, times_in_turns
from fxbt.core.arrays import Singles
from fxbt.data.features.pipeline import feature_stream
from fxbt.export.runtimes import make_runtime
from fxbt.export.verify import Runtime, agreement
from fxbt.kernels.device import Cpu
from fxbt.model.artifact import MODEL_FILE, load_run
from fxbt.strategies.model_spec import ModelFile

ENTRIES = [("native", "fp32"), ("onnx", "fp32"), ("onnx", "int8")]
BATCH_BARS, LONE_BARS, TURNS = 32_768, 500, 9
PLANTED, PLANTED_START = Planted("signal", 0.08, 3), "2021-07-01"
# With no edge in these bars, the model would otherwise stay flat.
NQ_SETTINGS = {"train.require": "nothing", "account.max_position": 2, "account.cash": 10_000_000}


def least_cpu_s(entries: Mapping[str, Work]) -> dict[str, float]:
    """Each entry keeps its best turn, so that a busy machine matters little."""
    times_s = times_in_turns(entries, TURNS, time.process_time)
    return {name: min(own) for name, own in times_s.items()}


def in_calls(runtime: Runtime, features: Singles, call_bars: int) -> list[Singles]:
    firsts = range(0, len(features), call_bars)
    return [runtime(features[first : first + call_bars]) for first in firsts]


def measure(folder: Path, earlier: Path, later: Path, **training: Any) -> None:
    run = folder / "run"
    if not (run / MODEL_FILE).exists():
        fxbt.train(earlier, out=run, device="cpu", **training)
    model, cpu = load_run(run), Cpu()
    settings = model.settings
    bars = fxbt.load(later, instrument=training.get("instrument"), config=training.get("config"))
    stream = feature_stream(settings.instrument, settings.features, settings.costs)
    features = stream.advance(bars._market.series)[0][stream.warm_up_bars :]
    print(f"{folder.name}: {len(bars.bars):,} unseen bars")
    runtimes, found, exact = {}, {}, None
    for name, precision in ENTRIES:
        label = f"{name} {precision}"
        export = fxbt.export(run, out=folder / f"{precision}.onnx", precision=precision)
        file = ModelFile(export.path)
        runtimes[label] = make_runtime(name, file.model, cpu, file.graph)
        q = np.concatenate(in_calls(runtimes[label], features, BATCH_BARS))
        check = agreement(model, features, q, cpu)
        result = fxbt.backtest(bars, model=export, runtime=name, device="cpu")
        exact = exact or result
        moved = (result.equity["position"] != exact.equity["position"]).mean()
        # Days are taken as independent, for the standard error of the change in profit.
        ahead = result.equity["equity"] - exact.equity["equity"]
        daily = np.diff(ahead.groupby(result.equity["timestamp"].dt.floor("D")).last(), prepend=0)
        found[label] = (
            f"{export.summary['bytes'] / 1000:.0f} kB, Q within {check.max_q_error:.1e}, "
            f"{check.decisions_differing:.3%} of decisions and {moved:.3%} of positions differ, "
            f"{result.summary['fills']:,} fills, profit {result.summary['net_pnl']:,.0f} "
            f"({daily.sum():+,.0f}, standard error {daily.std() * len(daily) ** 0.5:,.0f})"
        )
    batch_s, lone_s = (
        least_cpu_s({label: partial(in_calls, own, *work) for label, own in runtimes.items()})
        for work in ((features[:BATCH_BARS], BATCH_BARS), (features[:LONE_BARS], 1))
    )
    for label in runtimes:
        print(
            f"  {label:<12}{BATCH_BARS / batch_s[label] / 1000:6,.0f} thousand bars/s, "
            f"one bar {lone_s[label] / LONE_BARS * 1e6:3.0f} us, {found[label]}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nq", nargs=2, type=Path, help="NQ's bars of 2023, and of a later year.")
    parser.add_argument("--keep", type=Path, help="Keep the models here, and use them again.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    # With more cores, the CPU time would count ONNX Runtime's threads as they spin.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        planted = root / "planted"
        if not (planted / "market.toml").exists():
            write_market(PLANTED, 0, planted)
        files = planted / "train.parquet", planted / "test.parquet"
        measure(planted, *files, config=planted / "market.toml", start=PLANTED_START)
        if arguments.nq:
            given = {"instrument": "NQ", "settings": NQ_SETTINGS}
            measure(root / "nq", *arguments.nq, **given)
            # That model hardly trades. A single agent that saw only half of 2023 trades often.
            measure(root / "nq-single", *arguments.nq, config="single", end="2023-07-01", **given)


if __name__ == "__main__":
    main()
