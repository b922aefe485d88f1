"""`fxbt data download`, through the vendors' real clients."""

import shutil
from pathlib import Path

import pyarrow.parquet
import pytest

import fxbt
from tests.vendors.servers import HOUR_MS, KEY, MINUTE_MS, ms, price_at

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def crypto(exchanges, tmp_path):
    def download(exchange="binance", symbol="BTC/USDT", start="2023-01-25", out="out", **more):
        given = {"exchange": exchange, "symbol": symbol, "start": start, "url": exchanges.url}
        return fxbt.download("ccxt", **given, out=tmp_path / out, **more)

    return download


@pytest.fixture
def futures(history, tmp_path):
    def download(start="2022-12-01", symbol="NQH3", **more):
        given = {"dataset": "GLBX.MDP3", "symbol": symbol, "start": start, "url": history.url}
        return fxbt.download("databento", **given, out=tmp_path / "out", **{"max_cost": 99} | more)

    return download


def stored_times(folder):
    tables = [pyarrow.parquet.read_table(path) for path in sorted(folder.glob("*.parquet"))]
    return pyarrow.concat_tables(tables)["timestamp"].cast("int64").to_pylist()


def bars_in(folder, **more):
    return fxbt.backtest(folder, strategy="hold", device="cpu", **more).summary["bars"]


@pytest.mark.parametrize(
    ("exchange", "symbol"), [("binance", "BTC/USDT"), ("okx", "BTC/USDT:USDT")]
)
def test_every_closed_candle_comes_once_whichever_way_the_pages_run(
    crypto, exchanges, tmp_path, exchange, symbol
):
    exchanges.holes = [(ms("2023-02-01"), ms("2023-02-15"))]  # longer than a page of OKX
    summary = crypto(exchange, symbol, "2022-12-30", bars="1h")
    expected = exchanges.times(0, ms("2023-03-02T09:00"), HOUR_MS)
    assert stored_times(tmp_path / "out") == expected
    last = pyarrow.parquet.read_table(summary["files"][-1]).to_pylist()[-1]
    assert (last["symbol"], last["close"]) == ("BTCUSDT", price_at(expected[-1]))
    assert summary["warnings"] == [
        f"{exchange} gave nothing for {symbol} from 2022-12-30T00:00:00Z to 2023-01-20T00:00:00Z, "
        "and in 1 other spans"
    ]
    assert bars_in(tmp_path / "out") == len(expected)


def test_a_second_run_fetches_only_what_is_missing(crypto, exchanges, tmp_path):
    crypto(start="2023-02-27", end="2023-02-28T12:00")
    assert len(exchanges.asked("klines")) == 3
    assert crypto(start="2023-02-27", end="2023-02-28T12:00")["files"] == []
    assert len(exchanges.asked("klines")) == 3

    crypto(start="2023-02-26T23:00")
    exchanges.frozen_ms += 5 * MINUTE_MS
    exchanges.requests.clear()
    crypto(start="2023-02-26T23:00")
    (asked,) = exchanges.asked("klines")
    assert (int(asked["startTime"]), asked["limit"]) == (ms("2023-03-02T10:20"), "5")
    span = ms("2023-02-26T23:00"), ms("2023-03-02T10:25")
    assert stored_times(tmp_path / "out") == list(range(*span, MINUTE_MS))
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 2  # one for each month


def test_a_candle_that_the_exchange_is_late_with_is_asked_for_again(crypto, exchanges, tmp_path):
    exchanges.holes = [(ms("2023-03-02T10:18"), ms("2023-03-03"))]
    crypto(start="2023-03-02T10:00")
    exchanges.holes = []
    assert not crypto(start="2023-03-02T10:00")["warnings"]
    assert len(stored_times(tmp_path / "out")) == 20


def test_an_exchange_that_keeps_only_its_last_candles_is_found_out(crypto, tmp_path):
    (warning,) = crypto("kraken", "BTC/USD", "2023-03-01T20:00")["warnings"]
    assert "from 2023-03-01T20:00:00Z to 2023-03-01T22:21:00Z" in warning
    assert len(stored_times(tmp_path / "out")) == 719


@pytest.mark.parametrize("exchange", ["binance", "okx"])
def test_funding_rates_make_one_file_that_a_backtest_charges(crypto, exchanges, tmp_path, exchange):
    perpetual = {"exchange": exchange, "symbol": "BTC/USDT:USDT"}
    crypto(**perpetual, start="2023-02-26", funding=True, out="rates")
    crypto(**perpetual, start="2023-01-20", end="2023-01-22", funding=True, out="rates")
    (file,) = (tmp_path / "rates").glob("*.parquet")
    hours = [at // HOUR_MS * HOUR_MS for at in stored_times(file.parent)]
    assert hours == exchanges.times(0, exchanges.now_ms, 8 * HOUR_MS) and len(hours) > 100
    crypto(**perpetual, bars="1h")
    free, charged = (
        fxbt.backtest(tmp_path / "out", strategy="hold", device="cpu", funding=own).summary[
            "net_pnl"
        ]
        for own in (None, file.parent)
    )
    assert charged < free


def test_a_rate_limit_is_waited_out_and_a_failure_keeps_what_was_done(crypto, exchanges, tmp_path):
    limited = 429, {"Retry-After": "1"}, {"code": -1003, "msg": "Too many requests."}
    exchanges.mishaps = [limited, None, (400, {}, {"code": -1100, "msg": "Illegal characters."})]
    with pytest.raises(fxbt.FeedError, match="Illegal characters"):
        crypto(bars="1h")
    first, second, _ = (at for path, _, at in exchanges.requests if path.endswith("klines"))
    assert second - first >= 1
    assert stored_times(tmp_path / "out")[-1] == ms("2023-01-31T23:00")
    exchanges.mishaps = [(418, {"Retry-After": "86400"}, {"code": -1003, "msg": "Banned."})]
    with pytest.raises(fxbt.FeedError, match="wait of 86400 s"):
        crypto(bars="1h")
    exchanges.mishaps = [(200, {}, b"<html>We will be back soon</html>")]
    assert not crypto(bars="1h")["warnings"]
    assert stored_times(tmp_path / "out") == exchanges.times(
        ms("2023-01-25"), ms("2023-03-02T09"), HOUR_MS
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"exchange": "binanse"}, "did you mean binance"),
        ({"symbol": "BTCUSDT"}, "did you mean BTC/USDT"),
        ({"symbol": ["BTC/USDT", "BTC/USDT:USDT"]}, "are both BTCUSDT"),
        ({"bars": "1M"}, "has no 1M bars"),
        ({"funding": True}, "not a perpetual"),
        ({"start": "2023-03-03"}, "nothing has closed"),
        ({"start": "2023-01-01", "end": "2023-01-02"}, "there are none of BTC/USDT"),
        ({"schema": "mbo"}, "--schema is not for ccxt"),
    ],
)
def test_a_request_that_cannot_be_met_names_its_cause(crypto, given, cause):
    with pytest.raises(fxbt.InputError, match=cause):
        crypto(**given)


def test_a_folder_holds_one_kind_of_data_and_spares_other_files(crypto, tmp_path):
    crypto(start="2023-03-02")
    with pytest.raises(fxbt.InputError, match="holds binance 1m bars, not binance 1h"):
        crypto(bars="1h")
    with pytest.raises(fxbt.InputError, match="would mix"):
        crypto(symbol="BTC/USDT:USDT")
    with pytest.raises(fxbt.InputError, match="has other files"):
        crypto(out=".")


def test_a_folder_of_version_1_is_extended(crypto, exchanges, tmp_path):
    shutil.copytree(STORED / "download-v1", tmp_path / "out")
    crypto(start="2023-01-19T23:00", end="2023-01-20T00:20")
    assert [own["limit"] for own in exchanges.asked("klines")] == ["10"]
    assert len(stored_times(tmp_path / "out")) == 20


def test_nothing_is_bought_until_its_cost_is_allowed(history, spawn, tmp_path):
    what = (
        "--dataset",
        "GLBX.MDP3",
        "--symbol",
        "NQH3",
        "--start",
        "2023-02-01",
        "--end",
        "2023-03-01",
    )
    command = (
        "data",
        "download",
        "databento",
        *what,
        "--url",
        history.url,
        "--out",
        tmp_path / "out",
    )
    for more in [(), ("--max-cost", 6.71)]:
        refused = spawn(*command, *more)
        assert refused.status() == 2
        assert "quotes $6.72" in refused.text and "--max-cost 6.72" in refused.text
    assert not history.asked("get_range")
    assert spawn(*command, "--max-cost", 6.72, "--json").json()["cost_usd"] == 6.72
    assert spawn(*command, "--json").json()["cost_usd"] == 0
    assert len(history.asked("get_range")) == 1


def test_databento_is_paged_by_month_up_to_its_last_whole_bar(futures, history, tmp_path):
    summary = futures()
    assert (len(history.asked("get_range")), len(summary["files"])) == (4, 3)  # December is empty
    assert summary["end"] == "2023-03-02T10:00:00Z" and not summary["warnings"]
    assert bars_in(tmp_path / "out") == 41 * 24 + 10
    history.end = "2023-03-02T13:00:00.000000000Z"
    assert futures()["cost_usd"] == 0.03
    assert len(history.asked("get_range")) == 5
    assert bars_in(tmp_path / "out") == 41 * 24 + 13


@pytest.mark.parametrize(
    "cut",
    [lambda body: (200, {"Content-Length": len(body)}, body[:-40]), lambda body: body[:-40]],
    ids=["the connection", "the file"],
)
def test_a_cut_download_leaves_no_file_and_is_not_bought_again_unasked(
    futures, history, tmp_path, cut
):
    history.mishaps = [None, (429, {"Retry-After": "0"}, {"detail": "Too many requests"}), cut]
    with pytest.raises(fxbt.FeedError, match="run this again"):
        futures("2023-01-01")
    assert len(history.asked("get_range")) == 3
    assert len(list((tmp_path / "out").iterdir())) == 2  # January, and the record of the source
    assert futures("2023-01-01")["cost_usd"] == pytest.approx((29 * 24 + 10) / 100)
    assert bars_in(tmp_path / "out") == 41 * 24 + 10


def test_databentos_warnings_and_empty_answers_are_passed_on(futures, history):
    history.mishaps = [
        lambda body: (200, {"X-Warning": '["Warning: 2023-02-03 is degraded"]'}, body)
    ]
    assert futures("2023-02-01")["warnings"] == ["2023-02-03 is degraded"]
    for symbol in ("NQH9", "NQZ1"):  # one with no trades, and one that is not listed
        with pytest.raises(fxbt.FeedError, match=f"has nothing of {symbol}"):
            futures("2023-02-01", symbol)
    with pytest.raises(fxbt.InputError, match="has this from 2010-06-06"):
        futures("2024-01-01")


def test_keys_come_from_the_environment_and_are_never_shown(
    futures, crypto, exchanges, tmp_path, monkeypatch, caplog
):
    caplog.set_level("DEBUG", "fxbt")
    assert KEY not in str(futures("2023-03-01")) + caplog.text
    assert not any(KEY.encode() in path.read_bytes() for path in (tmp_path / "out").iterdir())
    monkeypatch.setenv("DATABENTO_API_KEY", "db-wrong")
    with pytest.raises(fxbt.FeedError, match=r"failed for \*\*\*\.; check DATABENTO_API_KEY"):
        futures()
    monkeypatch.delenv("DATABENTO_API_KEY")
    with pytest.raises(fxbt.InputError, match="set the environment variable"):
        futures()
    monkeypatch.setenv("FXBT_CCXT_PASSWORD", "hunter2")
    exchanges.mishaps = [(401, {}, {"code": -2014, "msg": "hunter2 is wrong"})]
    with pytest.raises(fxbt.FeedError, match=r"\*\*\* is wrong"):
        crypto(out="coins")
