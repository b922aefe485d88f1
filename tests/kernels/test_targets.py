import numpy as np
import pytest

from fxbt.errors import InputError
from fxbt.kernels.actions import ActionSpace
from fxbt.kernels.targets import CounterfactualTargets
from tests.helpers import make_bars, make_settings, random_bars
from tests.kernels import references


def build(device, settings, bars, volatility, slots, *networks):
    builder = CounterfactualTargets(device, settings, bars, np.asarray(volatility, np.float32))
    inputs = (device.upload(np.asarray(values, np.float32)) for values in networks)
    targets = device.download(builder.build(device.upload(np.asarray(slots)), *inputs))
    builder.raise_on_fault()
    return targets


@pytest.mark.parametrize(
    ("batch", "atoms", "actions"),
    [
        (1, 2, {"orders": ["market"], "levels": 3}),
        (37, 21, {}),
        (5, 51, {"levels": 9, "orders": ["limit", "ioc"], "offsets_ticks": [1]}),
        (11, 8, {"orders": ["limit"]}),
    ],
)
def test_targets_match_the_reference(device, batch, atoms, actions):
    random = np.random.default_rng(batch)
    settings = make_settings(
        instrument={"tick_size": 0.25, "multiplier": 20},
        account={"max_position": 5},
        costs={"fee_per_unit": 2, "fee_rate": 1e-3, "spread_ticks": 1, "slippage_ticks": 0.5},
        actions=actions,
        network={"atoms": atoms, "value_range": 4},
    )
    space, bars = ActionSpace.of(settings), random_bars(random, 30, rolls=8)
    levels = space.levels
    volatility = random.uniform(0.3, 5, 30).astype(np.float32)
    slots = random.integers(0, 29, batch)
    networks = [
        values.astype(np.float32)
        for values in (
            random.normal(size=(batch, levels, space.size)),
            random.normal(size=(batch, levels, levels)),
            random.dirichlet(np.ones(atoms), (batch, levels, levels)),
        )
    ]
    targets = build(device, settings, bars, volatility, slots, *networks)
    for row, t in enumerate(slots):
        expected = references.counterfactual_targets(
            settings, space, bars, volatility, t, *(values[row] for values in networks)
        )
        np.testing.assert_allclose(targets[row], expected, 0, 5e-6, equal_nan=False)
    np.testing.assert_allclose(targets.sum(-1), 1, 0, 1e-6)


@pytest.mark.parametrize(
    ("move_ticks", "discount", "expected"),
    [
        (0, 1 - 1e-12, [0.2, 0.5, 0.3]),  # mass that lands exactly on an atom stays
        (20, 1 - 1e-12, [0, 0, 1]),  # clamped mass is kept
        (-20, 1 - 1e-12, [1, 0, 0]),
        (1, 0, [0, 0.75, 0.25]),
    ],
)
def test_projection_loses_no_mass(device, move_ticks, discount, expected):
    settings = make_settings(
        actions={"orders": ["market"]},
        network={"atoms": 3, "value_range": 1},
        train={"discount": discount},
    )
    bars, q = make_bars((100,) * 4, (100 + move_ticks,) * 4), np.zeros((1, 3, 3))
    ahead = np.tile([0.2, 0.5, 0.3], (1, 3, 3, 1))
    stay_long = build(device, settings, bars, [4, 4], [0], q, q, ahead)[0, 2, 2]
    np.testing.assert_allclose(stay_long, expected, 0, 1e-7)


def test_overflow_is_reported(device):
    settings = make_settings(account={"max_position": 1e12}, actions={"orders": ["market"]})
    q, ahead = np.zeros((1, 5, 5)), np.zeros((1, 5, 5, 21))
    with pytest.raises(InputError, match="overflow"):
        build(device, settings, make_bars(*[(10**9,) * 4] * 2), [1, 1], [0], q, q, ahead)
