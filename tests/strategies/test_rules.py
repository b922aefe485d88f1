from fractions import Fraction

import numpy as np
import pytest

from fxbt.data.market import BarSeries
from fxbt.engine.backtest import run_backtest
from fxbt.kernels.records import ACTION
from fxbt.kernels.sim.actions import ActionSpace, ActionTable
from fxbt.strategies.assignment import parse_strategy
from fxbt.strategies.vote import Vote
from tests.helpers import make_context, make_settings, random_bars


def sma(closes, _highs, _lows, _held, fast, slow):
    if len(closes) < max(fast, slow):
        return 0
    return 1 if Fraction(sum(closes[-fast:]), fast) > Fraction(sum(closes[-slow:]), slow) else -1


def breakout(closes, highs, lows, held, entry, exit):
    def beyond(window):
        if len(closes) <= window:
            return 0
        return (closes[-1] > max(highs[-window - 1 : -1])) - (
            closes[-1] < min(lows[-window - 1 : -1])
        )

    return beyond(entry) or (0 if beyond(exit) == -held else held)


def meanrev(closes, _highs, _lows, held, window, entry, exit):
    if len(closes) < window:
        return 0
    mean = Fraction(sum(closes[-window:]), window)
    variance, distance = sum((c - mean) ** 2 for c in closes[-window:]) / window, closes[-1] - mean
    if distance**2 > Fraction(entry) ** 2 * variance:
        return -1 if distance > 0 else 1
    return 0 if held * distance >= 0 or distance**2 <= Fraction(exit) ** 2 * variance else held


@pytest.mark.parametrize("chunk_bars", [1, 9, 500])
@pytest.mark.parametrize(
    ("rule", "values"),
    [
        (sma, {"fast": 2, "slow": 10}),
        (sma, {"fast": 7, "slow": 3}),
        (breakout, {"entry": 12, "exit": 3}),
        (breakout, {"entry": 1, "exit": 40}),
        (meanrev, {"window": 15, "entry": 1.5, "exit": 0}),
        (meanrev, {"window": 6, "entry": 1, "exit": 0.5}),
    ],
)
def test_rules_match_their_definitions(device, rule, values, chunk_bars):
    # Prices this high make the running sums of squares wrap around.
    bars = random_bars(np.random.default_rng(1), 300, rolls=4, start_ticks=2**40)
    series = [
        (bars[f"{n}_ticks"] + bars["adjust_ticks"]).tolist() for n in ("close", "high", "low")
    ]
    expected = [0]
    for t in range(1, len(bars)):
        expected.append(rule(*(prices[:t] for prices in series), expected[-1], **values))

    context = make_context(make_settings())
    spec = f"{rule.__name__}:" + ",".join(f"{key}={value}" for key, value in values.items())
    strategy = parse_strategy(spec).build(context, device, None, {})
    history = run_backtest([context], [BarSeries(bars, {}).split(chunk_bars)], [strategy], device)
    assert history.legs[0].position_lots.tolist() == expected
    assert {-1, 1} <= set(expected)


@pytest.mark.parametrize(
    ("votes", "held", "expected"),
    [
        ([4, 0, 3], 2, (3, 2)),  # the median, traded as its voter says
        ([4, 4, 0], 2, (4, 0)),
        ([4, 0], 2, (2, 0)),  # a split holds
        ([4, 3], 2, (3, 1)),  # as far as both would go
        ([1, 255, 1], 2, (255, 0)),  # a broken agent is not outvoted
    ],
)
def test_vote(device, votes, held, expected):
    class Voter:
        def __init__(self, order, exposure):
            self.action = np.array([(exposure, order, 0, held)], ACTION)

        def decide(self, _):
            return ActionTable(ActionSpace(5, ("market",), (0,)), device.upload(self.action))

    table = Vote([Voter(*vote) for vote in enumerate(votes)], device).decide(None)
    assert device.download(table.actions, ACTION)[["exposure", "order"]].tolist() == [expected]
