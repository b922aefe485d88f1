import numpy as np
import pytest

from fxbt.kernels.nn.noise import draw_noise
from tests.kernels import references


@pytest.mark.parametrize(
    ("counter", "key", "output"),
    [
        # Random123's known-answer vectors. The kernels are tested against this reference.
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_reference_gives_the_published_values(counter, key, output):
    counter, key, output = ([int(word, 16) for word in t.split()] for t in (counter, key, output))
    assert references.philox(counter, key) == output


def normals(device, seed, update, count):
    factors = device.download(draw_noise(device, seed, device.upload(np.array([update])), count))
    return factors * np.abs(factors)


@pytest.mark.parametrize("count", [1, 129, 1001])
def test_noise_matches_box_muller(device, count):
    words = np.array([references.random_words(9, 1, 4, index) for index in range(count)]) >> 8
    radius = np.sqrt(-2 * np.log((words[:, 0] + 1) / 2**24))
    expected = radius * np.cos(2 * np.pi * words[:, 1] / 2**24)
    np.testing.assert_allclose(normals(device, 9, 4, count), expected, 0, 3e-6)


def test_noise_is_standard_normal_and_new_on_every_update(device):
    first, second = normals(device, 0, 0, 100_000), normals(device, 0, 1, 100_000)
    assert abs(first.mean()) < 0.015
    assert abs(first.std() - 1) < 0.015
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.015
