import numpy as np
import pytest

from fxbt.errors import InputError
from fxbt.kernels.actions import ActionSpace
from fxbt.kernels.device import Cpu, pick_device
from fxbt.kernels.ledger import Ledger
from fxbt.kernels.records import LIQUIDITIES, REASONS
from tests.helpers import make_settings, make_table, random_bars
from tests.kernels import references


def random_case(seed, count):
    random = np.random.default_rng(seed)
    lot = random.choice([1, 0.01, 1000])
    settings = make_settings(
        instrument={
            "tick_size": random.choice([0.25, 0.00005, 1 / 64]),
            "multiplier": random.choice([1, 20, 125_000]),
            "lot_size": lot,
        },
        account={"max_position": round(lot * random.choice([1, 2, 3, 7, 100]), 2)},
        costs={
            "fee_per_unit": random.choice([0, 2.37]),
            "fee_rate": random.choice([0, 0.0003]),
            "spread_ticks": random.integers(0, 5),
            "slippage_ticks": random.integers(0, 5) / 2,
        },
    )
    # Not ActionSpace.of: a model may be run on an account that cannot tell its levels apart.
    space = ActionSpace(int(random.choice([3, 5, 9])), ("ioc", "market", "limit"), (0, 1, 3))
    choices = random.integers(0, [space.levels, 3, 3], (count, space.levels, 3))
    return settings, space, random_bars(random, count, rolls=6), choices


@pytest.mark.parametrize("seed", range(25))
def test_ledger_matches_exact_fractions(device, seed):
    settings, space, bars, choices = random_case(seed, count=[1, 2, 301][min(seed, 2)])
    steps = Ledger(device, settings).advance(bars, make_table(device, space, choices))
    marks, fills = references.walk(settings, space, bars, choices)

    assert steps.marks["position_lots"].tolist() == [lots for lots, _ in marks]
    equity = np.array([float(equity) for _, equity in marks])
    np.testing.assert_allclose(steps.marks["equity"], equity, 0, 1e-14 * np.abs(equity).max())
    assert [
        (ns, contract, lots, halfticks / 2, LIQUIDITIES[liquidity], REASONS[reason])
        for ns, contract, lots, halfticks, _, liquidity, reason in steps.fills.tolist()
    ] == [(*fill[:4], *fill[5:]) for fill in fills]
    np.testing.assert_allclose(steps.fills["fee"], [float(fill[4]) for fill in fills], 1e-15)
    held = [references.held_level(space.levels, settings.max_lots, lots) for lots, _ in marks]
    assert steps.chosen.tolist() == [(*choices[t, level], level) for t, level in enumerate(held)]


@pytest.mark.parametrize("size", [1, 7, 100])
def test_chunk_size_changes_no_bit(device, size):
    settings, space, bars, choices = random_case(3, 301)
    whole = Ledger(device, settings).advance(bars, make_table(device, space, choices))
    ledger = Ledger(device, settings)
    parts = [
        ledger.advance(bars[t : t + size], make_table(device, space, choices[t : t + size]))
        for t in range(0, len(bars), size)
    ]
    assert b"".join(part.marks.tobytes() for part in parts) == whole.marks.tobytes()
    assert b"".join(part.fills.tobytes() for part in parts) == whole.fills.tobytes()


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_cuda_ledger_has_the_same_bits_as_the_cpu(seed):
    settings, space, bars, choices = random_case(seed, 20_011)
    cpu, cuda = (
        Ledger(device, settings).advance(bars, make_table(device, space, choices))
        for device in (Cpu(), pick_device("cuda"))
    )
    assert len(cpu.fills) > 1000
    assert cpu.marks.tobytes() == cuda.marks.tobytes()
    assert cpu.fills.tobytes() == cuda.fills.tobytes()


@pytest.mark.parametrize("branch", range(3))
def test_an_action_outside_the_space_is_refused(device, branch):
    settings, space, bars, choices = random_case(4, 10)
    choices[5, :, branch] = 200
    with pytest.raises(InputError, match="no valid action"):
        Ledger(device, settings).advance(bars, make_table(device, space, choices))
