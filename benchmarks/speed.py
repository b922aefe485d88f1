"""Times the default network's update, inference and ledger, each beside a baseline.

Results are checked before they are timed. Each figure is the median of five runs after a warm-up.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch

from fxbt.configs.settings import Settings
from fxbt.data.market import load_market
from fxbt.data.synthetic import synthetic_bars
from fxbt.export.runtimes import Q_TOLERANCE, make_runtime
from fxbt.kernels.actions import select_actions
from fxbt.kernels.device import Cpu, Device, pick_device
from fxbt.kernels.ledger import Ledger
from fxbt.model.bundle import Model
from fxbt.train.dataset import Dataset, split
from fxbt.train.graphs import Graphed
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


def time_updates(device: Device, settings: Settings, dataset: Dataset) -> Model:
    part = dataset.training
    learner = Learner(device, settings, part.bars, dataset.training_inputs(), part.volatility_ticks)
    report(f"update.{device.name}.eager", learner.update, 1, "updates", calls=100)
    if device.name == "cuda":
        report("update.cuda.graph", Graphed(learner.update), 1, "updates", calls=500)
    learner.mean_loss()  # raises if the updates went wrong
    weights = learner.target.frozen(dataset.input_mean, dataset.input_scale)
    return Model(settings, weights, dataset.seen)


def time_backtest(devices: list[Device], model: Model, dataset: Dataset) -> None:
    bars, features = dataset.training.bars, dataset.training.features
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
            return Ledger(device, model.settings).advance(bars, table).marks

        ledgers.add(walk().tobytes())
        assert len(ledgers) == 1
        report(f"ledger.{device.name}", walk, len(bars), "bars")


def main() -> None:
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
        market = load_market([path], layer, ["signal"])
    settings = market.info.settings(layer)
    dataset = split(market, settings)
    gpu = f", {torch.cuda.get_device_name()}" if device.name == "cuda" else ""
    print(f"torch {torch.__version__}, {Cpu().workers} CPU threads{gpu}")
    model = time_updates(device, settings, dataset)
    time_backtest([Cpu(), device] if gpu else [device], model, dataset)


if __name__ == "__main__":
    main()
