"""One SMA backtest of a million bars in memory on the CPU, beside other backtesters."""

import hashlib
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pyarrow.parquet

import fxbt
from benchmarks.speed.timing import Bench, race, show
from benchmarks.turns import Work
from fxbt.configs.layers import checked
from fxbt.data.market import CHUNK_BARS, Market
from fxbt.data.synthetic import TICK_SIZE, synthetic_bars
from fxbt.engine.account import InstrumentContext, account_records
from fxbt.engine.alignment import batch_of
from fxbt.kernels.device import Cpu
from fxbt.kernels.sim.backtest import Backtester
from fxbt.strategies.assignment import parse_strategy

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


def simulate(market: Market) -> float:
    """Turns bars into fills and equity, with no feed, baseline or summary."""
    contexts = [InstrumentContext(market.info, market.info.settings(checked(SETTINGS)))]
    strategy = parse_strategy(STRATEGY).build(contexts[0], Cpu(), None, {})
    account = Backtester(Cpu(), *account_records(contexts))
    steps = [
        account.advance(batch_of(contexts, [chunk], by_session=False), [strategy.decide(chunk)])
        for chunk in market.series.split(CHUNK_BARS)
    ]
    return steps[-1].marks["equity"][-1]


def run(bench: Bench) -> None:
    if bench.is_cuda:
        return
    entries, bars = dict[str, Work](), {name: count for name, (_, count) in PEERS.items()}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for name, (job, count) in PEERS.items() if bench.peers else ():
            path = write_bars(Path(folder), count)
            peer, own = stack.enter_context(bench.peer(job, path)), backtest(path)
            assert abs(peer() - own["net_pnl"]) <= 1
            entries[name] = peer
        data = fxbt.load(write_bars(Path(folder), BARS))
        alone, summary = partial(simulate, data._market), backtest(data)
        assert alone() == summary["final_equity"]
        entries["our fills and equity alone"] = alone
        entries["fxbt.backtest, with its summary and hash"] = partial(backtest, data)
        hashed = bytes(24 * BARS)
        entries = {
            "SHA-256 of as many bytes as the ledger's": partial(hashlib.sha256, hashed)
        } | entries
        times_s = race(entries)
    figures = {name: bars.get(name, BARS) / time_s / 1e6 for name, time_s in times_s.items()}
    show("A rule backtest", figures, "M bars/s")
