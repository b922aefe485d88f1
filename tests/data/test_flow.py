import numpy as np
import pandas as pd
import pytest

import fxbt
from fxbt.configs.settings import FLOW_FEATURES, FeatureSettings, Instrument
from fxbt.core.errors import InputError
from fxbt.data.features.pipeline import feature_names, feature_stream
from fxbt.model.artifact import load_run
from tests.data.markets import as_dbn, exchange, saved, shown, snapshots_frame
from tests.data.test_features import average, contrast
from tests.helpers import load

STEPS = exchange(1, 6000)
ALL = FeatureSettings(order_flow=FLOW_FEATURES)
QUICK = {
    "config": "smoke",
    "device": "cpu",
    "settings": {"data.bars": "500ms", "train.updates": 20},
}


@pytest.fixture(scope="module")
def book_file(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("book") / "book.dbn", as_dbn(STEPS, "mbp-10"))


@pytest.mark.parametrize(
    ("quote", "ofi"),
    [
        ("100,15,101,10", 5),
        ("100.5,3,101,10", 3),
        ("99,7,101,10", -10),
        ("100,10,102,4", 10),
        ("100,10,100.5,2", -2),
    ],
)
def test_ofi_examples(tmp_path, quote, ofi):
    text = f"time,bid,bid_size,ask,ask_size\n1704283200,100,10,101,10\n1704283201,{quote}\n"
    assert load(saved(tmp_path / "q.csv", text)).series.extra["flow_ofi"].tolist() == [ofi]


def reference(series, volatility):
    """The definitions in docs/guides/events.md, from the exchange's own book."""
    steps, rows, at = [s for s in shown(STEPS) if s.book[1] and s.book[-1]], [], 1

    def flow(side, level):
        old, new = (step.book[side][level : level + 1] for step in steps[at - 1 : at + 1])
        if not (old and new):
            return sum(size for _, size in new) - sum(size for _, size in old)
        move = side * (new[0][0] - old[0][0])
        return new[0][1] * (move >= 0) - old[0][1] * (move <= 0)

    for close_ns in series.bars["close_ns"]:
        row = {"ofi": 0, "deep": 0, 1: 0, -1: 0}
        while at < len(steps) and steps[at].time_ns < close_ns:
            row["ofi"] += flow(1, 0) - flow(-1, 0)
            row["deep"] += sum(flow(1, level) - flow(-1, level) for level in range(10))
            row[steps[at].side] += steps[at].size * (steps[at].action == "T")
            at += 1
        bids, asks = (np.array(steps[at - 1].book[side][:10]) for side in (1, -1))
        mid = (bids[0, 0] + asks[0, 0]) / 2
        for name, (prices, sizes) in (("bid", bids.T), ("ask", asks.T)):
            row |= {name: prices[0], f"{name}s": sizes[0], f"{name}_depth": sizes.sum()}
            row[f"{name}_slope"] = sizes.sum() / np.average(abs(prices - mid), weights=sizes)
        rows.append(row)
    m = pd.DataFrame(rows)

    # Volume measured in buckets, against imbalance: each whole number ends a bucket.
    buckets = (m[1] + m[-1]) / average(m[1] + m[-1], 1440)
    clock, lean = (np.r_[0, v.cumsum()] for v in (buckets, buckets * contrast(m[1], m[-1])))
    imbalances = abs(np.diff(np.interp(np.arange(int(clock[-1]) + 1), clock, lean)))
    microprice = (m.bid * m.asks + m.ask * m.bids) / (m.bids + m.asks)
    in_ticks = {
        "ofi": m.ofi / average((m.bids + m.asks) / 2, 120),
        "deep_ofi": m.deep / average((m.bid_depth + m.ask_depth) / 2, 120),
        "microprice_offset": microprice - (m.bid + m.ask) / 2,
        "spread": m.ask - m.bid,
    }
    return {name: (ticks / volatility).clip(-20, 20) for name, ticks in in_ticks.items()} | {
        "depth_imbalance": contrast(m.bid_depth, m.ask_depth),
        "book_slope": contrast(m.bid_slope, m.ask_slope),
        "trade_imbalance": contrast(m[1], m[-1]),
        "vpin": [imbalances[: int(done)][-50:].mean() for done in clock[1:]],
    }


def test_features_match_their_definitions_in_any_chunks(book_file):
    series, instrument = load(book_file, data={"bars": "2s"}).series, Instrument(tick_size=1)
    values, volatility = feature_stream(instrument, ALL).advance(series)
    expected = reference(series, volatility)
    for name in FLOW_FEATURES:
        found = values[:, feature_names(ALL).index(name)]
        np.testing.assert_allclose(found, expected[name], 1e-5, 1e-6, err_msg=name)
        assert found.std() > 0
    stream = feature_stream(instrument, ALL)
    assert (
        np.concatenate([stream.advance(c)[0] for c in series.split(7)]).tobytes()
        == values.tobytes()
    )


@pytest.mark.parametrize(
    ("content", "features"),
    [
        (as_dbn(STEPS, "trades"), ("trade_imbalance", "vpin")),
        (snapshots_frame(STEPS, 1), ("ofi", "microprice_offset", "spread")),
        (snapshots_frame(STEPS, 1).filter(regex="time|price"), ("spread",)),
        (as_dbn(STEPS, "mbo"), FLOW_FEATURES),
    ],
    ids=["trades", "quotes", "no sizes", "orders"],
)
def test_a_model_takes_the_features_that_its_data_can_give(tmp_path, content, features):
    run = fxbt.train(saved(tmp_path / "events", content), out=tmp_path / "run", **QUICK)
    assert load_run(run.path).settings.features.order_flow == features


def test_a_model_brings_its_bars_and_refuses_data_without_its_features(tmp_path, book_file):
    run = fxbt.train(book_file, out=tmp_path / "run", **QUICK)
    onnx = fxbt.export(run, out=tmp_path / "model.onnx")
    tested = [fxbt.backtest(book_file, model=model, device="cpu").summary for model in (run, onnx)]
    assert tested[0]["ledger_sha256"] == tested[1]["ledger_sha256"]
    assert tested[1]["instruments"]["XYZ"]["making"]["bars"] == "500ms"
    trades = saved(tmp_path / "trades.dbn", as_dbn(STEPS, "trades"))
    for data in (trades, fxbt.load(trades, settings={"data.bars": "500ms"})):
        with pytest.raises(InputError, match="cannot give the order-flow features ofi, deep_ofi"):
            fxbt.backtest(data, model=onnx)
    with pytest.raises(InputError, match="has 1m bars, not 500ms"):
        fxbt.backtest(fxbt.load(book_file), model=onnx)
    with pytest.raises(InputError, match="features spread, which need quotes"):
        fxbt.train(trades, out=tmp_path / "other", settings={"features.order_flow": "spread"})
