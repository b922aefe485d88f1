"""The fill and accounting rules, one small case each. Prices are in ticks of 1 unless set."""

import numpy as np
import pytest

from fxbt.core.errors import InputError
from fxbt.kernels.records import LIQUIDITIES, REASONS
from fxbt.kernels.sim.actions import ActionSpace
from tests.helpers import advance, make_bars, make_settings, make_table

AT_100 = (100, 100, 100, 100)


def fills_of(result):
    return [
        (f["lots"], f["price_halfticks"] / 2, LIQUIDITIES[f["liquidity"]], REASONS[f["reason"]])
        for f in result.fills
    ]


def follow(device, bars, target_lots, **sections):
    """Backtests a strategy that asks for these positions, one at each close."""
    settings = make_settings(**sections)
    return advance(device, settings, bars, np.array(target_lots) / settings.max_lots)


def test_a_decision_fills_at_the_next_open_and_the_last_one_never(device):
    bars = make_bars((100, 110, 100, 110), (111, 111, 111, 111))
    result = follow(device, bars, [1, -1])
    assert fills_of(result) == [(1, 111, "taker", "signal")]
    assert result.fills["open_ns"].tolist() == [bars["open_ns"][1]]


def test_a_market_order_pays_exactly_half_the_spread_plus_slippage(device):
    costs = {"spread_ticks": 1, "slippage_ticks": 2}
    result = follow(device, make_bars(*[AT_100] * 3), [1, 0, 0], costs=costs)
    assert [fill[:2] for fill in fills_of(result)] == [(1, 102.5), (-1, 97.5)]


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
    space = ActionSpace(3, (kind,), (offset,))
    hold = [(level, 0, 0) for level in range(3)]
    table = make_table(device, space, [[(1 + side, 0, 0)] * 3, hold, hold])
    # The last bar would fill any order that outlived its own.
    bars = make_bars(AT_100, mirrored(bar, side), (100, 200, 0, 100))
    fills = fills_of(advance(device, make_settings(costs=costs), bars, table))
    wanted = [(side, 100 + side * (expected[0] - 100), expected[1], "signal")] if expected else []
    assert fills == wanted


def test_a_reversal_is_one_fill_and_profit_is_on_the_old_position(device):
    result = follow(
        device,
        make_bars(AT_100, AT_100, (90, 90, 90, 90)),
        [-2, 1, 1],
        instrument={"lot_size": 0.5},
        costs={"fee_per_unit": 1},
    )
    assert result.fills["lots"].tolist() == [-2, 3]
    assert result.fills["fee"].tolist() == [1, 1.5]
    assert result.marks["equity"][-1] == 100_000 + 10 - 2.5


def test_multiplier_and_fee(device):
    result = follow(
        device,
        make_bars(AT_100, AT_100, (104, 104, 104, 104)),
        [1, 0, 0],
        instrument={"tick_size": 0.25, "multiplier": 50},
        costs={"fee_per_unit": 2.5},
    )
    assert result.marks["equity"][-1] == 100_045


def test_negative_prices_earn_and_pay_positive_fees(device):
    result = follow(
        device,
        make_bars((-1000,) * 4, (-1000,) * 4, (-500,) * 4),
        [1, 0, 0],
        instrument={"tick_size": 0.01, "multiplier": 1000},
        costs={"fee_rate": 0.001},
    )
    assert result.fills["fee"].tolist() == [10, 5]
    assert result.marks["equity"][-1] == 100_000 + 5000 - 15


def test_a_roll_costs_two_fills_and_earns_nothing(device):
    bars = make_bars((5000,) * 4, (5000,) * 4, (5050,) * 4)
    bars[["contract", "adjust_ticks", "roll_open_ticks"]][2] = (1, -50, 5000)
    result = follow(device, bars, [1, 1, 1], costs={"fee_per_unit": 1, "spread_ticks": 1})
    assert fills_of(result)[1:] == [(-1, 4999.5, "taker", "roll"), (1, 5050.5, "taker", "roll")]
    assert result.fills["contract"].tolist() == [0, 0, 1]
    assert np.diff(result.marks["equity"]).tolist() == [-1.5, -3]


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


STOP_AND_TARGET = {"stop_ticks": 5, "target_ticks": 5}


def mirrored(bar, side):
    return bar if side > 0 else tuple(200 - bar[index] for index in (0, 2, 1, 3))


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("bar", "expected"),
    [
        ((100, 105, 96, 100), None),  # a target is a limit order: a touch is not enough
        ((100, 106, 96, 100), (105, "maker", "target")),
        ((100, 101, 95, 100), (94, "taker", "stop")),  # a touch triggers a stop
        ((98, 98, 90, 90), (94, "taker", "stop")),  # whatever the close
        ((0, 100, 0, 100), (-1, "taker", "stop")),  # a gap fills at the open
        ((100, 106, 94, 100), (94, "taker", "stop")),  # the stop wins a bar that holds both
        ((93, 106, 92, 100), (92, "taker", "stop")),
        ((107, 108, 94, 100), (106, "taker", "target")),  # unless the open comes first
    ],
)
def test_stops_and_targets(device, side, bar, expected):
    """Long from 100, with a tick of slippage."""
    bars = make_bars(AT_100, mirrored((99,) * 4, side), mirrored(bar, side))
    result = follow(device, bars, [side] * 3, risk=STOP_AND_TARGET, costs={"slippage_ticks": 1})
    exits = [(-side, 100 + side * (expected[0] - 100), *expected[1:])] if expected else []
    assert fills_of(result) == [(side, 100, "taker", "signal"), *exits]


def test_a_stop_is_live_on_its_entry_bar_and_then_blocks_that_side(device):
    bars = make_bars(AT_100, (100, 101, 94, 99), *[AT_100] * 4)
    result = follow(device, bars, [1, 1, 1, 0, 1, 1], risk=STOP_AND_TARGET)
    assert [fill[::3] for fill in fills_of(result)] == [(1, "signal"), (-1, "stop"), (1, "signal")]
    assert result.marks["position_lots"].tolist() == [0, 0, 0, 0, 0, 1]


def test_a_stop_counts_from_the_average_entry(device):
    bars = make_bars(AT_100, AT_100, (104,) * 4, (104, 104, 97, 104))
    result = follow(device, bars, [1, 2, 2, 2], risk={"stop_ticks": 5}, account={"max_position": 2})
    assert fills_of(result)[-1] == (-2, 97, "taker", "stop")


@pytest.mark.parametrize(("close", "reasons"), [(100, ["signal"]), (104, ["signal", "target"])])
def test_a_high_that_may_have_come_before_the_entry_is_no_target(device, close, reasons):
    space = ActionSpace(3, ("limit",), (2,))
    table = make_table(device, space, [[(2, 0, 0)] * 3] * 2)
    bars = make_bars(AT_100, (100, 120, 97, close))
    result = advance(device, make_settings(risk={"target_ticks": 5}), bars, table)
    assert [fill[3] for fill in fills_of(result)] == reasons


def test_a_maker_pays_the_maker_fee(device):
    table = make_table(device, ActionSpace(3, ("limit",), (0,)), [[(2, 0, 0)] * 3] * 2)
    settings = make_settings(costs={"fee_rate": 0.01, "maker_fee_rate": -0.005})
    result = advance(device, settings, make_bars(AT_100, (101, 101, 99, 100)), table)
    assert (result.fills["fee"].tolist(), result.marks["equity"][-1]) == ([-0.5], 100_000.5)


def test_a_volume_cap_fills_part_of_an_order(device):
    bars = make_bars(*[AT_100] * 5)
    bars["volume"] = [999, 39, 0, 40, 999]
    result = follow(
        device, bars, [10] * 5, account={"max_position": 10}, costs={"max_volume_share": 0.1}
    )
    assert result.fills["lots"].tolist() == [3, 4, 3]
    assert result.interventions[["asked_lots", "allowed_lots"]].tolist() == [
        (10, 3),
        (10, 3),
        (10, 7),
    ]


@pytest.mark.parametrize(("side", "paid"), [(1, 10), (-1, -4)])
def test_funding_accrues_by_the_clock_even_while_the_market_is_shut(device, side, paid):
    bars = make_bars(AT_100, AT_100, AT_100)
    bars["close_ns"][2] = bars["open_ns"][1] + 365 * 86_400 * 10**9
    bars["open_ns"][2] = bars["close_ns"][2] - 60 * 10**9
    costs = {"funding_long_rate": 0.1, "funding_short_rate": -0.04}
    equity = follow(device, bars, [side] * 3, costs=costs).marks["equity"][-1]
    assert equity == pytest.approx(100_000 - paid, abs=1e-9)
