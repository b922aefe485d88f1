"""One SMA backtest of a million bars in memory on the CPU, beside other backtesters."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pyarrow.parquet

import fxbt
from benchmarks.speed.timing import Bench, Work, race, show
from fxbt.data.synthetic import TICK_SIZE, synthetic_bars

BARS, COST_TICKS = 1_000_000, 1
SETTINGS = {"costs.fee_per_unit": COST_TICKS * TICK_SIZE, "account.cash": 10**6}
STRATEGY = "sma:fast=10,slow=30"
PEERS = {
    "backtesting.py, with its statistics": ("backtesting", 100_000),
    "vectorbt, with its statistics": ("vectorbt_statistics", BARS),
    "vectorbt, the profit alone": ("vectorbt", BARS),
}


def write_bars(folder: Path, count: int) -> Path:
    path = folder / f"{count}.parquet"
    table = synthetic_bars(count, seed=0, edge=0).drop_columns(["signal", "decoy"])
    pyarrow.parquet.write_table(table, path)
    return path


def backtest(data: object) -> dict[str, float]:
    return fxbt.backtest(data, strategy=STRATEGY, settings=SETTINGS, device="cpu").summary


def run(bench: Bench) -> None:
    if bench.is_cuda:
        return
    entries, bars = dict[str, Work](), {name: count for name, (_, count) in PEERS.items()}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for name, (job, count) in PEERS.items() if bench.peers else ():
            path = write_bars(Path(folder), count)
            peer, own = stack.enter_context(bench.peer(job, path)), backtest(path)
            print(name, peer(), own["net_pnl"], own["fees"])
            entries[name] = peer
        data = fxbt.load(write_bars(Path(folder), BARS))
        entries["fxbt.backtest, with its summary and hash"] = partial(backtest, data)
        times_s = race(entries)
    figures = {name: bars.get(name, BARS) / time_s / 1e6 for name, time_s in times_s.items()}
    show("A rule backtest", figures, "M bars/s")
