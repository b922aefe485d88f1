"""The same few events, as different vendors write them."""

import zipfile

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pytest

from fxbt.core.errors import InputError
from fxbt.data.readers import compression
from tests.data.markets import START_NS, as_dbn, exchange, same_series, saved, snapshots_frame
from tests.helpers import load

# Seconds after 12:00 on 2024-01-15, price, size, and whether the buyer took.
TRADES = [(1, 41.5, 3, True), (20, 42.25, 1, False), (40, 41.0, 2, False), (61, 41.75, 5, True)]
NOON_S = 1_705_320_000


def lines(header, row):
    rows = (row(pd.Timestamp(NOON_S + s, unit="s"), NOON_S + s, *rest) for s, *rest in TRADES)
    return "\n".join([header, *rows]).strip() + "\n"


TRADE_FORMS = {
    "binance": lines("", lambda t, s, p, q, buy: f"{s - 9},{p},{q},{p * q},{s}000,{not buy},True"),
    "binance aggregated, in microseconds": lines(
        "", lambda t, s, p, q, buy: f"7,{p},{q},{s % 999},{s % 999},{s}000000,{not buy},True"
    ),
    "bybit": lines(
        "timestamp,symbol,side,size,price,tickDirection",
        lambda t, s, p, q, buy: f"{s}.25,AB,{'Buy' if buy else 'Sell'},{q},{p},PlusTick",
    ),
    "signed sizes": lines(
        "time,amount,price", lambda t, s, p, q, buy: f"{s},{q if buy else -q},{p}"
    ),
    "german": lines(
        "Datum;Uhrzeit;Preis;Volume;Side",
        lambda t, s, p, q, buy: f"{t:%d.%m.%Y;%X};{p};{q};{'SB'[buy]}".replace(
            f";{p};", f";{p};".replace(".", ",")
        ),
    ),
    "metatrader": lines(
        "<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>\t<VOLUME>\t<FLAGS>",
        lambda t, s, p, q, buy: "\t".join(
            map(str, [f"{t:%Y.%m.%d}", f"{t:%X}.000", p - buy, p + 1 - buy, p, q, 30])
        ),
    ),
}


@pytest.mark.parametrize("form", TRADE_FORMS)
def test_trades(tmp_path, form):
    series = load(saved(tmp_path / "trades.csv", TRADE_FORMS[form])).series
    assert series.bars[["open_ns", "open_ticks", "high_ticks", "low_ticks", "volume"]].tolist() == [
        (NOON_S * 10**9, 166, 169, 164, 6),
        ((NOON_S + 60) * 10**9, 167, 167, 167, 5),
    ]
    assert (series.extra["flow_bought"].tolist(), series.extra["flow_sold"].tolist()) == (
        [3, 5],
        [3, 0],
    )


def test_an_empty_side_of_a_quote_is_unchanged(tmp_path):
    text = "time,bid,ask\n1705320001,10,14\n1705320002,12,\n1705320003,,16\n"
    series = load(saved(tmp_path / "quotes.csv", text)).series
    assert series.bars[["open_ticks", "close_ticks"]].tolist() == [(12, 14)]


def test_changes_to_levels_give_what_snapshots_do(tmp_path):
    steps, rows, before = [s for s in exchange(2, 1500)[60:] if s.is_last], [], {}
    for step in steps:
        now = {
            (name, p): size
            for side, name in ((1, "bid"), (-1, "ask"))
            for p, size in step.book[side]
        }
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        rows += [(step.time_ns, not before, *key, now.get(key, 0)) for key in changed]
        before = now
    changes = pd.DataFrame(rows, columns=["timestamp", "is_snapshot", "side", "price", "amount"])
    frames = {"changes": changes, "snapshots": snapshots_frame(steps, 10)}
    same_series(
        *(load(saved(tmp_path / n, f), data={"bars": "1s"}).series for n, f in frames.items())
    )


def test_local_times_stream_across_the_hour_that_repeats(tmp_path, monkeypatch):
    times = pd.date_range("2024-11-03 04:00", "2024-11-03 08:00", freq="7s", tz="UTC")
    local = pd.DataFrame(
        {"time": times.tz_convert("America/New_York").tz_localize(None), "price": 1, "size": 1}
    )
    monkeypatch.setattr(compression, "BLOCK_BYTES", 3000)
    data = {"timezone": "America/New_York", "bars": "1h"}
    bars = load(saved(tmp_path / "trades.csv", local), data=data).series.bars
    assert bars["volume"].tolist() == np.bincount(times.hour - 4).tolist()


def test_a_zip_of_daily_files_is_a_folder(tmp_path):
    steps = exchange(0, 600)
    with zipfile.ZipFile(tmp_path / "days.zip", "w") as archive:
        archive.writestr("days/2.dbn", as_dbn(steps[300:], "mbp-1"))
        archive.writestr("days/1.dbn", as_dbn(steps[:300], "mbp-1"))
        archive.writestr("days/symbology.csv", "not,data")
    whole = saved(tmp_path / "whole.dbn", as_dbn(steps, "mbp-1"))
    same_series(*(load(p, data={"bars": "1s"}).series for p in (whole, tmp_path / "days.zip")))


def test_definitions_price_an_unknown_contract(tmp_path):
    """Corn: 5,000 bushels quoted in cents, so a quarter is worth 12.50."""
    definitions = (
        "ts_recv,rtype,raw_symbol,currency,min_price_increment,display_factor,"
        "min_price_increment_amount,unit_of_measure_qty\n"
        "2024-01-03T00:00:00Z,19,XYZ,USD,0.25,1,12.5,5000\n"
    )
    paths = [
        saved(tmp_path / "d.csv", definitions),
        saved(tmp_path / "t.dbn", as_dbn(exchange(0, 300), "trades")),
    ]
    instrument = load(paths).info.instrument
    assert (instrument.tick_size, instrument.multiplier, instrument.currency) == (0.25, 50, "USD")


def test_undefined_prices_are_skipped_and_two_venues_refused(tmp_path):
    def quote(venue, action, price, bid):
        level = dbn.BidAskPair(bid, 11 * 10**9, 5, 5)
        return bytes(
            dbn.MBP1Msg(
                venue,
                1,
                START_NS,
                price,
                1,
                dbn.Action(action),
                dbn.Side.BID,
                0,
                START_NS,
                levels=level,
            )
        )

    content = as_dbn([], "mbp-1") + quote(1, "A", 1, dbn.UNDEF_PRICE)
    content += quote(1, "T", dbn.UNDEF_PRICE, 10**10) + quote(1, "T", 11 * 10**9, 10**10)
    market = load(saved(tmp_path / "q.dbn", content))
    assert market.series.bars[["high_ticks", "volume"]].tolist() == [(11, 1)]
    assert "trades with no price, which were skipped: 1" in market.info.warnings[1]
    with pytest.raises(InputError, match="record 4: is from a second venue"):
        load(saved(tmp_path / "q.dbn", content + quote(2, "A", 1, 10**10)))
