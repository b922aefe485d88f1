"""Times the reference network as it trades: the runtimes, and an agent's path to the ledger."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from benchmarks.speed import reference
from benchmarks.speed.timing import Bench, race, rates, show
from fxbt.core.arrays import Buffer
from fxbt.engine.account import account_records
from fxbt.engine.alignment import batch_of
from fxbt.export.onnx_file import to_onnx
from fxbt.export.runtimes import make_runtime
from fxbt.export.verify import Q_TOLERANCE
from fxbt.kernels.device import Cpu
from fxbt.kernels.nn.fast import FastForward
from fxbt.kernels.nn.forward import INPUT_LIMIT, Forward
from fxbt.kernels.records import ACTION
from fxbt.kernels.sim.actions import ActionTable, select_actions
from fxbt.kernels.sim.backtest import Backtester, BatchResult
from fxbt.model.artifact import Model
from fxbt.model.network import Network
from fxbt.train.dataset import Dataset
from fxbt.train.fused import FusedLearner

GPU_BARS, CPU_BARS = 1_000_000, 20_000
TORCH_SLAB_BARS = 62_500


def trained(bench: Bench, dataset: Dataset, updates: int) -> tuple[Network, Model]:
    learner = FusedLearner(bench.device, dataset)
    learner.update(updates)
    weights = learner.target.frozen(dataset.input_mean, dataset.input_scale)
    return learner.target, Model(dataset.settings, weights, dataset.provenance)


def compiled_forward(
    network: Network, dataset: Dataset, precision: torch.dtype
) -> Callable[[Tensor], list[Tensor]]:
    """Returns the baseline on a GPU: the same forward pass under torch.compile."""
    mean, scale = (torch.tensor(v).cuda() for v in (dataset.input_mean, dataset.input_scale))
    head = network.sampled(mean.new_zeros(network.noise_size))
    weight = head.output_weight.flatten(0, 1).to(precision)
    # cuBLAS is far slower on rows that are not a multiple of 8 long.
    weight, bias = torch.nn.functional.pad(weight, (0, 0, 0, -len(weight) % 8)), head.output_bias

    @torch.compile(fullgraph=True, dynamic=False)
    def slab(features: Tensor) -> Tensor:
        units = ((features - mean) * scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        for layer in network.layers:
            units = layer(units, precision)
        shared = units.to(precision) @ head.weight.to(precision).T
        products = (shared.unsqueeze(1) + head.bias).relu().to(precision) @ weight.T
        logits = products[..., : bias.numel()].unflatten(-1, bias.shape) + bias
        return (logits.softmax(-1) * network.support).sum(-1)

    return lambda features: [slab(part) for part in features.split(TORCH_SLAB_BARS)]


def time_gpu(bench: Bench) -> None:
    device, dataset = bench.device, reference.dataset({}, GPU_BARS)
    (part,), (network, model) = dataset.training, trained(bench, dataset, 300)
    features, batch = device.upload(part.features), batch_of([part.context], [part.series])
    market, account = batch.uploaded(device), account_records([part.context])
    native, fast = (kind(device, model.shape, model.weights) for kind in (Forward, FastForward))

    def table(forward: Callable[[Buffer], Buffer]) -> ActionTable:
        return select_actions(device, model.space, forward(features))

    def backtest() -> BatchResult:
        return Backtester(device, *account).advance(batch, [table(native)], market)

    q = Forward(Cpu(), model.shape, model.weights)(part.features)
    assert device.download(native(features)).tobytes() == q.tobytes()
    exact = select_actions(Cpu(), model.space, q)
    expected, found = Backtester(Cpu(), *account).advance(batch, [exact]), backtest()
    assert found.fills.tobytes() == expected.fills.tobytes()
    assert all(np.array_equal(found.marks[name], own) for name, own in expected.marks.items())

    single, half = (compiled_forward(network, dataset, p) for p in (torch.float32, torch.bfloat16))
    assert np.abs(device.download(torch.cat(single(features))) - q).max() < Q_TOLERANCE
    entries = {
        "torch.compile in fp32, the forward alone": partial(single, features),
        "native, the forward alone": partial(native, features),
        "native, to the ledger on the host": backtest,
    }
    show(f"An agent's path, {len(found.fills):,} fills", rates(race(entries), GPU_BARS), "M bars/s")

    errors = [
        np.abs(device.download(v) - q).max() for v in (torch.cat(half(features)), fast(features))
    ]
    assert errors[1] < 2 * errors[0] < 1
    differing = device.download(table(fast).actions, ACTION) != exact.actions.view(ACTION)[:, 0]
    entries = {
        "torch.compile in bf16, the forward alone": partial(half, features),
        "fast": partial(table, fast),
    }
    title = f"An action table: Q is within {errors[1]:.3f}, and {differing.mean():.2%} differ"
    show(title, rates(race(entries), GPU_BARS), "M bars/s")


def time_cpu(bench: Bench) -> None:
    dataset = reference.dataset({}, CPU_BARS)
    features, (_, model) = dataset.training[0].features, trained(bench, dataset, 20)
    native, onnx = (make_runtime(name, model, bench.device) for name in ("native", "onnx"))
    assert np.abs(native(features) - onnx(features)).max() < Q_TOLERANCE

    def session(threads: int) -> Callable[[Buffer], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # A thread that spins on after its turn would take a core from the next entry.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        run = onnxruntime.InferenceSession(to_onnx(model), options).run
        return lambda rows: run(["q"], {"features": rows})

    def in_calls(
        runtime: Callable[[Buffer], object], bars: int, total: int
    ) -> Callable[[], object]:
        calls = [features[first : first + bars] for first in range(0, total, bars)]
        return lambda: list(map(runtime, calls))

    workers = bench.device.workers
    entries = {
        f"ONNX Runtime, {bars} bars a call": in_calls(session(workers), bars, CPU_BARS)
        for bars in (64, 256, 4096)
    } | {"native": partial(native, features)}
    show(
        "A batch",
        {name: rate * 1e3 for name, rate in rates(race(entries), CPU_BARS).items()},
        "k bars/s",
    )
    calls = 2000
    entries = {
        f"ONNX Runtime, {threads} threads": in_calls(session(threads), 1, calls)
        for threads in sorted({1, workers})
    } | {"native": in_calls(native, 1, calls)}
    show("One bar", {name: s / calls * 1e6 for name, s in race(entries).items()}, "us")


def run(bench: Bench) -> None:
    (time_gpu if bench.is_cuda else time_cpu)(bench)
