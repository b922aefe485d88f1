"""The same bars, saved the ways that people save them."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fxbt
from fxbt.core.errors import InputError
from fxbt.data.readers.sources import find_files
from fxbt.data.ticks import infer_tick
from tests.helpers import load, write_bars_csv

PLAIN = """timestamp,open,high,low,close,volume
2024-01-15 13:30:00,4100.25,4101.5,4099,4101,1200
2024-01-15 13:31:00,4101,4102.75,4100.5,4102,900
2024-01-15 13:32:00,4102,4102,4098.25,4098.5,15000
"""
HEADER, *LINES = PLAIN.splitlines()


def saved(tmp_path, content, name="bars.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def with_times(pattern, header="timestamp", shift_h=0):
    times = pd.date_range("2024-01-15 13:30", periods=3, freq="min") + pd.Timedelta(hours=shift_h)
    cells = [pattern(time) if callable(pattern) else time.strftime(pattern) for time in times]
    rows = [f"{cell}{line[19:]}" for cell, line in zip(cells, LINES, strict=True)]
    return "\n".join([HEADER.replace("timestamp", header), *rows])


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("bars.csv", text)
        archive.writestr("notes.txt", "not data")
    return buffer.getvalue()


FORMS = {
    "plain": PLAIN,
    "crlf with a bom": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252 title": ("Données\n\n" + PLAIN).encode("cp1252"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ",").replace("15000", "15.000"),
    "thousands": PLAIN.replace("4100.25", '"4,100.25"').replace("15000", "15K"),
    "tabs and brackets": PLAIN.replace(HEADER, "<DATE>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>").replace(
        ",", "\t"
    ),
    "spaces": PLAIN.replace(",", " , "),
    "trailing separator": "\n".join([HEADER, *(f"{line}," for line in LINES)]),
    "filler lines": "\n".join([HEADER, "", LINES[0], ",,,,,", "# note", HEADER, *LINES[1:], "  "]),
    "second header row": "\n".join([HEADER, "Ticker,6E=F,6E=F,6E=F,6E=F,6E=F", *LINES]),
    "newest first": "\n".join([HEADER, *reversed(LINES)]),
    "no header": "\n".join(LINES),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "zstd in two frames": b"".join(
        pa.compress(t.encode(), "zstd", True) for t in (PLAIN[:70], PLAIN[70:])
    ),
    "zip": zipped(PLAIN),
    "offset": with_times("%Y-%m-%dT%H:%M:%S-05:00", shift_h=-5),
    "gmt offset": with_times("%d.%m.%Y %H:%M:%S.000 GMT+0200", shift_h=2),
    "day first": with_times("%d/%m/%Y %H:%M"),
    "month first": with_times("1/%d/%Y %I:%M %p"),
    "month name": with_times('"%b %d, %Y %H:%M"'),
    "compact": with_times("%Y%m%d %H%M%S"),
    "date and time": with_times("%Y.%m.%d,%H:%M", "Date,Time"),
    "epoch seconds": with_times(lambda time: time.value // 10**9),
    "epoch milliseconds": with_times(lambda time: time.value // 10**6),
    "epoch nanoseconds": with_times(lambda time: time.value),
    "spreadsheet days": with_times(lambda time: f"{time.value / 864e11 + 25569:.8f}"),
    "unnamed index": with_times("%Y-%m-%d %H:%M:%S", ""),
}


def assert_plain(market):
    bars = market.series.bars
    assert market.info.instrument.tick_size == 0.25
    assert bars["open_ns"].tolist() == [(1705325400 + 60 * n) * 10**9 for n in range(3)]
    assert (bars["close_ns"] - bars["open_ns"]).tolist() == [60 * 10**9] * 3
    assert bars[["open_ticks", "high_ticks", "low_ticks", "close_ticks", "volume"]].tolist() == [
        (16401, 16406, 16396, 16404, 1200),
        (16404, 16411, 16402, 16408, 900),
        (16408, 16408, 16393, 16394, 15000),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(tmp_path, form):
    assert_plain(load(saved(tmp_path, FORMS[form])))


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_parquet(path),
        lambda frame, path: frame.to_feather(path),
        lambda frame, path: frame.set_index("timestamp").rename_axis(None).to_parquet(path),
        lambda frame, path: frame.astype({"open": "float32", "timestamp": str}).to_parquet(path),
        lambda frame, path: (
            frame.set_index("timestamp")
            .tz_localize("UTC")
            .tz_convert("Asia/Tokyo")
            .to_parquet(path)
        ),
    ],
)
def test_columnar_forms(tmp_path, save):
    save(pd.read_csv(io.StringIO(PLAIN), parse_dates=["timestamp"]), tmp_path / "bars")
    assert_plain(load(tmp_path / "bars"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no bars"),
        (PLAIN.replace("high", "top"), "line 1: found no high column"),
        (PLAIN.replace("volume", "Close"), "more than one column named close"),
        (PLAIN.replace("4102.75", "41o2.75"), "line 3: high is '41o2.75'"),
        (PLAIN.replace("4102.75", '"41,02.75"'), "line 3: high is '41,02.75'"),
        ("title\n" + PLAIN.replace("00\n", "00\n\n# x\n").replace("4098.5", "x"), "line 9: close"),
        (PLAIN.replace("4102.75", "inf"), "line 3: high is infinite"),
        (PLAIN.replace("4102.75", ""), "line 3: the high price is missing"),
        (PLAIN[:-14], "line 4: has 4 fields"),
        (PLAIN.replace("13:31:00", "13:61:00"), "line 3: the time .* is not a real date"),
        (PLAIN.replace("01-15 13:31", "02-30 13:31"), "line 3: the time .* is not a real date"),
        (PLAIN.replace("2024-01-15 13:31:00", ""), "line 3: the time '' is not in a form"),
        (PLAIN.replace("13:31", "13:30"), "line 3: has the same time as .*line 2"),
        (with_times("01/02/2024 %H:%M"), "line 2: .* day or the month first; set data.date_order"),
        ('date,open,high,low,close\n2024-01-02,"1,234","1,234","1,234","1,234"', "data.decimal"),
        ("\n".join(f"2024-01-0{day},5,6,7,4" for day in (1, 2)), "no header"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-30], "damaged or cut off"),
        (b"PAR1 and then nothing", "damaged or cut off"),
        (bytes(range(256)), "not a DBN, Parquet"),
    ],
)
def test_bad_files_name_the_file_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"bars.csv.*{message}"):
        load(saved(tmp_path, content))


def test_settings_settle_an_ambiguous_date(tmp_path):
    path = saved(tmp_path, with_times("01/02/2024 %H:%M"))
    for order, day in (("dmy", "2024-02-01"), ("mdy", "2024-01-02")):
        first_ns = load(path, data={"date_order": order}).series.bars["open_ns"][0]
        assert first_ns == pd.Timestamp(f"{day} 13:30").value


def test_timezone_and_stamp(tmp_path):
    path = saved(tmp_path, with_times(lambda time: time + pd.Timedelta(minutes=1), shift_h=-5))
    assert_plain(load(path, data={"timezone": "America/New_York", "stamp": "close"}))


def test_the_repeated_hour_is_told_apart_by_order(tmp_path):
    def opens(clocks, day):
        lines = [f"{day} {clock},1,1,1,1" for clock in clocks]
        path = saved(tmp_path, "\n".join(["time,open,high,low,close", *lines]))
        return load(path, data={"timezone": "America/New_York"}).series.bars["open_ns"]

    clocks = ["00:30", "01:00", "01:30", "01:00", "01:30", "02:00"]
    for order in (clocks, clocks[::-1]):
        assert np.diff(opens(order, "2024-11-03")).tolist() == [1800 * 10**9] * 5
    with pytest.raises(InputError, match=r"line 3: .* occurs twice"):
        opens(["00:30", "01:30", "02:30"], "2024-11-03")
    with pytest.raises(InputError, match=r"line 3: .* does not exist"):
        opens(["01:30", "02:30"], "2024-03-10")


@pytest.mark.parametrize(
    ("extra_line", "warning"),
    [
        (LINES[1], "repeat an earlier one exactly"),
        ("2024-01-15 13:33:00,null,null,null,null,null", "have no prices"),
        ("2024-01-15 13:33:00,4100.1,4101,4100,4100,5", "were snapped to ticks of 0.25"),
        ("2024-01-15 13:33:00,4100,4101,4100,4105,5", "outside their high and low"),
        ("2024-01-15 13:33:00,4100,4101,4100,4100,", "have no volume"),
    ],
)
def test_nothing_is_repaired_in_silence(tmp_path, extra_line, warning):
    (found,) = load(
        saved(tmp_path, PLAIN + extra_line), instrument={"tick_size": 0.25}
    ).info.warnings
    assert warning in found
    assert "1 of 4 bars" in found
    assert "line 5" in found


def test_extra_columns_must_exist_and_be_complete(tmp_path):
    rows = [f"{line},{value}" for line, value in zip(LINES, ["0.5", "", "1"], strict=True)]
    path = saved(tmp_path, "\n".join([f"{HEADER},Signal", *rows]))
    with pytest.raises(InputError, match="line 3: signal is empty"):
        load(path, ["signal"])
    with pytest.raises(InputError, match="no column Signl; did you mean Signal"):
        load(path, ["Signl"])


def test_a_stray_file_of_other_bars_is_warned_of(tmp_path):
    write_bars_csv(tmp_path / "a.csv", [(1,) * 4] * 30)
    write_bars_csv(tmp_path / "b.csv", [(1,) * 4] * 30, start="2025-01-01T00:00", minutes=60)
    assert "differ in length" in load(find_files([tmp_path])).info.warnings[0]


def test_folders_and_globs_join_their_files(tmp_path):
    saved(tmp_path, "\n".join([HEADER, LINES[2]]), "a.csv")
    saved(tmp_path, "\n".join([HEADER, *LINES[:2]]), "b.CSV")
    saved(tmp_path, "{}", "manifest.json")
    assert_plain(load(find_files([tmp_path])))
    assert_plain(load(find_files([tmp_path / "?.*", tmp_path / "a.csv"])))


@pytest.mark.parametrize(
    ("prices", "tick"),
    [
        ([1.17035, 1.1704], 0.00005),
        ([110.015625, 110.5], 1 / 64),
        ([100, 110, 0], 1),
        ([-37.63, 20], 0.01),
        ([0.00002853, 0.00002854], 1e-8),
        (np.float32([437.3, 431.2]), 0.1),
        ([np.pi, np.e], 1e-8),
    ],
)
def test_tick_inference(prices, tick):
    assert infer_tick(np.array(prices, np.float64)) == tick


@pytest.mark.parametrize("form", ["plain", "decimal commas", "month first", "epoch seconds", "zip"])
def test_mutated_files_load_or_are_refused_but_never_crash(tmp_path, form):
    random, refused = np.random.default_rng(0), 0
    original = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    for _ in range(150):
        content = bytearray(original)
        for place in random.integers(0, len(content), 2):
            content[place : place + random.integers(0, 3)] = [
                random.choice(list(b'09e.,;"\n-: \xff\0'))
            ]
        try:
            load(saved(tmp_path, content))
        except InputError:
            refused += 1
    assert 0 < refused < 150


def test_repeated_times_and_fillers_change_only_on_request(tmp_path):
    path = saved(tmp_path, PLAIN + "2024-01-15 13:32:00,4000,4000,4000,4000,0\n")
    for keep, close in (("first", 4098.5), ("last", 4000)):
        market = load(path, data={"repeats": keep})
        assert market.series.bars["close_ticks"][-1] == close * 4
        assert f"the {keep} was kept" in market.info.warnings[0]
    assert "1 of 3 bars are fillers" in market.info.warnings[1]
    assert len(load(path, data={"repeats": "last", "fillers": "drop"}).series) == 2


def test_gaps_are_counted_but_not_nights_or_weekends(tmp_path, cli):
    times = pd.date_range("2024-01-01", "2024-02-01", freq="30min")
    times = times[(times.day_of_week < 5) & (times.hour >= 9) & (times.hour < 16)]
    for dropped, gaps in (([], 0), ([3, 100, 101], 2)):
        lines = [f"{time},1,2,1,1" for time in times.delete(dropped)]
        path = saved(tmp_path, "\n".join(["time,open,high,low,close", *lines]))
        assert cli("data", "inspect", path, "--json").json()["counts"]["gaps"] == gaps
        assert len(load(path).info.warnings) == bool(gaps)


def test_bid_and_ask_bars_trade_at_their_own_prices(tmp_path):
    bids = pd.read_csv(io.StringIO(PLAIN), index_col=0).drop(columns="volume")
    asks = bids.add([0.25, 0.75, 0.5], axis=0)
    bids.add_prefix("bid_").join(asks.add_prefix("Ask ")).to_csv(tmp_path / "both.csv")
    bids.to_csv(tmp_path / "x_BID.csv")
    asks.to_csv(tmp_path / "x_ASK.csv")
    for data in ("both.csv", "x_*.csv"):
        tested = fxbt.backtest(tmp_path / data, strategy="hold", settings={"costs.spread_ticks": 9})
        assert tested.fills["price"].tolist() == [4101.75]
        assert tested.summary["final_equity"] == 100_000 + 4098.75 - 4101.75
