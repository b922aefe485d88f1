import numpy as np
import pandas as pd
import pytest

from fxbt.configs.settings import FeatureSettings, Instrument
from fxbt.core.errors import InputError
from fxbt.data.features.pipeline import feature_names, feature_stream
from fxbt.data.market import BarSeries
from tests.helpers import make_bars, random_bars


def features_of(bars):
    values, _ = feature_stream(Instrument(), FeatureSettings()).advance(BarSeries(bars, {}))
    return pd.DataFrame(values, columns=feature_names(FeatureSettings()))


def stream_with_x():
    return feature_stream(Instrument(session="cme"), FeatureSettings(("x",)))


def average(values, span, skip_first=False):
    result, mean = [], 0.0
    for index, value in enumerate(values):
        mean += max(2 / (span + 1), 1 / max(1, index + 1 - skip_first)) * (value - mean)
        result.append(mean)
    return pd.Series(result)


def contrast(a, b):
    return ((a - b) / (a + b)).fillna(0)


def reference(bars):
    """The definitions in docs/guides/data.md, in pandas."""
    high, low, close = (
        pd.Series(bars[f"{name}_ticks"] + bars["adjust_ticks"]) for name in ("high", "low", "close")
    )
    move, volume = close.diff().fillna(0), pd.Series(bars["volume"])
    deviation = {span: average(move**2, span, True) ** 0.5 for span in (15, 120, 1440)}
    volatility = deviation[120].clip(lower=0.25)

    def sigmas(ticks, bars):
        return (ticks / volatility.shift(fill_value=0.25) / bars**0.5).clip(-20, 20)

    out = {
        f"return_{n}": sigmas(close - close.shift(n, fill_value=close[0]), n)
        for n in (1, 5, 15, 60, 240)
    }
    for span in (5, 20, 60, 240):
        out[f"average_distance_{span}"] = sigmas(
            close - close.ewm(span=span, adjust=False).mean(), span
        )
    out["volatility_short"] = contrast(deviation[15], deviation[120])
    out["volatility_long"] = contrast(deviation[120], deviation[1440])
    out["tick_over_volatility"] = 1 / volatility
    out["range"] = sigmas(high - low, 1)
    out["close_in_range"] = contrast(close - low, high - close)
    out["volume_short"], out["volume_long"] = (
        contrast(volume, average(volume, n)) for n in (20, 1440)
    )
    turns = bars["open_ns"] % (86_400 * 10**9) / (86_400 * 10**9)
    for name, x in (("session_sine", turns), ("session_cosine", (turns + 0.25) % 1)):
        out[name] = np.where(x < 0.5, 16 * x * (0.5 - x), 16 * (x - 0.5) * (x - 1))
    up, down = high.diff().fillna(0), -low.diff().fillna(0)
    balance = contrast(
        *(average(a.where((a > b) & (a > 0), 0), 27, True) for a, b in ((up, down), (down, up)))
    )
    out["adx"], out["directional_balance"] = average(balance.abs(), 27, True), balance
    for name, side in (("cusum_up", 1), ("cusum_down", -1)):
        sums = [0]
        for t, shock in enumerate(sigmas(move, 1)):
            sums.append(np.clip(sums[-1] + side * shock * (t > 15) - 0.25, 0, 20))
        out[name] = sums[1:]
    return pd.DataFrame(out)


@pytest.fixture
def bars():
    return random_bars(np.random.default_rng(0), 1601, rolls=3, start_ticks=0)


def test_features_match_their_definitions(bars):
    pd.testing.assert_frame_equal(features_of(bars), reference(bars), False, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("size", [1, 255, 1000])
def test_chunks_and_restarts_change_no_bit_and_later_bars_no_feature(bars, size):
    series = BarSeries(bars, {"x": np.arange(len(bars)) / 7})
    parts, saved = [], stream_with_x().state
    for first in range(0, len(bars), size):
        stream = stream_with_x()
        stream.state = [part.copy() for part in saved]
        parts.append(stream.advance(series[first : first + size]))
        saved = stream.state
    whole = stream_with_x().advance(series)
    for index in range(2):
        assert np.concatenate([part[index] for part in parts]).tobytes() == whole[index].tobytes()
    assert whole[0][:, -1].tolist() == series.extra["x"].astype(np.float32).tolist()


def test_a_roll_is_not_a_return():
    bars = make_bars((5000,) * 4, (5050,) * 4)
    bars[["contract", "adjust_ticks"]][1] = (1, -50)
    assert features_of(bars)["return_1"].tolist() == [0, 0]


def test_a_dead_market_and_then_a_jump_through_zero_stay_bounded():
    values = features_of(make_bars(*[(0,) * 4] * 3000, (-(10**12),) * 4)).to_numpy()
    assert np.abs(values).max() == 20


def test_a_missing_extra_value_is_refused():
    chunk = BarSeries(make_bars((1,) * 4), {"x": np.array([np.nan])})
    with pytest.raises(InputError, match="x at 2023-11-14T22:14:00Z"):
        stream_with_x().advance(chunk)
