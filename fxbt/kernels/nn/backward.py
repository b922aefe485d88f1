"""The way back through a pass's first copy, to the gradients of its operands."""

from torch import Tensor

from fxbt.kernels import _cpu
from fxbt.kernels.nn.layers import Pass, arena, raw
from fxbt.kernels.streams import SideStream

# A gradient is a small matrix summed over many rows. To fill a GPU, the rows are cut into slices.
MAX_SLICES, MIN_SLICE_ROWS = 16, 256


class Backward:
    """Each gradient is left in slices, for `gather_gradients` to add up."""

    def __init__(self, forward: Pass) -> None:
        self._forward, operands, bars = forward, forward.operands, forward.bars
        shape, place = operands.shape, forward.device.name
        width, head = forward.products[0].shape[2], forward.products[-1].shape[2]
        self._of_trunk = [forward.new(bars, 2 * width) for _ in shape.trunk_layers()]
        self._of_units, self._of_head = forward.new(bars, width), forward.new(bars, head)
        self._of_hidden = forward.new(bars * shape.levels, head)

        def slices(rows: int) -> int:
            most = min(MAX_SLICES, rows // MIN_SLICE_ROWS) if place == "cuda" else 1
            return max(count for count in range(1, max(most, 1) + 1) if rows % count == 0)

        rows = [inputs.shape[1] for inputs in forward.inputs]
        sides = [matrix.shape[1:] for matrix in operands.matrices]
        columns = [*[2 * width] * len(self._of_trunk), shape.levels * head, sides[-1][0]]
        # Column sums are products with ones. Tensor cores need a whole pack of such rows.
        height = _cpu.PACK if place == "cuda" else 1
        self._ones = forward.new(height * max(rows)).fill_(1)
        self.flat, views = arena(
            [(slices(count), *pair) for count, pair in zip(rows, sides, strict=True)]
            + [(slices(count), height, n) for count, n in zip(rows, columns, strict=True)],
            operands.dtype,
            place,
        )
        self.matrices, self.vectors = views[: len(rows)], views[len(rows) :]
        # Two pairs, so that the trunk's gradients do not queue behind the output's larger ones.
        self._of_noisy, self._of_plain = (
            (SideStream(place, f"{kind} matrices"), SideStream(place, f"{kind} vectors"))
            for kind in ("noisy", "plain")
        )

    def head(self, of_logits: Tensor) -> None:
        """The noisy layers. Call `trunk` next."""
        forward, shape = self._forward, self._forward.operands.shape
        self._back(-1, of_logits, self._of_hidden)
        # Only now: these would take the GPU from the product above, which all else waits for.
        self._gradients(-1, of_logits, of_logits)
        forward.by_row(
            "spread_levels_backward",
            *(forward.bars, shape.head_width),
            *(raw(forward.inputs[-1]), raw(self._of_hidden), raw(self._of_head)),
        )
        self._gradients(-2, self._of_head, self._of_hidden)

    def trunk(self) -> None:
        forward, shape = self._forward, self._forward.operands.shape
        self._back(-2, self._of_head, self._of_units)
        for layer, slopes in reversed(list(enumerate(self._of_trunk))):
            forward.by_row(
                "norm_rows_backward",
                *(forward.bars, shape.width, raw(forward.products[layer])),
                *(forward.operands.vectors[layer], raw(self._of_units), raw(slopes)),
            )
            of_product = slopes.chunk(2, dim=1)[0]
            self._gradients(layer, of_product, slopes)
            if layer:
                self._back(layer, of_product, self._of_units, adds=layer > 1)

    def join(self, noisy: bool) -> None:
        """The current stream waits for the gradients of the noisy layers, or of the others."""
        for branch in self._of_noisy if noisy else self._of_plain:
            branch.join()

    def _back(self, layer: int, of_product: Tensor, of_input: Tensor, adds: bool = False) -> None:
        weight = self._forward.operands.matrices[layer][:1]
        self._forward.multiply(of_product[None], weight, of_input[None], adds)

    def _gradients(self, layer: int, of_product: Tensor, summed: Tensor) -> None:
        """Nothing further back waits for these, so they run beside it."""
        matrix, vector = self.matrices[layer], self.vectors[layer]
        slices, height, columns = vector.shape
        branches = self._of_noisy if layer < 0 else self._of_plain
        inputs = self._forward.inputs[layer][0].unflatten(0, (slices, -1))
        with branches[0].fork():
            self._forward.multiply(of_product.unflatten(0, (slices, -1)).mT, inputs, matrix)
        summed = summed.view(slices, -1, columns)
        ones = self._ones[: slices * height * summed.shape[1]].view(slices, height, -1)
        with branches[1].fork():
            self._forward.multiply(ones, summed, vector)
