import numpy as np
import pytest

from fxbt.kernels.rl.priorities import Priorities
from tests.kernels import references

ONE = 1 << 16


def sample(device, priorities, batch, seed=0, update=0, beta=1.0):
    scalars = device.upload(np.array([update])), device.upload(np.array([beta], np.float32))
    return map(device.download, priorities.sample(batch, seed, *scalars))


def set_errors(device, priorities, slots, errors, exponent=1.0):
    buffers = device.upload(np.array(slots)), device.upload(np.array(errors, np.float32))
    priorities.update(*buffers, exponent)


# Sizes on both sides of a tile (64 slots) and of a scan block (65,536).
@pytest.mark.parametrize("size", [1, 63, 65, 65_536, 65_537, 200_003])
@pytest.mark.parametrize("batch", [1, 301])
def test_draws_match_a_plain_search(device, size, batch):
    random = np.random.default_rng(size)
    values = random.integers(1, 2**30, size) * (random.random(size) < 0.7)
    values[-1] = 2**29
    seed, update = 2**40 + 5, 2**33 + 7
    slots, weights = sample(device, Priorities(device, values / ONE), batch, seed, update, 0.6)

    span, points = (2**64 - 1) // batch, []
    for index in range(batch):
        high, low, _, _ = references.random_words(seed, 0, update, index)
        fraction = index * span + ((high << 32 | low) * span >> 64)
        points.append(fraction * int(values.sum()) >> 64)
    assert slots.tolist() == np.searchsorted(values.cumsum(), points, "right").tolist()
    np.testing.assert_allclose(weights, (values[slots].min() / values[slots]) ** 0.6, 2e-6)


@pytest.mark.parametrize("groups", [1, 1024, 2500])
def test_group_scan_carries_between_passes(device, groups):
    totals = np.random.default_rng(0).integers(0, 2**46, groups)
    buffer = device.upload(totals.copy())
    device.launch("scan_groups", groups, buffer, threads=1024, block=1024)
    assert device.download(buffer).tolist() == totals.cumsum().tolist()


def test_frequencies_and_weights_skip_an_empty_slot_and_count_the_last(device):
    slots, weights = sample(device, Priorities(device, np.array([1.0, 0, 3])), 4000)
    np.testing.assert_allclose(np.bincount(slots) / 4000, [0.25, 0, 0.75], 0, 1 / 4000)
    np.testing.assert_allclose(weights, np.where(slots == 0, 1, 1 / 3), 1e-6)


def test_updates_match_numpy_and_sums_never_drift(device):
    random, size = np.random.default_rng(0), 1001
    priorities, expected = Priorities(device, np.ones(size)), np.full(size, float(ONE))
    for _ in range(500):
        slots = np.sort(random.integers(0, size, 2003))
        errors = random.lognormal(0, 12, len(slots)).astype(np.float32)
        set_errors(device, priorities, slots, errors, exponent=0.5)
        # Where a slot repeats, NumPy also keeps the last value.
        expected[slots] = np.clip(np.sqrt(errors.astype(float)) * ONE, 1, 2**30)
    values = device.download(priorities.values).astype(np.int64)
    np.testing.assert_allclose(values[:size], expected, 1e-6, 0.51)
    assert not values[size:].any()
    assert device.download(priorities.tile_sums).tolist() == values.reshape(-1, 64).sum(1).tolist()


def test_bad_errors_are_refused_and_zero_stays_reachable(device):
    priorities = Priorities(device, np.ones(5))
    set_errors(device, priorities, range(5), [np.nan, np.inf, -1, 0, 2])
    assert priorities.state()["refused"][0] == 3
    assert device.download(priorities.values)[:5].tolist() == [ONE, ONE, ONE, 1, 2 * ONE]
