"""A full update of the reference network, beside the same update in PyTorch."""

import itertools
from contextlib import ExitStack
from functools import partial

import torch

from benchmarks.speed import reference
from benchmarks.speed.compiled import CompiledLearner
from benchmarks.speed.timing import Bench, race, show
from benchmarks.turns import Work
from fxbt.train.autograd import AutogradLearner
from fxbt.train.cuda_graphs import GraphedUpdate
from fxbt.train.fused import FusedLearner
from fxbt.train.learner import Learner

GPU_CASES = [(precision, batch) for precision in ("bf16", "fp32") for batch in (256, 2048)]
TOLERANCES = {"fp32": 1e-3, "bf16": 0.02}


def state_of(learner: Learner, suffix: str) -> torch.Tensor:
    return torch.cat([v.flatten() for name, v in learner.state().items() if name.endswith(suffix)])


def checked(bench: Bench, precision: str, batch: int, *kinds: type[Learner]) -> list[Learner]:
    """Makes a learner of each kind, and checks that they agree after one update.

    Adam's average is then a tenth of the gradient, so comparing it compares the gradients.
    """
    dataset = reference.dataset({"train.batch": batch, "train.precision": precision})
    first, *others = learners = [kind(bench.device, dataset) for kind in kinds]
    for learner in learners:
        learner.update()
    for other, suffix in itertools.product(others, ("exp_avg", "weight", "priorities")):
        found, expected = (state_of(each, suffix).double() for each in (other, first))
        assert (found - expected).norm() < TOLERANCES[precision] * expected.norm(), suffix
    return learners


def time_gpu(bench: Bench, precision: str, batch: int) -> None:
    torch.compiler.reset()
    eager, compiled, fused = checked(
        bench, precision, batch, AutogradLearner, CompiledLearner, FusedLearner
    )
    count, eager_count = 500, 10
    times_s = race(
        {
            "eager PyTorch": partial(eager.update, eager_count),
            "as a CUDA graph": partial(GraphedUpdate(eager.update), count),
            "torch.compile and a graph": partial(GraphedUpdate(compiled.update), count),
            "fxbt": partial(GraphedUpdate(fused.update), count),
        },
        turns=3,
    )
    times_s["eager PyTorch"] *= count / eager_count
    in_us = {name: time_s / count * 1e6 for name, time_s in times_s.items()}
    show(f"An update, {precision}, batch {batch}", in_us, "us")


def time_cpu(bench: Bench) -> None:
    eager, fused = checked(bench, "fp32", 256, AutogradLearner, FusedLearner)
    count, entries = 10, dict[str, Work]()
    with ExitStack() as stack:
        if bench.peers:
            entries["tianshou Rainbow"] = stack.enter_context(bench.peer("rainbow", count))
        entries["eager PyTorch"] = partial(eager.update, count)
        entries["fxbt"] = partial(fused.update, count)
        times_s = race(entries, turns=31)
    in_ms = {name: time_s / count * 1e3 for name, time_s in times_s.items()}
    show("An update, fp32, batch 256", in_ms, "ms")


def run(bench: Bench) -> None:
    if not bench.is_cuda:
        return time_cpu(bench)
    for precision, batch in GPU_CASES:
        time_gpu(bench, precision, batch)
