"""Times the entries of a benchmark against each other, and prints the results."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.turns import Work, times_in_turns
from fxbt.kernels.device import Device


@dataclass(frozen=True)
class Bench:
    """The options of a benchmark run: the device, the peers' Pythons and real data."""

    device: Device
    peers: str | None
    year: Path | None
    years: list[Path]
    long_bars: int
    futures: Path | None
    pysystemtrade: str | None

    @property
    def is_cuda(self) -> bool:
        return self.device.name == "cuda"

    @contextmanager
    def peer(self, job: str, *arguments: object) -> Iterator[Callable[[], float]]:
        """Warms up a job of peers.py in its own process, and yields a call that runs it again."""
        command = [self.peers, Path(__file__).with_name("peers.py"), job, *arguments]
        with subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:

            def once() -> float:
                assert process.stdin and process.stdout
                print(file=process.stdin, flush=True)
                return float(process.stdout.readline())

            once()
            yield once


def synchronized_clock_s() -> float:
    """Reads the clock once the GPU, if one is in use, has finished its work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def race(entries: Mapping[str, Work], turns: int = 7) -> dict[str, float]:
    """Returns each entry's median seconds, after a warm-up."""
    times_s = times_in_turns(entries, 1 + turns, synchronized_clock_s)
    return {name: statistics.median(own[1:]) for name, own in times_s.items()}


def show(title: str, figures: Mapping[str, float], unit: str) -> None:
    """Prints the figures. The last is ours, and each is also given as a multiple of that."""
    print(title)
    *_, ours = figures.values()
    for name, figure in figures.items():
        print(f"  {name:<44}{figure:>12,.2f} {unit:<10}{figure / ours:>8.3f}x", flush=True)


def rates(times_s: Mapping[str, float], items: int) -> dict[str, float]:
    """Converts times into millions of items a second."""
    return {name: items / time_s / 1e6 for name, time_s in times_s.items()}
