"""Times DBN to bars beside bare zstd, and features; measures peak memory as the input grows.

Each file is repeated, a day later each time, until it has the number of events wanted.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import databento_dbn as dbn
import numpy as np
import pyarrow as pa

from fxbt.configs.settings import FLOW_FEATURES, FeatureSettings
from fxbt.data.features.pipeline import feature_stream
from fxbt.data.ingest.loading import load_market
from fxbt.data.market import BarSeries, Market
from fxbt.data.order_flow import features_from
from fxbt.data.readers.sources import find_sources
from fxbt.data.sessions import DAY_NS

PEAK = """
import re, sys, fxbt
print(fxbt.backtest(sys.argv[1], strategy="sma", device="cpu").summary["bars"])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def medians_s(*works: Callable[[], object]) -> list[float]:
    """The median time of each of `works`. They take turns, so a busy machine slows each alike."""
    times_s = np.empty((8, len(works)))
    for turn, index in np.ndindex(times_s.shape):
        started_s = time.perf_counter()
        works[index]()
        times_s[turn, index] = time.perf_counter() - started_s
    return np.median(times_s[1:], axis=0).tolist()


def repeat(source: Path, events: int, path: Path) -> tuple[int, int]:
    """Writes copies of `source` to `path`, and returns how many copies and events that made."""
    content = pa.input_stream(source).read()
    start = 8 + int.from_bytes(content[4:8], "little")
    schema = dbn.Metadata.decode(content[:start]).schema
    words = np.frombuffer(content[start:], "<u8").reshape(-1, content[start] // 2).copy()
    times = [1, 5 if str(schema) == "mbo" else 4]  # ts_event and ts_recv
    step_ns = (int(np.ptp(words[:, times[1]])) // DAY_NS + 1) * DAY_NS
    copies = -(-events // len(words))
    with pa.output_stream(path, "zstd") as file:
        file.write(bytes(dbn.Metadata("", 0, None, dbn.SType.INSTRUMENT_ID, schema)))
        for _ in range(copies):
            file.write(words.data)
            words[:, times] += np.uint64(step_ns)
    return copies, copies * len(words)


def decompress(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with pa.input_stream(path) as stream:
        while stream.readinto(buffer):
            pass


def to_bars(path: Path) -> Market:
    return load_market(find_sources([path]), {}, None)


def time_features(market: Market) -> None:
    series = BarSeries.joined([market.series] * (1_000_000 // len(market.series) + 1))
    features = FeatureSettings(order_flow=features_from(series.extra))

    def compute() -> None:
        stream = feature_stream(market.info.instrument, features)
        assert all(np.isfinite(stream.advance(chunk)[0]).all() for chunk in series.split(32_768))

    flow = f"{len(features.order_flow)} of {len(FLOW_FEATURES)} for order flow"
    print(f"  features, {flow}: {len(series) / medians_s(compute)[0] / 1e6:.1f}M bars/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="DBN files of one contract's events")
    parser.add_argument("--memory", action="store_true", help="also compare 5M with 50M events")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    os.environ["FXBT_CACHE_GB"] = "0"
    for source in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "events.dbn.zst")
            copies, events = repeat(source, 5_000_000, path)
            market, once = to_bars(path), to_bars(source).series.bars
            assert market.series.bars["volume"].sum() == copies * once["volume"].sum()
            bare_s, ours_s = medians_s(partial(decompress, path), partial(to_bars, path))
            print(f"{source.name}: {events:,} events, {len(market.series):,} bars")
            print(f"  bare zstd {events / bare_s / 1e6:.1f}M events/s, to bars ", end="")
            print(f"{events / ours_s / 1e6:.1f}M events/s: {bare_s / ours_s:.2f} of it")
            time_features(market)
            for wanted in (5_000_000, 50_000_000) if arguments.memory else ():
                _, events = repeat(source, wanted, path)
                ran = subprocess.run(
                    [sys.executable, "-c", PEAK, path], capture_output=True, check=True
                )
                bars, peak_kb = map(int, ran.stdout.split())
                print(
                    f"  backtest of {events:,} events, {bars:,} bars: peak {peak_kb / 1e3:.0f} MB"
                )


if __name__ == "__main__":
    main()
