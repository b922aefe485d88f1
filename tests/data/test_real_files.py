"""Files from vendors, against facts that were worked out independently."""

import json

import pytest

from fxbt.data.inspection import inspect_files

# Bid and ask bars, and headers in other languages, are not read.
UNREAD = {"exports/fxcm_bidask_EURUSD_H1.csv", "exports/investing_pt_USD_JPY.csv"}


def test_every_bar_file_is_read_as_written(shared):
    checked = 0
    for name, facts in json.loads(shared("data/expected.json").read_text()).items():
        is_bars = facts["kind"] == "bars" or facts["kind"].startswith("dbn/ohlcv")
        if not is_bars or not facts["rows"] or name in UNREAD:
            continue
        found = inspect_files([shared(f"data/{name}")], {})
        prices = [facts["first_close"], facts["last_close"]]
        assert found["rows"] == facts["rows"], name
        assert [found["first_price"], found["last_price"]] == pytest.approx(
            prices[::-1] if facts.get("order") == "descending" else prices, rel=1e-12
        ), name
        checked += 1
    assert checked > 35
