"""SMA sweeps over a million bars, beside a bare loop and vectorbt."""

import ctypes
import itertools
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch

import fxbt
from benchmarks.speed.commands import Command
from benchmarks.speed.rules import BARS, COST_TICKS, SETTINGS, write_bars
from benchmarks.speed.timing import Bench, race, show
from benchmarks.turns import Work
from fxbt.data.synthetic import TICK_SIZE
from fxbt.kernels import nvrtc
from fxbt.kernels.records import Records

BARE = Path(__file__).with_name("bare_sweep.c")
PEER_RUNS, PEER_BARS = 100, 100_000  # vectorbt holds over 100 bytes for each step


def bare_arguments(bars: Records, grid: dict[str, range]) -> list[Records | int]:
    """Returns the arguments of bare_sweep.c's function. The last one receives its results."""
    windows = np.array(list(itertools.product(*grid.values())))
    sums, results = np.r_[0, bars["close_ticks"].cumsum()], np.zeros_like(windows)
    return [bars["open_ticks"].copy(), sums, len(bars), windows, len(windows), COST_TICKS, results]


def time_gpu(path: Path) -> None:
    from cuda.bindings import driver

    data, grid = fxbt.load(path), {"fast": range(2, 322), "slow": range(400, 720)}
    arguments = [
        torch.tensor(each).cuda() if isinstance(each, np.ndarray) else each
        for each in bare_arguments(data._market.series.bars, grid)
    ]
    runs, target = len(arguments[-1]), "sm_{}{}".format(*torch.cuda.get_device_capability())
    code = nvrtc.compile_source("bare.cu", {"bare.cu": BARE.read_bytes()}, target)
    kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(code)[1], b"bare_sweep")[1]
    values = tuple(each if isinstance(each, int) else each.data_ptr() for each in arguments)
    packed = values, (ctypes.c_int64,) * len(values)
    bare = partial(driver.cuLaunchKernel, kernel, runs // 64, 1, 1, 64, 1, 1, 0, 0, packed, 0)
    sweep = partial(fxbt.sweep, data, strategy="sma", grid=grid, device="cuda")
    bare()
    profits = arguments[-1][:, 0].cpu().numpy() * TICK_SIZE
    assert sweep(settings=SETTINGS).results["net_pnl"].tolist() == profits.tolist()
    entries = {
        "a bare kernel": bare,
        "fxbt.sweep with a stop": partial(sweep, settings=SETTINGS | {"risk.stop_ticks": 200}),
        "fxbt.sweep": partial(sweep, settings=SETTINGS),
    }
    figures = {name: runs * BARS / s / 1e9 for name, s in race(entries, turns=1).items()}
    show(f"A sweep of {runs:,} runs on loaded bars", figures, "G steps/s")


def time_cpu(bench: Bench, path: Path) -> None:
    library, out = path.with_name("bare.so"), path.with_name("sweep")
    subprocess.run(
        ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-o", library, BARE], check=True
    )
    grid = {"fast": range(2, 42), "slow": range(50, 550, 10)}
    arguments = bare_arguments(fxbt.load(path)._market.series.bars, grid)
    values = [ctypes.c_int64(a if isinstance(a, int) else a.ctypes.data) for a in arguments]
    command = Command(
        "sweep",
        path,
        "--strategy",
        "sma",
        "--device",
        "cpu",
        "--out",
        out,
        *(f"--grid={key}={v.start}:{v[-1]}:{v.step}" for key, v in grid.items()),
        *(f"--set={key}={value}" for key, value in SETTINGS.items()),
    )
    entries, steps = dict[str, Work](), {"vectorbt": PEER_RUNS * PEER_BARS}
    with ExitStack() as stack:
        if bench.peers:
            peer = stack.enter_context(bench.peer("vectorbt_sweep", path, PEER_RUNS, PEER_BARS))
            head = fxbt.load(pyarrow.parquet.read_table(path)[:PEER_BARS])
            own = fxbt.backtest(
                head, strategy="sma:fast=2,slow=50", settings=SETTINGS, device="cpu"
            )
            assert abs(peer() - own.summary["net_pnl"]) <= 1
            entries["vectorbt"] = peer
        entries["a bare C loop on one core"] = partial(ctypes.CDLL(library).bare_sweep, *values)
        entries["the whole fxbt sweep command"] = command
        times_s = race(entries, turns=3)
    profits = pyarrow.parquet.read_table(out / "results.parquet")["net_pnl"].to_pylist()
    assert profits == (np.asarray(arguments[-1])[:, 0] * TICK_SIZE).tolist()
    figures = {name: steps.get(name, len(profits) * BARS) / s / 1e6 for name, s in times_s.items()}
    show(f"A sweep of {len(profits):,} runs, in {command.peak_mb:.0f} MB", figures, "M steps/s")


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = write_bars(Path(folder), BARS)
        time_gpu(path) if bench.is_cuda else time_cpu(bench, path)
