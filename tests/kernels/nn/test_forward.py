import numpy as np
import pytest

from fxbt.kernels.device import INSTRUCTION_SETS, Cpu, pick_device
from fxbt.kernels.nn import fast
from fxbt.kernels.nn.forward import Forward, NetworkShape
from tests.kernels import references

REFERENCE = NetworkShape(64, 256, 128, 5, 11, 51)
SHAPES = [
    NetworkShape(1, 1, 1, 3, 3, 2),
    NetworkShape(23, 37, 19, 5, 11, 21),
    NetworkShape(7, 16, 1100, 3, 3, 5),  # a head far wider than the trunk
    NetworkShape(300, 8, 8, 9, 20, 51),  # inputs and logits wider than any hidden layer
    NetworkShape(5, 13, 7, 3, 3, 9, blocks=3),
    NetworkShape(3, 1300, 9, 3, 5, 255),  # more than a GPU stages at once, and the most atoms
    REFERENCE,
]


def random_network(shape, bars):
    random = np.random.default_rng(bars)
    weights = {
        name: random.normal(0, 1.5 * size[0] ** -0.5 if "weight" in name else 1, size).astype("f4")
        for name, size in shape.weight_shapes().items()
    }
    # Wide enough that some inputs are clipped.
    return weights, random.normal(0, 4, (bars, shape.features)).astype("f4")


def q_values(device, shape, weights, features):
    return device.download(Forward(device, shape, weights)(device.upload(features)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bars", [1, 17, 131])
def test_forward_matches_float64(device, shape, bars):
    weights, features = random_network(shape, bars)
    expected = references.forward(shape, weights, features)
    np.testing.assert_allclose(q_values(device, shape, weights, features), expected, 0, 2e-5)


def test_logits_far_apart_stay_finite(device):
    weights, features = random_network(SHAPES[1], 5)
    weights["output_bias"] *= 300
    expected = references.forward(SHAPES[1], weights, features)
    np.testing.assert_allclose(q_values(device, SHAPES[1], weights, features), expected, 0, 1e-4)


def test_a_nan_input_spoils_its_own_bar_only(device):
    weights, features = random_network(SHAPES[1], 5)
    features[2, 3] = np.nan
    spoiled = np.isnan(q_values(device, SHAPES[1], weights, features)).mean((1, 2))
    assert spoiled.tolist() == [0, 0, 1, 0, 0]


def test_batch_size_changes_no_bit(device):
    weights, features = random_network(SHAPES[1], 37)
    singly = [q_values(device, SHAPES[1], weights, features[t : t + 1]) for t in range(37)]
    whole = q_values(device, SHAPES[1], weights, features)
    assert np.concatenate(singly).tobytes() == whole.tobytes()


@pytest.mark.parametrize("instructions", INSTRUCTION_SETS)
@pytest.mark.parametrize("lowered", [2, 4, 1000])
def test_skipping_units_that_are_zero_changes_no_bit(instructions, lowered):
    """Lower biases leave units on for a few bars or for none. A lone bar skips nothing."""
    shape, cpu = SHAPES[1], Cpu(instructions)
    weights, features = random_network(shape, 400)
    for name in ("trunk0_bias", "trunk1_bias", "head_bias"):
        weights[name] -= lowered
    weights |= {name: np.abs(gain) for name, gain in weights.items() if name.endswith("gain")}
    features[77, 3] = np.nan
    forward = Forward(cpu, shape, weights)
    singly = np.concatenate([forward(features[bar : bar + 1]) for bar in range(400)])
    np.testing.assert_array_equal(forward(features), singly)
    assert np.isnan(singly).any((1, 2)).nonzero()[0].tolist() == [77]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("instructions", INSTRUCTION_SETS[1:])
def test_every_instruction_set_has_the_bits_of_portable_code(shape, instructions):
    weights, features = random_network(shape, 49)
    plain, wide = (q_values(Cpu(n), shape, weights, features) for n in ("portable", instructions))
    assert wide.tobytes() == plain.tobytes()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bars", [1, 20_011])
def test_cuda_has_the_same_bits_as_the_cpu(shape, bars):
    weights, features = random_network(shape, bars)
    cpu, cuda = (q_values(d, shape, weights, features) for d in (Cpu(), pick_device("cuda")))
    assert cpu.tobytes() == cuda.tobytes()


@pytest.mark.gpu
def test_the_reference_network_has_one_answer_at_one_bar_and_at_a_million():
    cuda, (weights, features) = pick_device("cuda"), random_network(REFERENCE, 1_000_000)
    whole = q_values(Cpu(), REFERENCE, weights, features)
    assert q_values(cuda, REFERENCE, weights, features).tobytes() == whole.tobytes()
    for device in (Cpu(), cuda):
        assert q_values(device, REFERENCE, weights, features[-1:]).tobytes() == whole[-1].tobytes()


@pytest.mark.parametrize("shape", SHAPES)
def test_fast_is_near_float64(device, shape, monkeypatch):
    weights, features = random_network(shape, 131)
    monkeypatch.setitem(fast.SLAB_ELEMENTS, device.name, 100_000)
    found = device.download(fast.FastForward(device, shape, weights)(device.upload(features)))
    errors = np.abs(found - references.forward(shape, weights, features))
    assert errors.mean() < 0.01
    assert errors.max() < 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [SHAPES[1], REFERENCE])
def test_the_tensor_core_head_is_closer_than_one_that_rounds_its_logits(shape, monkeypatch):
    cuda, (weights, features) = pick_device("cuda"), random_network(shape, 1001)
    features[500, 0] = np.nan
    expected, errors = references.forward(shape, weights, features), []
    for widest in (fast.MAX_FUSED_HEAD_WIDTH, 0):
        monkeypatch.setattr(fast, "MAX_FUSED_HEAD_WIDTH", widest)
        found = cuda.download(fast.FastForward(cuda, shape, weights)(cuda.upload(features)))
        assert np.array_equal(np.isnan(found), np.isnan(expected))
        errors.append(np.nanmean(np.abs(found - expected)))
    assert errors[0] < errors[1] < 0.01
