import numpy as np
import pandas as pd
import pytest

from fxbt.core.errors import InputError
from fxbt.data.sessions import sessions
from tests.helpers import load


def market_of(tmp_path, rows, **sections):
    """Rows are (day of March 2024 and UTC time, symbol, price, volume). Each close is open + 1."""
    lines = [f"2024-03-{when},{name},{p},{p + 1},{p},{p + 1},{v}" for when, name, p, v in rows]
    (tmp_path / "es.csv").write_text("\n".join(["time,symbol,open,high,low,close,volume", *lines]))
    return load(tmp_path / "es.csv", **sections)


def traded(market):
    return [market.info.contracts[index] for index in market.series.bars["contract"]]


def sessions_with(volumes):
    return [
        (f"0{4 + day} 12:00", symbol, price, volume)
        for day, pair in enumerate(volumes)
        for symbol, price, volume in zip(("ESH4", "ESM4"), (5000, 5050), pair, strict=True)
    ]


def test_follows_the_previous_sessions_leader_and_only_forward(tmp_path):
    market = market_of(tmp_path, sessions_with([(9, 1), (1, 9), (9, 1), (9, 1)]))
    assert traded(market) == ["ESH4", "ESH4", "ESM4", "ESM4"]


def test_the_first_boundary_may_correct_a_wrong_start(tmp_path):
    rows = [("04 11:00", "ESM4", 5050, 1), *sessions_with([(9, 1), (9, 1)])]
    assert traded(market_of(tmp_path, rows)) == ["ESM4", "ESM4", "ESH4"]


def test_a_roll_uses_the_last_common_close_and_each_contracts_next_open(tmp_path):
    market = market_of(
        tmp_path,
        [
            ("04 12:00", "ESH4", 5000, 5),
            ("04 12:00", "ESH4-ESM4", 50, 999),
            ("04 22:58", "ESH4", 5001, 1),
            ("04 22:58", "ESM4", 5051, 99),
            ("04 22:59", "ESH4", 5002, 1),
            ("04 23:00", "ESM4", 5060, 1),  # 17:00 in Chicago
            ("04 23:05", "ESH4", 5013, 1),
        ],
    )
    assert traded(market) == ["ESH4"] * 3 + ["ESM4"]
    bars = market.series.bars
    assert bars["adjust_ticks"].tolist() == [0, 0, 0, -50 * 4]
    assert (bars["open_ticks"][3], bars["roll_open_ticks"][3]) == (5060 * 4, 5013 * 4)
    assert [text for text in market.info.warnings if "left unfilled" not in text] == []


def test_a_one_digit_year_counts_from_the_bars_own_date(tmp_path):
    rows = [
        (w, {"ESH4": "ESZ9", "ESM4": "ESH0"}[s], p, v)
        for w, s, p, v in sessions_with([(9, 1), (1, 9), (1, 9)])
    ]
    assert traded(market_of(tmp_path, rows)) == ["ESZ9", "ESZ9", "ESH0"]


def test_choosing_the_instrument(tmp_path):
    rows = [*sessions_with([(9, 1), (9, 1)]), ("04 12:00", "MESH4", 1, 1)]
    with pytest.raises(InputError, match="holds 'ES', 'MES'; choose one with --instrument"):
        market_of(tmp_path, rows)
    with pytest.raises(InputError, match="no bars of NQ"):
        market_of(tmp_path, rows, instrument={"symbol": "NQ"})
    assert traded(market_of(tmp_path, rows, instrument={"symbol": "es"})) == ["ESH4"] * 2
    assert traded(market_of(tmp_path, rows, instrument={"symbol": "ESM4"})) == ["ESM4"] * 2


def test_a_stock_named_like_a_future_gets_no_multiplier(tmp_path):
    rows = [("04 12:00", "CL", 80, 1), ("05 12:00", "CL", 81, 1)]
    assert market_of(tmp_path, rows).info.settings({}).instrument.multiplier == 1


@pytest.mark.parametrize(
    ("start", "date"), [("2024-03-07 23:00", "2024-03-08"), ("2024-03-10 22:00", "2024-03-11")]
)
def test_cme_sessions_follow_chicagos_clocks(start, date):
    start_ns = pd.Timestamp(start).value
    days, starts_ns = sessions("cme", np.array([start_ns - 1, start_ns]))
    assert (days - np.datetime64(date).astype(int)).tolist() == [-1, 0]
    assert starts_ns[1] == start_ns


@pytest.mark.parametrize(
    ("name", "bars"),
    [
        ("dbn/derived/NQ.FUT-2022.ohlcv-1m.dbn.zst", 354_115),
        ("bars/NQ.FUT-2023.ohlcv-1m.csv.zst", 353_400),
        ("bars/NQ.FUT-2024.ohlcv-1m.csv.zst", 355_005),
    ],
)
def test_a_year_of_nq(shared, name, bars):
    market = load(shared(f"data/{name}"))
    assert len(market.series) == bars
    assert np.count_nonzero(np.diff(market.series.bars["contract"])) == 4
    assert [text for text in market.info.warnings if "left unfilled" not in text] == []


def test_bitcoin_futures_are_not_spot_bitcoin(tmp_path):
    for symbol, multiplier in (("BTCH4", 5), ("BTC/USDT", 1)):
        rows = [("04 12:00", symbol, 60_000, 1), ("05 12:00", symbol, 60_000, 1)]
        settings = market_of(tmp_path, rows).info.settings({})
        assert (settings.instrument.multiplier, settings.costs.spread_ticks) == (multiplier, 1)


def test_daily_bars_follow_a_25_hour_day(tmp_path):
    lines = [f"2024-11-0{day},1,1,1,1" for day in range(2, 6)]
    (tmp_path / "d.csv").write_text("\n".join(["date,open,high,low,close", *lines]))
    bars = load(tmp_path / "d.csv", data={"timezone": "America/New_York"}).series.bars
    assert ((bars["close_ns"] - bars["open_ns"]) / 3600e9).tolist() == [24, 25, 24, 24]
