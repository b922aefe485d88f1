"""Times a universe of futures: at its own size, at ten times, in a peer, and swept on a GPU."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd

import fxbt
from benchmarks.speed.commands import Command
from benchmarks.speed.timing import Bench, race, show
from benchmarks.turns import Work

ACCOUNT = {"account.currency": "USD", "account.cash": 5 * 10**7, "risk.portfolio_volatility": 0.1}


def backtest(panel: Path, rates: Path, folder: Path) -> Command:
    return Command(
        *("backtest", panel / "daily.parquet", "--universe", panel / "universe.csv"),
        *("--rates", rates, "--strategy=trend", "--strategy=carry", "--start=1996-01-01"),
        *(f"--set={key}={value}" for key, value in ACCOUNT.items()),
        *("--out", folder / "out"),
        cache=folder / "cache",
    )


def copied(panel: Path, times: int, folder: Path) -> Path:
    """Repeats each market under new names."""

    def repeated(table: pd.DataFrame) -> pd.DataFrame:
        names = table["symbol"].astype(str)
        return pd.concat(table.assign(symbol=names + f"_{copy}X") for copy in range(times))

    folder.mkdir()
    repeated(pd.read_parquet(panel / "daily.parquet")).to_parquet(
        folder / "daily.parquet", index=False
    )
    repeated(pd.read_csv(panel / "universe.csv")).to_csv(folder / "universe.csv", index=False)
    return folder


def time_sweep(panel: Path) -> None:
    """Sweeps an SMA rule over the whole universe, on the GPU and with fewer runs on the CPU."""
    sweep = partial(
        fxbt.sweep,
        panel / "daily.parquet",
        universe=panel / "universe.csv",
        rates=panel / "rates.parquet",
        strategy="sma",
        settings=ACCOUNT,
    )
    grids = {
        "cpu": {"fast": range(2, 7), "slow": range(110, 610, 5)},
        "cuda": {"fast": range(2, 102), "slow": range(110, 610, 5)},
    }
    tables, times_s = {}, {}
    for device, grid in grids.items():
        sweep(grid={"fast": [2], "slow": [110]}, device=device, end="1985-01-01")  # to compile
        started_s = time.perf_counter()
        tables[device] = sweep(grid=grid, device=device).results
        times_s[device] = time.perf_counter() - started_s
    assert tables["cuda"][: len(tables["cpu"])].equals(tables["cpu"])
    rows = len(pd.read_parquet(panel / "daily.parquet"))
    figures = {
        f"{len(tables[device]):,} runs on {device}, in {time_s:.1f} s": len(tables[device])
        * rows
        / time_s
        / 1e6
        for device, time_s in times_s.items()
    }
    show(f"A sweep of the universe's {rows:,} bars", figures, "M steps/s")


def run(bench: Bench) -> None:
    if not (panel := bench.futures):
        return
    if bench.is_cuda:
        return time_sweep(panel)
    with tempfile.TemporaryDirectory() as name:
        folder, rates = Path(name), panel / "rates.parquet"
        one = backtest(panel, rates, folder / "one")
        ten = backtest(copied(panel, 10, folder / "ten"), rates, folder / "ten")
        summary = one()
        count = len(summary["instruments"])
        assert len(ten()["instruments"]) == 10 * count
        entries: dict[str, Work] = {}
        if bench.pysystemtrade:
            command = [bench.pysystemtrade, Path(__file__).with_name("peer_universe.py"), panel]

            def peer() -> None:
                ran = subprocess.run(command, capture_output=True, text=True, check=True)
                sharpes.append(float(ran.stdout.split()[-1]))

            sharpes, entries["pysystemtrade"] = list[float](), peer
        entries |= {f"fxbt, {10 * count} markets": ten, f"fxbt, {count} markets": one}
        show("Trend and carry, from the cache, with the report", race(entries, turns=3), "s")
        print(f"  Peak memory: {one.peak_mb:,.0f} MB, and {ten.peak_mb:,.0f} MB at ten times")
        if bench.pysystemtrade:
            print(f"  Sharpe ratios: {summary['sharpe']:.2f}, and {sharpes[0]:.2f} in the peer")
