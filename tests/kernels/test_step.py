"""The fill and accounting rules, one small case each. Prices are in ticks of 1 unless set."""

import numpy as np
import pytest

from fxbt.errors import InputError
from fxbt.kernels.actions import ActionSpace
from fxbt.kernels.ledger import Ledger
from fxbt.kernels.records import LIQUIDITIES, REASONS
from tests.helpers import make_bars, make_settings, make_table

AT_100 = (100, 100, 100, 100)


def fills_of(steps):
    return [
        (f["lots"], f["price_halfticks"] / 2, LIQUIDITIES[f["liquidity"]], REASONS[f["reason"]])
        for f in steps.fills
    ]


def follow(device, bars, target_lots, **sections):
    return Ledger(device, make_settings(**sections)).advance(bars, np.array(target_lots))


def test_a_decision_fills_at_the_next_open_and_the_last_one_never(device):
    bars = make_bars((100, 110, 100, 110), (111, 111, 111, 111))
    steps = follow(device, bars, [1, -1])
    assert fills_of(steps) == [(1, 111, "taker", "signal")]
    assert steps.fills["open_ns"].tolist() == [bars["open_ns"][1]]


def test_a_market_order_pays_exactly_half_the_spread_plus_slippage(device):
    costs = {"spread_ticks": 1, "slippage_ticks": 2}
    steps = follow(device, make_bars(*[AT_100] * 3), [1, 0, 0], costs=costs)
    assert [fill[:2] for fill in fills_of(steps)] == [(1, 102.5), (-1, 97.5)]


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("kind", "offset", "costs", "bar", "expected"),
    [
        ("limit", 0, {}, (101, 102, 100, 101), None),  # a touch is not a fill
        ("limit", 0, {}, (100, 102, 100, 101), None),  # nor is opening on the price
        ("limit", 0, {}, (101, 102, 99, 101), (100, "maker")),
        ("limit", 2, {}, (101, 102, 98, 101), None),
        ("limit", 2, {}, (101, 102, 90, 101), (98, "maker")),
        ("limit", 0, {}, (95, 97, 94, 96), (95, "taker")),  # through the whole bar: the open
        ("limit", 0, {"slippage_ticks": 8}, (95, 97, 94, 96), (100, "taker")),  # never worse
        ("limit", 0, {"spread_ticks": 10}, (101, 102, 96, 101), None),  # the ask stayed above
        ("limit", 0, {"spread_ticks": 10}, (101, 102, 95, 101), (100, "maker")),
        ("ioc", 2, {"spread_ticks": 1}, (102, 105, 90, 100), (102.5, "taker")),
        ("ioc", 2, {"spread_ticks": 1}, (103, 105, 90, 100), None),  # it does not wait for the low
        ("ioc", 2, {"slippage_ticks": 3}, AT_100, None),
    ],
)
def test_priced_orders(device, side, kind, offset, costs, bar, expected):
    """Cases are written for a buyer, and mirrored about 100 for a seller."""
    if side < 0:
        bar = tuple(200 - bar[index] for index in (0, 2, 1, 3))
    space = ActionSpace(3, (kind,), (offset,))
    hold = [(level, 0, 0) for level in range(3)]
    table = make_table(device, space, [[(1 + side, 0, 0)] * 3, hold, hold])
    # The last bar would fill any order that outlived its own.
    bars = make_bars(AT_100, bar, (100, 200, 0, 100))
    fills = fills_of(Ledger(device, make_settings(costs=costs)).advance(bars, table))
    wanted = [(side, 100 + side * (expected[0] - 100), expected[1], "signal")] if expected else []
    assert fills == wanted


def test_a_reversal_is_one_fill_and_profit_is_on_the_old_position(device):
    steps = follow(
        device,
        make_bars(AT_100, AT_100, (90, 90, 90, 90)),
        [-2, 1, 1],
        instrument={"lot_size": 0.5},
        costs={"fee_per_unit": 1},
    )
    assert steps.fills["lots"].tolist() == [-2, 3]
    assert steps.fills["fee"].tolist() == [1, 1.5]
    assert steps.marks["equity"][-1] == 100_000 + 10 - 2.5


def test_multiplier_and_fee(device):
    steps = follow(
        device,
        make_bars(AT_100, AT_100, (104, 104, 104, 104)),
        [1, 0, 0],
        instrument={"tick_size": 0.25, "multiplier": 50},
        costs={"fee_per_unit": 2.5},
    )
    assert steps.marks["equity"][-1] == 100_045


def test_negative_prices_earn_and_pay_positive_fees(device):
    steps = follow(
        device,
        make_bars((-1000,) * 4, (-1000,) * 4, (-500,) * 4),
        [1, 0, 0],
        instrument={"tick_size": 0.01, "multiplier": 1000},
        costs={"fee_rate": 0.001},
    )
    assert steps.fills["fee"].tolist() == [10, 5]
    assert steps.marks["equity"][-1] == 100_000 + 5000 - 15


def test_a_roll_costs_two_fills_and_earns_nothing(device):
    bars = make_bars((5000,) * 4, (5000,) * 4, (5050,) * 4)
    bars[["contract", "adjust_ticks", "roll_open_ticks"]][2] = (1, -50, 5000)
    steps = follow(device, bars, [1, 1, 1], costs={"fee_per_unit": 1, "spread_ticks": 1})
    assert fills_of(steps)[1:] == [(-1, 4999.5, "taker", "roll"), (1, 5050.5, "taker", "roll")]
    assert steps.fills["contract"].tolist() == [0, 0, 1]
    assert np.diff(steps.marks["equity"]).tolist() == [-1.5, -3]


def test_an_open_position_is_marked_not_liquidated(device):
    bars, costs = make_bars(AT_100, AT_100, (103,) * 4), {"fee_per_unit": 1}
    assert follow(device, bars, [1, 1, 1], costs=costs).marks["equity"][-1] == 100_002
    assert follow(device, bars, [1, 0, 0], costs=costs).marks["equity"][-1] == 100_001


def test_overflow_of_one_fill_is_an_error(device):
    with pytest.raises(InputError, match="overflow"):
        follow(device, make_bars(*[(10**9,) * 4] * 2), [10**12] * 2, account={"max_position": 1e12})


def test_overflow_of_a_running_total_is_an_error(device):
    bars, lots = make_bars(*[(2**24,) * 4] * 200), 2**30
    account = {"max_position": lots}
    assert len(follow(device, bars[:20], [lots, -lots] * 10, account=account).fills) == 19
    with pytest.raises(InputError, match="overflow"):
        follow(device, bars, [lots, -lots] * 100, account=account)


def test_a_target_beyond_the_largest_position_is_refused(device):
    with pytest.raises(InputError, match="22:15:00Z, the strategy gave no valid action"):
        follow(device, make_bars(*[AT_100] * 3), [1, 2, 1])
