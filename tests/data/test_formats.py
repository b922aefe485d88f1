"""Workbooks, JSON, LOBSTER, wide and close-only tables, and vendors' names for columns."""

import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fxbt
from fxbt import InputError
from fxbt.data.synthetic import synthetic_bars
from tests.helpers import load

FRAME = synthetic_bars(40, 0, 0).to_pandas()[
    ["timestamp", "open", "high", "low", "close", "volume"]
]
FRAME["timestamp"] = FRAME["timestamp"].dt.tz_localize(None)
ARRAYS = [[int(t.timestamp() * 1000), *rest] for t, *rest in FRAME.itertuples(index=False)]
INDEXED = FRAME.set_index("timestamp")


def written(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def same_bars(path):
    return load(path).series.bars.tobytes() == load(FRAME).series.bars.tobytes()


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ARRAYS),
        json.dumps(ARRAYS, indent=2),
        "\n".join(map(json.dumps, ARRAYS)),
        json.dumps(
            [[t, *map(str, rest), t + 59_999, "1", 2, "3", "4", "0"] for t, *rest in ARRAYS]
        ),
        json.dumps({"result": {"X": [[*r[:5], "1", str(r[5]), 7] for r in ARRAYS], "last": 1}}),
        json.dumps(
            {"ticker": "X", "results": [dict(zip("tohlcv", r, strict=True)) for r in ARRAYS]}
        ),
        json.dumps({"s": "ok"} | dict(zip("tohlcv", zip(*ARRAYS, strict=True), strict=True))),
        FRAME.to_json(orient="records", date_format="iso"),
        FRAME.to_json(orient="records", date_format="iso", lines=True),
        FRAME.to_json(orient="table", date_format="iso"),
        FRAME.to_json(date_format="iso"),
        *(INDEXED.to_json(orient=o, date_format="iso") for o in ("columns", "index", "split")),
    ],
    ids=range(14),
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_gives_the_same_bars(tmp_path, text, encoding):
    (tmp_path / "bars.json").write_text(text, encoding)
    assert same_bars(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"t": 1},\n{"t" 2}]', "line 2: is not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "no records"),
        ('{"a": [[1]], "b": [[2]]}', "no single table"),
        (json.dumps([*ARRAYS, 5]), "holds 5, where a record should be"),
        (
            FRAME.assign(low=[1, "x"] * 20).to_json(orient="records", date_format="iso"),
            "record 2: low",
        ),
    ],
    ids=range(6),
)
def test_bad_json_names_its_fault(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load(written(tmp_path, text, "bars.json"))


def test_freqtrades_trades_and_databentos_lines(tmp_path):
    trades = [[r[0], str(9000 + n), None, "buy", r[4], 2, 0] for n, r in enumerate(ARRAYS)]
    lines = (
        json.dumps(
            {"hd": {"ts_event": str(r[0] * 10**6), "rtype": 33, "instrument_id": 5}}
            | {p: str(round(v * 10**9)) for p, v in zip(FRAME.columns[1:5], r[1:], strict=False)}
        )
        for r in ARRAYS
    )
    for text in json.dumps(trades), "\n".join(lines):
        bars = fxbt.load(written(tmp_path, text, "data.json")).bars
        assert bars["close"].tolist() == FRAME["close"].tolist()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_title_notes_and_separate_times(tmp_path):
    rows = [["Date", "Time", *FRAME.columns[1:]]]
    rows += [[t.date(), t.time(), *rest] for t, *rest in FRAME.itertuples(index=False)]
    path = workbook(tmp_path / "a.xlsx", Notes=[["From the vendor"]], Prices=[["ES"], [], *rows])
    assert same_bars(path) and "from its sheet Prices" in load(path).info.warnings[0]
    with pytest.raises(InputError, match="in the sheets ES, NQ"):
        load(workbook(tmp_path / "b.xlsx", ES=rows, NQ=rows))
    rows[3][4] = "#REF!"
    with pytest.raises(InputError, match="line 4: low is '#REF!'"):
        load(workbook(tmp_path / "c.xlsx", ES=rows))
    with zipfile.ZipFile(tmp_path / "d.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<")
    with pytest.raises(InputError, match="the workbook is damaged"):
        load(tmp_path / "d.xlsx")


def test_lobsters_pair(tmp_path):
    messages = "34200.1,1,1,100,5851000,1\n34201.5,4,2,30,5853300,-1\n34262,5,0,20,5851000,1\n"
    books = "5853300,200,5851000,100,9999999999,0,-9999999999,0\n" * 3
    stem = "AAPL_2012-06-21_34200000_57600000"
    half = written(tmp_path, messages, f"{stem}_message_2.csv")
    with pytest.raises(InputError, match="give its orderbook file too"):
        fxbt.load(half)
    written(tmp_path, books, f"{stem}_orderbook_2.csv")
    loaded = fxbt.load(tmp_path)
    bars = loaded.bars
    assert (loaded.summary["symbol"], loaded.summary["start"]) == ("AAPL", "2012-06-21T13:30:00Z")
    assert bars[["close", "volume", "flow_bought"]].values.tolist() == [
        [585.33, 30, 30],
        [585.1, 20, 0],
    ]
    assert bars[["book_bid", "book_ask"]].values.tolist() == [[585.1, 585.33]] * 2
    assert not any("skipped" in warning for warning in loaded.summary["warnings"])
    written(tmp_path, books * 2, f"{stem}_orderbook_2.csv")
    with pytest.raises(InputError, match="has more rows than"):
        fxbt.load(tmp_path)


@pytest.mark.parametrize(
    "names", ["Up,Down", "buy_volume,sell_volume", "BidVolume,AskVolume", "Total Traded Quantity,x"]
)
def test_volume_under_other_names(tmp_path, names):
    sizes = "1000,1" if names.endswith("x") else "600,400"
    rows = "".join(f"03/18/2024,10:{m}0,50,51,49,50,{sizes}\n" for m in range(4))
    market = load(written(tmp_path, f"Date,Time,Open,High,Low,Close,{names}\n{rows}"))
    assert market.series.bars["volume"].sum() == 4000 and not market.info.warnings


@pytest.mark.parametrize(
    ("header", "row", "note"),
    [
        ("open,high,low,close,Handel", "5,6,4,5,{n}00", "if the column Handel is that"),
        ("open,high,low,Last,Settle", "5,6,4,5,5.5", "has Last for its close, and not Settle"),
        ("bid,ask,Abschluss", "5.01,5.02,5.02", "if it is the trades' price"),
        ("price,Handel", "5,{n}00", "if it is the trades' size"),
    ],
)
def test_a_column_that_may_matter_is_noted(tmp_path, header, row, note):
    rows = "".join(f"2024-01-02T10:0{m},{row.format(n=9 - m)}\n" for m in range(4))
    assert note in " ".join(load(written(tmp_path, f"time,{header}\n{rows}")).info.warnings)


@pytest.mark.parametrize(
    "names", ["Preis;Volumen", "Último;Cantidad", "Prix;Quantité", "价格;成交量"]
)
def test_trades_with_quotes_in_other_languages(tmp_path, names):
    rows = "".join(f"2024-01-02T10:0{m};5,25;7;5,00;5,25\n" for m in range(4))
    bars = fxbt.load(written(tmp_path, f"time;{names};Bid;Ask\n{rows}")).bars
    assert (bars["volume"].sum(), bars["close"].iloc[0]) == (28, 5.25)


def quotes_csv(rtype, publishers, flags=128):
    header = "ts_recv,ts_event,rtype,publisher_id,instrument_id,action,side,price,size,flags,"
    header += "bid_px_00,ask_px_00,bid_sz_00,ask_sz_00,symbol\n"
    times = (f"2024-01-02T10:0{m}:00Z" for m in range(len(publishers)))
    return header + "".join(
        f"{t},{t},{rtype},{p},1,T,B,5.25,2,{flags},5.0,5.25,9,9,XYZ\n"
        for t, p in zip(times, publishers, strict=True)
    )


def test_a_consolidated_book_is_one_book_and_a_bad_one_is_warned_of(tmp_path):
    assert len(load(written(tmp_path, quotes_csv(177, [2, 9, 43]))).series) == 3
    with pytest.raises(InputError, match="venue"):
        load(written(tmp_path, quotes_csv(1, [2, 9, 43])))
    flagged = load(written(tmp_path, quotes_csv(1, [2, 2], 132)))
    assert "F_MAYBE_BAD_BOOK" in " ".join(flagged.info.warnings)


@pytest.mark.parametrize(
    ("symbol", "fields", "expected"),
    [
        ("TNH4", "0.015625,0.001,1,100000,32,2147483647,USD", 1000),
        ("ZSH4", "0.25,0.01,0.01,5000,8,2147483647,BU", 50),
        ("HEG4", "0.025,0.01,0.001,40000,255,2147483647,LBS", 400),
        ("TFM FMH0024!", "0.005,,1,1,255,743,", 743),
        ("KC  FMH0024!", "0.05,,1,,255,37500,LBS", "its contract size suggests 37500"),
        ("ZSH4", "0.25,0.01,0.01,5000,,,BU", "value suggests 4, and its quantity suggests 5000"),
    ],
)
def test_multipliers_from_definitions(tmp_path, symbol, fields, expected):
    header = "ts_recv,rtype,raw_symbol,instrument_class,min_price_increment,"
    header += "min_price_increment_amount,display_factor,unit_of_measure_qty,main_fraction,"
    header += "original_contract_size,unit_of_measure\n"
    paths = [written(tmp_path, f"{header}2024-01-02T00:00Z,19,{symbol},F,{fields}\n", "d.csv")]
    paths.append(written(tmp_path, FRAME.assign(symbol=symbol).to_csv(index=False)))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"{expected}; set instrument.multiplier"):
            load(paths)
        assert load(paths, instrument={"multiplier": 3}).info.instrument.multiplier == 3
    else:
        assert load(paths).info.instrument.multiplier == expected


def test_close_only_long_and_wide_tables_agree(tmp_path):
    dates = pd.bdate_range("2024-01-01", periods=6, name="date")
    wide = pd.DataFrame({"C": [1.0, 2, 3, 4, 5, 6], "US10": [np.nan, np.nan, -1, 0, 1, 2]}, dates)
    long = wide.melt(var_name="symbol", value_name="close", ignore_index=False).dropna()
    several = pd.concat(dict.fromkeys(("Open", "High", "Low", "Close"), wide), axis=1)
    for data in (
        wide,
        long,
        several,
        *(written(tmp_path, t.to_csv(), f"{t.size}.csv") for t in (wide, long)),
    ):
        bars = fxbt.load(data, instrument="US10").bars
        assert bars[["open", "high", "low", "close"]].values.tolist() == [
            [p] * 4 for p in range(-1, 3)
        ]
    result = fxbt.backtest(wide, instrument="C", strategy="hold")
    assert result.fills["price"].tolist() == [2] and result.summary["net_pnl"] == 4
