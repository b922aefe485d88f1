"""Seeded property tests of the whole account, over random bars, actions and settings."""

from dataclasses import replace

import numpy as np
import pytest

from fxbt.configs.layers import changed
from fxbt.core.errors import InputError
from fxbt.data.step_series import StepSeries
from fxbt.engine.results import Results
from fxbt.kernels import _cpu
from fxbt.kernels.device import Cpu, pick_device
from fxbt.kernels.records import CAUSES, LIQUIDITIES, REASONS
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.kernels.sim.specialisation import ScanFlag
from tests.helpers import (
    MINUTE_NS,
    START_NS,
    make_bars,
    make_context,
    make_settings,
    random_bars,
    run_scripts,
)
from tests.kernels.sim.exact_account import run_account

SEEDS = range(240)


def random_case(seed, count=160, rule_chance=0.4):
    """One to three instruments, each with bars of its own length, a script and its own rules."""
    random = np.random.default_rng(seed)

    def maybe(low, high):
        value = random.uniform(low, high) if isinstance(high, float) else random.integers(low, high)
        return value if random.random() < rule_chance else 0

    cash, legs = random.uniform(1e4, 2e4), []
    shared = {
        "max_drawdown": maybe(0.05, 0.5),
        "max_daily_loss": maybe(500, 3000.0),
        "max_var": maybe(0.1, 0.6),
    }
    for index in range(random.integers(1, 4)):
        lot, tick = random.choice([1, 0.01, 1000]), random.choice([0.25, 0.00005, 1 / 64])
        max_lots = int(random.choice([1, 2, 3, 7, 100]))
        # So that a full position gains about 50 a tick, whatever the units.
        multiplier = round(50 / (tick * lot * max_lots), 3)
        settings = make_settings(
            instrument={
                "symbol": f"S{index}",
                "tick_size": tick,
                "multiplier": multiplier,
                "lot_size": lot,
            },
            account={
                "cash": cash,
                "maintenance_share": 0.98,
                "max_position": round(lot * max_lots, 2),
                "margin_per_unit": maybe(0.5, 1.5) * cash / (lot * max_lots),
                "margin_rate": maybe(0.5, 5.0),
            },
            costs={
                "fee_per_unit": maybe(0, 5.0) / (lot * max_lots),
                "fee_rate": maybe(0, 0.003),
                "maker_fee_per_unit": maybe(-1, 1.0) / (lot * max_lots) or None,
                "maker_fee_rate": maybe(-0.001, 0.001) or None,
                "spread_ticks": maybe(1, 4),
                "slippage_ticks": maybe(1, 4) / 2,
                "funding_long_rate": maybe(-9, 9.0),
                "funding_short_rate": maybe(-9, 9.0),
                "max_volume_share": min(1, maybe(0.002, 0.05) * lot * max_lots),
            },
            risk=shared
            | {
                "stop_ticks": maybe(1, 9),
                "target_ticks": maybe(1, 9),
                "position_limit": round(lot * maybe(1, max_lots + 1), 2),
                "target_volatility": maybe(0.5, 4.0),
                "kelly_fraction": maybe(0.1, 1.0),
                "flatten_minutes": maybe(1, 200),
                "volatility_bars": 20,
                "kelly_bars": 30,
            },
        )
        bars = random_bars(random, count, rolls=5)
        bar_ns = int(random.choice([30, 60, 90])) * MINUTE_NS
        bars["volume"] *= max(1, lot / 10)
        bars["open_ns"] = START_NS + bar_ns * random.choice([1, 1, 1, 1, 3], count).cumsum()
        bars["close_ns"] = bars["open_ns"] + bar_ns
        if random.random() < 0.5:
            # Not ActionSpace.of: a model may run on an account that cannot tell its levels apart.
            space = ActionSpace(
                int(random.choice([3, 5, 9])), ("ioc", "market", "limit"), (0, 1, 3)
            )
            script = random.integers(0, [space.levels, 3, 3], (count, space.levels, 3))
        else:
            space, script = None, random.choice([-1, -0.57, 0, 0.29, 1], count // 4 + 1).repeat(4)
        legs.append((make_context(settings, bar_ns), bars, script[:count], space))
    return legs


def as_portfolio(seed, legs, rule_chance=0.6):
    """The same case in several currencies, with inverse contracts and one budget of risk."""
    random = np.random.default_rng([seed, 1])

    def maybe(low, high):
        return random.uniform(low, high) if random.random() < rule_chance else 0

    def steps(values):
        return StepSeries(START_NS + np.sort(random.integers(0, 9000 * MINUTE_NS, 12)), values)

    shared = {
        "account.currency": "USD",
        "risk.portfolio_volatility": maybe(0.5, 4),
        "risk.max_leverage": maybe(0.1, 1.5),
        "risk.correlation_days": 4,
    }
    by_weight, found = random.random() < 0.3, []
    for context, bars, *decisions in legs:
        values = shared | {
            "instrument.currency": "EUR",
            "risk.group": str(random.integers(2)),
            "risk.weight": maybe(0.5, 3) if by_weight else None,
            "risk.buffer": maybe(0, 0.5) or None,
            "costs.rolls_per_year": maybe(1, 50),
        }
        rate = steps(random.uniform(0.7, 1.4, 12)) if maybe(1, 2) else None
        if random.random() < 0.25:
            bars, instrument = bars.copy(), context.settings.instrument
            for name in ("open", "high", "low", "close", "roll_open"):
                bars[f"{name}_ticks"] += 400
            price = 450 * instrument.tick_size
            rate = rate or "price"
            values |= {
                "instrument.inverse": True,
                "instrument.multiplier": instrument.multiplier * price ** (2 - (rate == "price")),
                "costs.rolls_per_year": 0,
            }
        funding = steps(random.normal(0, 0.01, 12).cumsum()) if maybe(1, 2) else None
        settings = changed(context.settings, values)
        context = replace(context, settings=settings, rate=rate, funding=funding)
        found.append((context, bars, *decisions))
    return found


def with_moving_exits(seed, legs):
    random, found = np.random.default_rng([seed, 2]), []
    for context, *rest in legs:
        values = {
            f"risk.{name}": int(random.integers(1, 9))
            for name in ("trail_ticks", "max_holding_bars")
        }
        values |= {
            f"risk.{name}_volatilities": random.uniform(0.2, 2)
            for name in ("stop", "target", "trail")
        }
        found.append(
            (
                context.with_settings({k: v for k, v in values.items() if random.random() < 0.4}),
                *rest,
            )
        )
    return found


def seeded_case(seed):
    legs = random_case(seed, rule_chance=[0.15, 0.4, 0.7][seed % 3])
    if seed >= 180:
        return with_moving_exits(seed, legs if seed < 220 else as_portfolio(seed, legs))
    return legs if seed < 120 else as_portfolio(seed, legs)


def random_causes(seed, legs):
    """For one case in four, runs of the causes that paper trading imposes, a cause for each row."""
    if seed % 4:
        return None
    count, first = sum(len(bars) for _, bars, *_ in legs), CAUSES.index("warm_up")
    choices = [0, 0, 0, 0, *range(first, CAUSES.index("kill_switch") + 1)]
    return np.random.default_rng(seed).choice(choices, count).repeat(7)[:count]


def digest(legs, history):
    results = Results(history, [leg[0] for leg in legs])
    return results.ledger_sha256(), history.interventions.tobytes(), history.fills.tobytes()


def assert_close(found, exact):
    np.testing.assert_allclose(found, [float(value) for value in exact], 1e-12, 1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_account_matches_exact_fractions(device, seed):
    legs = seeded_case(seed)
    imposed = random_causes(seed, legs)
    named = () if imposed is None else [CAUSES[cause] if cause else None for cause in imposed]
    history = run_scripts(device, legs, imposed=imposed)
    traders, equity = run_account(legs, named)
    for index, trader in enumerate(traders):
        fills = history.fills[history.fill_legs == index]
        assert [
            (ns, contract, lots, halfticks / 2, LIQUIDITIES[liquidity], REASONS[reason])
            for ns, contract, lots, halfticks, _, liquidity, reason, *_ in fills.tolist()
        ] == [(*fill[:4], *fill[5:]) for fill in trader.fills]
        assert [
            (time_ns, CAUSES[cause], asked, allowed)
            for time_ns, leg, cause, asked, allowed in history.interventions.tolist()
            if leg == index
        ] == trader.interventions
        assert history.legs[index].position_lots.tolist() == [lots for lots, _ in trader.marks]
        assert_close(fills["fee"], [fill[4] for fill in trader.fills])
        assert_close(history.legs[index].net_pnl, [profit for _, profit in trader.marks])
        final, money = history.final_legs[index], history.terms["money_per_halftick"][index]
        friction = final["ledger.spread_paid_halfticks"] + final["ledger.slippage_paid_halfticks"]
        assert_close([friction * money], [trader.friction])
    assert_close(history.equity, equity)


def test_those_cases_reach_every_rule():
    cases = map(seeded_case, SEEDS)
    histories = [
        run_scripts(Cpu(), legs, imposed=random_causes(seed, legs))
        for seed, legs in enumerate(cases)
    ]
    causes = np.bincount(np.concatenate([history.interventions["cause"] for history in histories]))
    kinds = {
        kind for history in histories for kind in history.fills[["liquidity", "reason"]].tolist()
    }
    assert len(causes) == len(CAUSES)
    assert np.delete(causes, [0, CAUSES.index("book_depth")]).min() >= 5
    assert len(kinds) == len(REASONS) + 2  # signals and targets come as maker too


@pytest.mark.parametrize("seed", range(20))
def test_fills_and_round_trips_explain_equity(seed):
    legs = random_case(seed, rule_chance=0.3)
    history = run_scripts(Cpu(), legs)
    results = Results(history, [leg[0] for leg in legs])
    all_trades, profit = results.trades_table().to_pandas(), 0
    for index, (context, bars, *_) in enumerate(legs):
        fills, final = history.fills[history.fill_legs == index], history.final_legs[index]
        money = history.terms["money_per_halftick"][index]
        flows = (-fills["lots"] * fills["price_halfticks"] * money - fills["fee"]).cumsum()
        held = fills["lots"].sum() * 2 * bars["close_ticks"][-1] * money
        profit += flows[-1:].sum() + held - final["ledger.funding_paid"]

        # Wherever the position went to flat, the trips so far are all of the cash flow so far.
        trades = all_trades[all_trades["symbol"] == context.symbol]
        ends = np.flatnonzero(fills["ends_trip"])
        went_flat = fills["lots"].cumsum()[ends] == 0
        assert_close(trades["pnl"].cumsum()[went_flat], flows[ends][went_flat])
        assert (np.sign(trades["quantity"]) == -np.sign(fills["lots"][ends])).all()
        assert (trades["entry_time"] <= trades["exit_time"]).all()
    assert_close([history.equity[-1] - history.equity[0]], [profit])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("chunk_bars", [1, 7])
def test_chunk_size_changes_no_bit(device, seed, chunk_bars):
    legs = random_case(seed, count=60)
    legs = as_portfolio(seed, legs) if seed % 2 else legs
    assert digest(legs, run_scripts(device, legs, chunk_bars)) == digest(
        legs, run_scripts(device, legs)
    )


@pytest.mark.parametrize("seed", range(20))
def test_later_bars_change_nothing_earlier(seed):
    legs, cut_ns = random_case(seed), START_NS + 5000 * MINUTE_NS
    legs = as_portfolio(seed, legs) if seed % 2 else legs
    other = [(context, bars.copy(), *rest) for context, bars, *rest in legs]
    for _, bars, *_ in other:
        for name in ("open_ticks", "high_ticks", "low_ticks", "close_ticks", "volume"):
            bars[name][bars["close_ns"] > cut_ns] += 40
    first, second = run_scripts(Cpu(), legs), run_scripts(Cpu(), other)
    known = first.close_ns <= cut_ns
    assert 30 < known.sum() < len(known)
    assert first.equity[known].tolist() == second.equity[known].tolist()
    early = [
        history.interventions[history.interventions["time_ns"] < cut_ns - 90 * MINUTE_NS]
        for history in (first, second)
    ]
    assert early[0].tolist() == early[1].tolist()


@pytest.mark.parametrize("kind", ["market", "limit", "ioc"])
@pytest.mark.parametrize("offset", [0, 2])
@pytest.mark.parametrize(("stop", "target"), [(0, 0), (2, 0), (0, 2), (2, 3)])
def test_no_order_earns_on_a_random_walk(kind, offset, stop, target):
    """With no costs to hide behind. A rule that peeks by a tenth of a tick a fill would fail."""
    random, count = np.random.default_rng(0), 200_000
    path = random.choice([-1, 0, 1], count * 12).cumsum().reshape(count, 12)
    bars = make_bars(*np.c_[path[:, 0], path.max(1), path.min(1), path[:, -1]])
    context = make_context(make_settings(risk={"stop_ticks": stop, "target_ticks": target}))
    script = random.integers(0, [3, 1, 1], (count, 3, 3))
    history = run_scripts(Cpu(), [(context, bars, script, ActionSpace(3, (kind,), (offset,)))])
    changes = np.diff(history.equity)
    assert changes.sum() < 3 * np.linalg.norm(changes) < 0.1 * len(history.fills)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(24))
def test_cuda_has_the_same_bits_as_the_cpu_with_every_rule_on(seed):
    legs = random_case(seed, count=3001, rule_chance=1)
    legs = with_moving_exits(seed, legs) if seed >= 12 else legs
    legs = as_portfolio(seed, legs, 1) if seed % 2 else legs
    cpu, cuda = (run_scripts(device, legs) for device in (Cpu(), pick_device("cuda")))
    assert len(cpu.interventions) > 10
    assert digest(legs, cpu) == digest(legs, cuda)


@pytest.mark.parametrize("branch", range(3))
def test_an_action_outside_the_space_is_refused(device, branch):
    script = np.zeros((3, 3, 3), int)
    script[1, :, branch] = 200
    leg = (
        make_context(make_settings()),
        make_bars(*[(1,) * 4] * 3),
        script,
        ActionSpace(3, ("ioc",), (0,)),
    )
    with pytest.raises(InputError, match="no valid action"):
        run_scripts(device, [leg])


@pytest.mark.parametrize("seed", range(40))
def test_a_narrow_build_of_the_scan_has_the_bits_of_the_general_one(seed, monkeypatch):
    legs = random_case(seed, rule_chance=0.08)[:1]
    narrow = digest(legs, run_scripts(Cpu(), legs))
    monkeypatch.setattr(_cpu, "COMPILED_FLAGS", [int(~(ScanFlag.SEVERAL_LEGS | ScanFlag.BOOKS))])
    assert digest(legs, run_scripts(Cpu(), legs)) == narrow
