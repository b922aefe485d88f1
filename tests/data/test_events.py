"""Bars from trades, quotes and orders."""

import gzip
import io

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fxbt
from fxbt.core.errors import InputError
from fxbt.data.readers import columnar, compression
from tests.data.markets import (
    SECOND_NS,
    START_NS,
    as_dbn,
    exchange,
    same_series,
    saved,
    snapshots_frame,
    trades_frame,
)
from tests.helpers import load

STEPS = exchange(0)
TRADES = trades_frame(STEPS)
SECONDS = {"bars": "2s"}


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("FXBT_CACHE_GB", "0")


def assert_groups(bars, groups):
    grouped = TRADES.groupby(np.asarray(groups))
    expected = grouped["price"].ohlc().assign(volume=grouped["amount"].sum())
    fields = ["open_ticks", "high_ticks", "low_ticks", "close_ticks", "volume"]
    assert bars[fields].tolist() == list(expected.itertuples(index=False, name=None))
    assert np.all(bars["open_ns"][1:] >= bars["close_ns"][:-1])
    # A bar is visible only after its last trade.
    assert np.all(bars["close_ns"] > grouped["timestamp"].max())


def filling(amounts, size):
    bar, total = 0, 0
    for amount in amounts:
        yield bar
        bar, total = (bar + 1, 0) if total + amount >= size else (bar, total + amount)


def imbalanced(sides, size):
    bar, count, total, mean_count, mean_side = 0, 0, 0, size, 0
    for side in sides:
        yield bar
        count, total = count + 1, total + side
        if (
            abs(total) >= np.clip(mean_count * abs(mean_side), size**0.5, size)
            or count >= 10 * size
        ):
            mean_count += 2 / 21 * (count - mean_count)
            mean_side += 2 / 21 * (total / count - mean_side)
            bar, count, total = bar + 1, 0, 0


@pytest.mark.parametrize(
    ("rule", "groups"),
    [
        ("5s", TRADES["timestamp"] // (5 * SECOND_NS)),
        ("tick:7", np.arange(len(TRADES)) // 7),
        ("volume:50", list(filling(TRADES["amount"], 50))),
        ("dollar:1e5", list(filling(TRADES["amount"] * TRADES["price"] * 5, 1e5))),
        ("imbalance:20", list(imbalanced(np.where(TRADES["side"] == "buy", 1, -1), 20))),
    ],
)
def test_each_kind_of_bar_matches_its_definition(tmp_path, rule, groups):
    path = saved(tmp_path / "trades.csv", TRADES)
    assert_groups(load(path, data={"bars": rule}, instrument={"multiplier": 5}).series.bars, groups)


@pytest.mark.parametrize("sides", [["buy"], ["buy", "sell"], ["buy"] * 3 + ["sell"]])
def test_imbalance_bars_neither_collapse_nor_run_away(sides):
    times = START_NS + np.arange(40_000)
    frame = pd.DataFrame({"time": times, "price": 1.0, "size": 1, "side": np.resize(sides, 40_000)})
    trades = fxbt.load(frame, settings={"data.bars": "imbalance:100"}).bars["volume"][:-1]
    assert 10 <= trades.min() <= trades.max() <= 1000


def test_a_bar_is_visible_only_after_the_trades_inside_it(tmp_path):
    text = "time,price,size\n2024-01-03 09:30:30,5,1\n2024-01-03 09:31:00,6,1\n"
    bars = fxbt.load(saved(tmp_path / "trades.csv", text)).bars
    assert bars.index.strftime("%H:%M:%S").tolist() == ["09:31:00", "09:32:00"]
    assert bars["close"].tolist() == [5, 6]


def test_daily_bars_follow_the_session_across_daylight_saving():
    times = pd.date_range("2024-03-07 12:00", "2024-03-12", freq="h", tz="UTC")
    frame = pd.DataFrame({"time": times, "price": 1.0, "size": 1})
    bars = fxbt.load(frame, instrument="ES", settings={"data.bars": "1d"}).bars
    assert bars.index.hour.tolist() == [23, 23, 23, 22, 22, 22]
    assert bars["volume"].tolist()[1:5] == [24, 24, 23, 24]


def transcoded(content, pretty):
    text = io.BytesIO()
    with_symbols = dbn.Transcoder(
        text, dbn.Encoding.CSV, dbn.Compression.NONE, pretty, pretty, True
    )
    with_symbols.write(content)
    with_symbols.flush()
    return text.getvalue()


@pytest.mark.parametrize("schema", ["trades", "mbp-1", "mbp-10", "mbo"])
@pytest.mark.parametrize("pretty", [False, True])
def test_databentos_csv_gives_what_its_dbn_does(tmp_path, schema, pretty):
    content = as_dbn(STEPS, schema)
    binary = load(saved(tmp_path / "a.dbn", content), data=SECONDS).series
    assert_groups(binary.bars, TRADES["timestamp"] // (2 * SECOND_NS))
    same_series(
        binary, load(saved(tmp_path / "a.csv", transcoded(content, pretty)), data=SECONDS).series
    )


def test_orders_levels_and_separate_files_give_one_book(tmp_path):
    levels = load(saved(tmp_path / "l.dbn", as_dbn(STEPS, "mbp-10")), data=SECONDS).series
    same_series(levels, load(saved(tmp_path / "o.dbn", as_dbn(STEPS, "mbo")), data=SECONDS).series)
    parts = [
        saved(tmp_path / "b.csv", snapshots_frame(STEPS, 10)),
        saved(tmp_path / "t.csv", TRADES),
    ]
    same_series(levels, load(parts, data=SECONDS).series)


@pytest.mark.parametrize("form", ["mbo", "mbp-10", "csv", "parquet"])
def test_block_size_and_daily_files_change_no_bit(tmp_path, monkeypatch, form):
    def write(name, steps):
        if form == "parquet":
            snapshots_frame(steps, 3).to_parquet(tmp_path / name)
            return tmp_path / name
        return saved(tmp_path / name, trades_frame(steps) if form == "csv" else as_dbn(steps, form))

    rule = {"bars": "tick:9"}
    whole = load(write("whole", STEPS), data=rule).series
    monkeypatch.setattr(compression, "BLOCK_BYTES", 4099)
    monkeypatch.setattr(columnar, "CHUNK_CELLS", 999)
    parts = [write("c", STEPS[2000:]), write("a", STEPS[:777]), write("b", STEPS[777:2000])]
    same_series(whole, load(parts, data=rule).series)


def test_events_out_of_order_are_sorted_with_a_warning(tmp_path):
    expected = load(saved(tmp_path / "a.csv", TRADES), data=SECONDS).series
    cut = int(np.flatnonzero(np.diff(TRADES["timestamp"]))[100]) + 1
    for frame in (TRADES[::-1], pd.concat([TRADES[cut:], TRADES[:cut]])):
        market = load(saved(tmp_path / "b.csv", frame), data=SECONDS)
        same_series(expected, market.series)
        assert "b.csv is not in time order" in market.info.warnings[0]


def test_a_crossed_pre_open_book_is_counted_and_never_traded(tmp_path):
    lines = ["00,102,100", "01,102,100", "02,100,101", "03,100,101"]
    text = "time,bid,ask\n" + "\n".join(f"2024-01-03 09:00:{line}" for line in lines)
    market = load(saved(tmp_path / "q.csv", text), data={"bars": "1s"})
    assert market.series.books["level_ticks"][:, [0, 10]].tolist() == [[100, 101]] * 2
    assert "crossed or one-sided books, which no order meets: 2" in market.info.warnings[0]


def test_futures_roll_on_bars_that_are_not_cut_by_time():
    times = pd.date_range("2024-03-04", periods=600, freq="10min", tz="UTC")
    old = pd.DataFrame({"time": times, "symbol": "ESH4", "price": 5000.0, "size": 5})
    new = old.assign(
        symbol="ESM4", price=5050.0, size=np.arange(600) // 40 + 1, time=times + pd.Timedelta("1s")
    )
    both = pd.concat([old, new]).sort_values("time")
    for rule in ("1h", "tick:7"):
        tested = fxbt.backtest(both, strategy="hold", settings={"data.bars": rule}, device="cpu")
        costs = sum(tested.summary[name] for name in ("fees", "spread_cost", "slippage_cost"))
        assert (tested.summary["rolls"], tested.summary["net_pnl"]) == (1, pytest.approx(-costs))


QUOTES = "time,bid,ask\n2024-01-03 09:00:00,1,2\n"


@pytest.mark.parametrize(
    ("contents", "data", "message"),
    [
        ([TRADES, TRADES], {}, "line 2: is earlier than events from another file"),
        ([TRADES, as_dbn(STEPS, "mbp-1")], {}, "would count twice"),
        ([as_dbn(STEPS, "mbp-10"), as_dbn(STEPS, "mbp-1")], {}, "another depth"),
        ([TRADES, "time,open,high,low,close\n2024-01-03,1,1,1,1"], {}, "holds bars, but"),
        ([TRADES], {"price": "mid"}, "has no quotes"),
        ([QUOTES], {"bars": "volume:5"}, "has no trade sizes"),
        ([QUOTES.replace("1,2", "2,1")], {}, "never shows a book"),
        ([as_dbn(STEPS[:5], "mbp-1")], {}, "has no trades; set data.price to mid"),
        ([as_dbn(STEPS, "mbo")[:-3]], {}, "the file is cut off"),
        ([TRADES.assign(side="maybe")], {}, "line 2: side is 'maybe'"),
        ([TRADES.assign(symbol=np.resize(["AA", "BB"], len(TRADES)))], {}, "choose one"),
        ([TRADES], {"bars": "5 parsecs"}, "write it like 5m"),
    ],
    ids=range(12),
)
def test_what_cannot_be_built_names_its_cause(tmp_path, contents, data, message):
    with pytest.raises(InputError, match=message):
        load(
            [saved(tmp_path / f"{i}.csv", content) for i, content in enumerate(contents)], data=data
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"time,price\n" + b"1" * 2**21, "line 2: is longer than"),
        (b"time,price" + b",x" * 10_000 + b"\n1", "more than 10,000 columns"),
        (pa.compress(b"time,price\n" + b"1704283200,1\n" * 10**7, "zstd", True), "unpacks to over"),
    ],
    ids=["line", "columns", "expansion"],
)
def test_limits(tmp_path, cli, content, message):
    ran = cli("data", "inspect", saved(tmp_path / "big.csv", content))
    assert ran.status == 2
    assert "big.csv" in ran.err
    assert message in ran.err


def as_parquet(frame):
    frame.to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


MUTATIONS = 60
FEW = STEPS[:150]
ORIGINALS = {
    **{schema: as_dbn(FEW, schema) for schema in ("mbo", "mbp-10", "mbp-1", "trades")},
    "databento csv": transcoded(as_dbn(FEW, "mbo"), True),
    "trades csv": trades_frame(FEW).to_csv(index=False).encode(),
    "no header": trades_frame(FEW).to_csv(index=False, header=False).encode(),
    "book csv": snapshots_frame(FEW, 2).to_csv(index=False).encode(),
    "parquet": as_parquet(snapshots_frame(FEW, 2)),
    "gzip": gzip.compress(as_dbn(FEW, "mbp-1"), mtime=0),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", ORIGINALS)
def test_mutated_files_run_or_are_refused_by_name(tmp_path, cli, form):
    random, statuses = np.random.default_rng(1), []
    for trial in range(MUTATIONS):
        content = bytearray(ORIGINALS[form])
        for place in random.integers(0, len(content) // (1 + trial % 2 * 9), 3 * bool(trial)):
            new = random.choice(list(b'09e.,"\n- \x7f\xff\0'), random.integers(1, 3))
            content[place : place + len(new) + (random.random() < 0.1)] = new.tolist()
        path = saved(tmp_path / "market", content)
        rule = f"data.bars={random.choice(['1s', 'tick:3', '1d'])}"
        for command in (("data", "inspect"), ("backtest", "--strategy", "hold", "--device", "cpu")):
            ran = cli(*command, path, "--set", rule, "--json")
            statuses.append(ran.status)
            assert ran.status == 0 or str(path) in ran.err or "overflow" in ran.err
    assert set(statuses) == {0, 2}
