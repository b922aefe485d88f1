import numpy as np
import pytest

from fxbt.kernels.device import INSTRUCTION_SETS, Cpu


@pytest.mark.parametrize("instructions", INSTRUCTION_SETS)
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1), (3, 7, 129, 24), (2, 65, 300, 137), (1, 1301, 8, 64)], ids=str
)
@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("transposed", ["", "left", "right"])
def test_products_match_float64(instructions, sizes, adds, transposed):
    (batches, rows, depth, columns), random = sizes, np.random.default_rng(0)

    def stack(name, *shape):
        values = random.standard_normal((batches, *shape), np.float32)
        return values.mT.copy().mT if name == transposed else values

    left, right = stack("left", rows, depth), stack("right", depth, columns)
    out = stack("out", rows, columns + 3)
    expected = out.astype(float)
    expected[..., :columns] = left.astype(float) @ right
    if adds:
        expected[..., :columns] += out[..., :columns]
    Cpu(instructions).launch("multiply", left, right, adds, out[..., :columns], threads=1)
    np.testing.assert_allclose(out, expected, 0, 2e-4)


def test_matrices_that_do_not_fit_are_refused():
    square, wide = np.zeros((1, 2, 2), np.float32), np.zeros((1, 2, 3), np.float32)
    with pytest.raises(ValueError, match="do not fit"):
        Cpu().launch("multiply", wide, square, False, square, threads=1)
