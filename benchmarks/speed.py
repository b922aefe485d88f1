"""Times the default network's update and inference, the ledger and sweeps, each beside a baseline.

Results are checked before they are timed. Each figure is the median of five runs after a warm-up.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch

import fxbt
from fxbt.data.loading import load_market
from fxbt.data.sources import find_sources
from fxbt.data.synthetic import synthetic_bars
from fxbt.engine.account import Holding, account_records
from fxbt.engine.schedule import batch_of
from fxbt.export.runtimes import Q_TOLERANCE, make_runtime
from fxbt.kernels.actions import select_actions
from fxbt.kernels.device import Cpu, Device, pick_device
from fxbt.kernels.scan import Backtester
from fxbt.model.bundle import Model
from fxbt.train.dataset import Dataset, split
from fxbt.train.graphs import Graphed
from fxbt.train.health import failure
from fxbt.train.learner import Learner

BARS = 500_000


def report(name: str, work: Callable[[], object], items: int, unit: str, calls: int = 1) -> None:
    times_s = []
    for _ in range(6):
        started_s = time.perf_counter()
        for _ in range(calls):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times_s.append(time.perf_counter() - started_s)
    print(
        f"{name:<28}{items * calls / statistics.median(times_s[1:]):>14,.0f} {unit}/s", flush=True
    )


def time_updates(device: Device, dataset: Dataset) -> Model:
    learner = Learner(device, dataset)
    report(f"update.{device.name}.eager", learner.update, 1, "updates", calls=100)
    if device.name == "cuda":
        report("update.cuda.graph", Graphed(learner.update), 1, "updates", calls=500)
    assert not failure([learner.reading()], dataset.settings.network.atoms)
    weights = learner.target.frozen(dataset.input_mean, dataset.input_scale)
    return Model(dataset.settings, weights, dataset.seen)


def time_backtest(devices: list[Device], holding: Holding, model: Model, dataset: Dataset) -> None:
    bars, features = dataset.training[0].series, dataset.training[0].features
    batch = batch_of([holding], [bars])
    onnx = make_runtime("onnx", model, Cpu())
    q_onnx, ledgers = onnx(features), set()
    report("forward.cpu.onnxruntime", lambda: onnx(features), len(bars), "bars")
    for device in devices:
        native = make_runtime("native", model, device)
        q = native(features)
        assert np.abs(device.download(q) - q_onnx).max() < Q_TOLERANCE
        report(f"forward.{device.name}.native", lambda run=native: run(features), len(bars), "bars")

        table = select_actions(device, model.space, q)

        def walk(device: Device = device, table: object = table) -> np.ndarray:
            return Backtester(device, *account_records([holding])).advance(batch, [table]).marks

        ledgers.add(walk().tobytes())
        assert len(ledgers) == 1
        report(f"ledger.{device.name}", walk, len(bars), "bars")


def time_sweeps(devices: list[Device]) -> None:
    """The whole of `fxbt.sweep` on loaded bars, beside one `fxbt.backtest` for each run."""
    data = fxbt.load(synthetic_bars(BARS, seed=0, edge=0), instrument="NQ")
    single = partial(fxbt.backtest, data, strategy="sma:fast=2,slow=100", device="cpu")
    expected = single().summary["net_pnl"]
    report("sweep.cpu.one_by_one", single, BARS, "steps")
    for device in devices:
        side = 320 if device.name == "cuda" else 20
        grid = {"fast": range(2, 2 + side), "slow": range(100, 100 + side)}
        sweep = partial(fxbt.sweep, data, strategy="sma", grid=grid, device=device.name)
        assert sweep().results["net_pnl"][0] == expected
        report(f"sweep.{device.name}.{side * side}_runs", sweep, BARS * side * side, "steps")


def main() -> None:
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = pick_device(parser.parse_args().device)
    layer = {
        "instrument.symbol": "NQ",
        "account.max_position": 2.0,
        "features.columns": ("signal",),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bars.parquet")
        pyarrow.parquet.write_table(synthetic_bars(BARS, seed=0, edge=0.1), path)
        market = load_market(find_sources([path]), layer, ["signal"])
    holding = Holding(market.info, market.info.settings(layer))
    dataset = split([holding], [market.series])
    gpu = f", {torch.cuda.get_device_name()}" if device.name == "cuda" else ""
    print(f"torch {torch.__version__}, {Cpu().workers} CPU threads{gpu}")
    model = time_updates(device, dataset)
    devices = [Cpu(), device] if gpu else [device]
    time_backtest(devices, holding, model, dataset)
    time_sweeps(devices)


if __name__ == "__main__":
    main()
