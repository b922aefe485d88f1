"""The other architectures, at their presets' sizes, in each runtime that covers them."""

import logging
import multiprocessing
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fxbt
from benchmarks.league.entries import network_arguments
from benchmarks.league.suited_markets import book_columns
from benchmarks.speed.timing import Bench, race
from fxbt.configs.architectures import ARCHITECTURES
from fxbt.core.arrays import Singles
from fxbt.data.features.cross_section import CrossSection, Peer
from fxbt.data.features.pipeline import feature_stream, input_columns
from fxbt.data.synthetic import synthetic_bars
from fxbt.export.onnx_file import load_onnx
from fxbt.export.runtimes import make_runtime
from fxbt.export.verify import Runtime, agreement
from fxbt.kernels.device import Cpu, pick_device

NAMES = [name for name, spec in ARCHITECTURES.items() if not spec.is_native]
MARKET = {"features.columns": ["signal"], "account.cash": 1e7, "account.max_position": 2}
TRAINING_BARS, BATCH_BARS, LONE_BARS = 100_000, 8192, 100


def market(count: int, seed: int) -> pd.DataFrame:
    bars = synthetic_bars(count, seed=seed, edge=0.1).to_pandas()
    return bars.assign(**book_columns(np.random.default_rng(seed), np.zeros(len(bars))))


def prepare(folder: Path, device: str, name: str) -> Singles:
    """Trains and exports one network, and returns its features on unseen bars."""
    logging.disable(logging.WARNING)
    given = network_arguments(name)
    given["settings"] |= MARKET | {"train.profile": "cpu"}
    past, later = market(TRAINING_BARS, 0), market(BATCH_BARS, 1)
    trained = fxbt.train(past, instrument="NQ", out=folder / name, device=device, **given)
    model, graph = load_onnx(fxbt.export(trained, out=folder / f"{name}.onnx").path)
    if device == "cuda":  # to leave its engine in the cache
        make_runtime("tensorrt", model, pick_device(device), graph)
    settings = model.settings
    columns = {"features.columns": input_columns(settings.features)}
    series = fxbt.load(later, instrument="NQ", settings=columns)._market.series
    (series,) = CrossSection([Peer(settings, [settings.features])]).advance([series])
    return feature_stream(settings.instrument, settings.features).advance(series)[0]


def bar_by_bar(runtime: Runtime, features: Singles) -> None:
    for bar in range(LONE_BARS):
        Cpu.to_host(runtime(features[bar : bar + 1]))


def measure(bench: Bench, path: Path, features: Singles) -> None:
    model, graph = load_onnx(path)
    runtimes = {
        name: make_runtime(name, model, bench.device, graph)
        for name in model.settings.architecture.runtimes
        if bench.is_cuda or name != "tensorrt"
    }
    checks = {
        name: agreement(model, features, Cpu.to_host(own.restarted()(features)), Cpu())
        for name, own in runtimes.items()
        if name == "tensorrt"
    }
    batch_s = race({name: partial(own, features) for name, own in runtimes.items()}, 3)
    lone_s = race({name: partial(bar_by_bar, own, features) for name, own in runtimes.items()}, 3)
    for name in runtimes:
        print(
            f"  {model.architecture:<10}{name:<9}{len(features) / batch_s[name] / 1000:8,.0f} "
            f"thousand bars/s, one bar {lone_s[name] / LONE_BARS * 1e6:5,.0f} us",
            checks.get(name, ""),
            flush=True,
        )


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with multiprocessing.get_context("spawn").Pool(min(len(NAMES), Cpu().workers)) as pool:
            features = pool.map(partial(prepare, Path(scratch), bench.device.name), NAMES, 1)
        print(f"The other architectures on {BATCH_BARS:,} bars")
        for name, own in zip(NAMES, features, strict=True):
            measure(bench, Path(scratch, f"{name}.onnx"), own)
