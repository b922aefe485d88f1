"""How an update's time grows with the bars that it samples from."""

from functools import partial

from benchmarks.speed import reference
from benchmarks.speed.timing import Bench, race, show
from benchmarks.turns import Work
from fxbt.train.cuda_graphs import GraphedUpdate
from fxbt.train.fused import FusedLearner
from fxbt.train.health import divergence_cause

SIZES = (10_000_000, 100_000)


def run(bench: Bench) -> None:
    if not bench.is_cuda:
        return
    count = 1000
    for batch in (256, 2048):
        values, entries = {"train.batch": batch, "train.precision": "bf16"}, dict[str, Work]()
        learners = [FusedLearner(bench.device, reference.dataset(values, bars)) for bars in SIZES]
        for bars, learner in zip(SIZES, learners, strict=True):
            entries[f"{bars:,} bars"] = partial(GraphedUpdate(learner.update), count)
        in_us = {name: time_s / count * 1e6 for name, time_s in race(entries, turns=3).items()}
        assert not any(
            divergence_cause([each.read_stats()], each.online.shape.atoms) for each in learners
        )
        show(f"An update by the size of the replay, bf16, batch {batch}", in_us, "us")
