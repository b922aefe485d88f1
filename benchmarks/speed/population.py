"""An update of 64 default agents at once, beside the same population in PyTorch."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

import fxbt
from benchmarks.speed.timing import Bench, race, rates, show
from benchmarks.speed.updates import TOLERANCES
from fxbt.data.synthetic import synthetic_bars
from fxbt.engine.account import InstrumentContext
from fxbt.kernels.device import Device
from fxbt.train.cuda_graphs import GraphedUpdate
from fxbt.train.dataset import Dataset, split
from fxbt.train.fused import FusedLearner
from fxbt.train.population import Population

MEMBERS, BATCH, BARS = 64, 256, 200_000


def datasets(precision: str) -> list[Dataset]:
    """Each member's own bars, seed and learning rate, for the default network with five levels."""
    market = fxbt.load(synthetic_bars(2 * BARS, seed=0, edge=0.1), instrument="NQ")._market
    layer = {"features.set": "builtin/2", "features.columns": ("signal",), "train.members": 1}
    layer |= {"account.max_position": 2.0, "train.batch": BATCH, "train.updates": 100_000}
    layer |= {"train.precision": precision}
    whole = split([InstrumentContext(market.info, market.info.settings(layer))], [market.series])
    (part,), found = whole.training, []
    for seed, rate in enumerate(np.geomspace(1e-3, 8e-3, MEMBERS).tolist()):
        context = part.context.with_settings({"train.seed": seed, "train.learning_rate": rate})
        own = slice(1000 * seed, 1000 * seed + BARS)
        cut = type(part)(context, part.series[own], part.features[own], part.volatility_ticks[own])
        found.append(replace(whole, contexts=[context], training=[cut]))
    return found


def members_of(device: Device, each: list[Dataset]) -> list[FusedLearner]:
    return [FusedLearner(device, dataset) for dataset in each]


def time_gpu(bench: Bench, precision: str) -> None:
    from benchmarks.speed.batched import BatchedPopulation

    torch.compiler.reset()
    each = datasets(precision)
    fused = Population(bench.device, members_of(bench.device, each))
    batched = BatchedPopulation(bench.device, members_of(bench.device, each))
    fused.update()
    batched.update()
    # Adam's average is then a tenth of the gradient.
    expected = torch.cat([average.flatten(1) for average in batched.averages], 1)
    found = torch.stack([own._flat[2][: expected.shape[1]] for own in fused.members])
    error = float((found - expected).norm() / expected.norm())
    assert error < 2 * TOLERANCES[precision], error
    count = 500
    entries = {
        "PyTorch, batched, compiled and graphed": partial(GraphedUpdate(batched.update), count),
        "fxbt": partial(GraphedUpdate(fused.update), count),
    }
    title = f"{MEMBERS} agents at batch {BATCH}, {precision}; gradients differ by {error:.1g}"
    show(title, rates(race(entries, turns=3), count * MEMBERS * BATCH), "M samples/s")


def run(bench: Bench) -> None:
    for precision in ("bf16", "fp32") if bench.is_cuda else ():
        time_gpu(bench, precision)
