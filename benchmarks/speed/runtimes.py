"""Each runtime on a year of NQ: its speed, and how far its decisions are from `native`'s."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import fxbt
from benchmarks.speed.timing import Bench, race
from fxbt.core.arrays import Singles
from fxbt.data.features.pipeline import feature_stream
from fxbt.data.market import CHUNK_BARS
from fxbt.export.onnx_file import load_onnx
from fxbt.export.runtimes import make_runtime
from fxbt.export.verify import agreement
from fxbt.kernels.device import Cpu
from fxbt.model.artifact import load_run
from fxbt.strategies.agent import Agent

LONE_BARS = 2000
ENTRIES = [(name, "fp32") for name in ("native", "fast", "onnx", "tensorrt")]
ENTRIES += [("tensorrt", precision) for precision in ("fp16", "bf16", "int8")] + [("onnx", "int8")]


def tables(agent: Agent, chunks: list[Singles]) -> None:
    for chunk in chunks:
        agent.table(chunk, 0)


def one_bar_us(agent: Agent, features: Singles) -> float:
    """Times one bar as paper trading runs it: from features on the host to a decision there."""
    row, times_s = features[:1].copy(), []
    repeatable = agent.repeatable(row)
    calls = repeatable[0] if repeatable else [lambda: Cpu.to_host(agent.table(row, 0).actions)]
    for row[0] in features[-LONE_BARS:]:
        started_s = time.perf_counter()
        for call in calls:
            call()
        times_s.append(time.perf_counter() - started_s)
    return statistics.median(times_s) * 1e6


def run(bench: Bench) -> None:
    if not (bench.is_cuda and bench.year):
        return print("runtimes: skipped; it needs a GPU and --year")
    device, bars = bench.device, fxbt.load(bench.year, instrument="NQ")
    settings = {"train.require": "nothing", "account.max_position": 2}
    with tempfile.TemporaryDirectory() as name:
        middle = str(bars.bars.index[len(bars.bars) // 2].date())
        trained = fxbt.train(
            bars, out=Path(name, "run"), config="single", settings=settings, end=middle
        )
        exact, agents, found = load_run(trained.path), {}, {}
        for runtime, precision in ENTRIES:
            path = fxbt.export(trained, out=Path(name, f"{precision}.onnx"), precision=precision)
            model, graph = load_onnx(path.path)
            stream = feature_stream(model.settings.instrument, model.settings.features)
            features = stream.advance(bars._market.series)[0]
            chunks = np.split(features, range(CHUNK_BARS, len(features), CHUNK_BARS))
            started_s = time.perf_counter()
            network = make_runtime(runtime, model, device, graph)
            ready_s = time.perf_counter() - started_s
            q = np.concatenate([device.download(network(chunk)) for chunk in chunks])
            check = agreement(exact, features, q, device)
            started_s = time.perf_counter()
            summary = fxbt.backtest(bars, model=path, runtime=runtime).summary
            label = f"{runtime} {precision}" if runtime in ("onnx", "tensorrt") else runtime
            agents[label] = Agent(model, network, device, 0.0)
            found[label] = (
                f"Q within {check.max_q_error:.1e}, {check.decisions_differing:.4%} differ, "
                f"ready in {ready_s:.1f} s, backtest {time.perf_counter() - started_s:.2f} s: "
                f"{summary['fills']:,} fills, {summary['net_pnl']:,.0f}, "
                f"{summary['ledger_sha256'][:8]}"
            )
    times_s = race({label: partial(tables, agent, chunks) for label, agent in agents.items()})
    print(f"Runtimes on {len(features):,} bars")
    for label, agent in agents.items():
        speed = f"{len(features) / times_s[label] / 1e6:7.2f}M bars/s"
        print(
            f"  {label:<14}{speed}, one bar {one_bar_us(agent, features):4.0f} us, {found[label]}"
        )
