from datetime import date
from types import SimpleNamespace

import databento_dbn as dbn
import numpy as np
import pyarrow as pa
import pytest

from fxbt.core.errors import InputError
from fxbt.data.readers.dbn import OHLCV_FIELDS
from tests.helpers import load

DAY_NS = 86_400 * 10**9
NOON_NS = 19_725 * DAY_NS + DAY_NS // 2  # 2024-01-03


def encoded(rows, mappings, schema=dbn.Schema.OHLCV_1M):
    """A file made by the vendor's own encoder. Rows are (time, instrument id, raw price)."""
    listed = [
        SimpleNamespace(
            raw_symbol=symbol,
            intervals=[
                SimpleNamespace(
                    start_date=date(2024, 1, a), end_date=date(2024, 1, b), symbol=str(n)
                )
                for a, b, n in spans
            ],
        )
        for symbol, spans in mappings.items()
    ]
    metadata = dbn.Metadata(
        dataset="GLBX.MDP3",
        start=0,
        stype_in=dbn.SType.RAW_SYMBOL,
        stype_out=dbn.SType.INSTRUMENT_ID,
        schema=schema,
        mappings=listed,
    )
    records = (dbn.OHLCVMsg(33, 1, n, time_ns, *[price] * 4, 10) for time_ns, n, price in rows)
    return bytes(metadata) + b"".join(map(bytes, records))


def read(tmp_path, content, **sections):
    (tmp_path / "bars.dbn").write_bytes(content)
    return load(tmp_path / "bars.dbn", **sections)


EURO = encoded(
    [(NOON_NS, 7, 1_170_350_000), (NOON_NS + DAY_NS, 7, 1_170_400_000)], {"6EH4": [(1, 9, 7)]}
)


def test_our_layout_is_the_vendors():
    assert np.dtype(OHLCV_FIELDS) == np.dtype(dbn.OHLCVMsg._dtypes)


@pytest.mark.parametrize("content", [EURO, pa.compress(EURO, "zstd", True)], ids=["plain", "zstd"])
def test_prices_keep_every_digit_and_the_contract_is_recognised(tmp_path, content):
    market = read(tmp_path, content)
    assert market.series.bars["close_ticks"].tolist() == [23_407, 23_408]
    assert market.series.bars["close_ns"][0] == NOON_NS + 60 * 10**9
    assert market.info.settings({}).instrument.multiplier == 125_000


def test_an_id_is_resolved_by_date(tmp_path):
    rows = [(NOON_NS, 7, 100 * 10**9), (NOON_NS + DAY_NS, 7, 200 * 10**9)]
    content = encoded(rows, {"ESH4": [(3, 4, 7)], "NQH4": [(4, 5, 7)]})
    assert read(tmp_path, content, instrument={"symbol": "NQ"}).series.bars["close_ticks"] == [800]


def test_a_continuous_symbol_rolls_where_its_id_changes(tmp_path):
    rows = [(NOON_NS, 7, 100 * 10**9), (NOON_NS + DAY_NS, 3, 150 * 10**9)]
    market = read(tmp_path, encoded(rows, {"NQ.v.0": [(3, 4, 7), (4, 5, 3)]}))
    bars = market.series.bars
    assert (bars["close_ticks"] + bars["adjust_ticks"]).tolist() == [400, 400]
    assert "share no bar" in market.info.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EURO[:-5], "record 2: the file is cut off"),
        (EURO[:50], "cut off inside its DBN header"),
        (pa.compress(EURO, "zstd", True)[:-9], "damaged or cut off"),
        (EURO[:-55] + b"\x01" + EURO[-54:], "record 2: not a valid ohlcv-1m record"),
        (EURO[:-16] + b"\xff" * 7 + b"\x7f" + EURO[-8:], "record 2: the close price is missing"),
        (encoded([], {}, dbn.Schema.TRADES), "has no bars, trades or quotes"),
        (encoded([(NOON_NS, 8, 1)], {"ESH4": [(1, 9, 7)]}), "id 8 has no symbol"),
    ],
    ids=range(7),
)
def test_damage_is_an_error(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("prices", [("1.170350000", "1.170400000"), ("1170350000", "1170400000")])
def test_csv_equals_dbn_with_pretty_or_fixed_point_prices(tmp_path, prices):
    lines = ["ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol"]
    lines += [f"{NOON_NS + n * DAY_NS},33,1,7,{f'{p},' * 4}10,6EH4" for n, p in enumerate(prices)]
    (tmp_path / "bars.csv").write_text("\n".join(lines))
    assert (
        load(tmp_path / "bars.csv").series.bars.tolist()
        == read(tmp_path, EURO).series.bars.tolist()
    )
