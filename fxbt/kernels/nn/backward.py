"""The backward pass through the first copy of a `Pass`, to the gradients of its weights."""

from torch import Tensor

from fxbt.kernels import _cpu
from fxbt.kernels.nn.layers import Pass, arena, raw
from fxbt.kernels.streams import SideStream

# A gradient is a small matrix summed over many rows. To fill a GPU, the rows are cut into slices.
MAX_SLICES, MIN_SLICE_ROWS = 16, 256


class Backward:
    """Computes the gradient of each layer's weights into `matrices` and `vectors`.

    Each gradient is left in slices, for the `gather_gradients` kernel to add up.
    """

    def __init__(self, forward: Pass) -> None:
        self._forward, operands, bars = forward, forward.operands, forward.bars
        shape, place = operands.shape, forward.device.name
        width, head = forward.products[0].shape[2], forward.products[-1].shape[2]
        self._trunk_grads = [forward.new(bars, 2 * width) for _ in shape.trunk_layers()]
        self._units_grad, self._head_grad = forward.new(bars, width), forward.new(bars, head)
        self._hidden_grad = forward.new(bars * shape.levels, head)

        def slices(rows: int) -> int:
            most = min(MAX_SLICES, rows // MIN_SLICE_ROWS) if place == "cuda" else 1
            return max(count for count in range(1, max(most, 1) + 1) if rows % count == 0)

        rows = [inputs.shape[1] for inputs in forward.inputs]
        matrix_shapes = [matrix.shape[1:] for matrix in operands.matrices]
        columns = [*[2 * width] * len(self._trunk_grads), shape.levels * head, matrix_shapes[-1][0]]
        # Column sums are products with ones. Tensor cores need a whole pack of such rows.
        height = _cpu.PACK if place == "cuda" else 1
        self._ones = forward.new(height * max(rows)).fill_(1)
        self.flat, views = arena(
            [(slices(count), *pair) for count, pair in zip(rows, matrix_shapes, strict=True)]
            + [(slices(count), height, n) for count, n in zip(rows, columns, strict=True)],
            operands.dtype,
            place,
        )
        self.matrices, self.vectors = views[: len(rows)], views[len(rows) :]
        # Two pairs, so that the trunk's gradients do not queue behind the output's larger ones.
        self._noisy_streams, self._plain_streams = (
            (SideStream(place, f"{kind} matrices"), SideStream(place, f"{kind} vectors"))
            for kind in ("noisy", "plain")
        )

    def head(self, logits_grad: Tensor) -> None:
        """Goes back through the output and head layers, which are noisy. Call `trunk` next."""
        forward, shape = self._forward, self._forward.operands.shape
        self._input_gradient(-1, logits_grad, self._hidden_grad)
        # Only now: these would take the GPU from the product above, which all else waits for.
        self._weight_gradients(-1, logits_grad, logits_grad)
        forward.by_row(
            "spread_levels_backward",
            forward.bars,
            shape.head_width,
            raw(forward.inputs[-1]),
            raw(self._hidden_grad),
            raw(self._head_grad),
        )
        self._weight_gradients(-2, self._head_grad, self._hidden_grad)

    def trunk(self) -> None:
        """Goes on back through the trunk's layers, which have no noise."""
        forward, shape = self._forward, self._forward.operands.shape
        self._input_gradient(-2, self._head_grad, self._units_grad)
        for layer, grads in reversed(list(enumerate(self._trunk_grads))):
            forward.by_row(
                "norm_rows_backward",
                *(forward.bars, shape.width, raw(forward.products[layer])),
                *(forward.operands.vectors[layer], raw(self._units_grad), raw(grads)),
            )
            product_grad = grads.chunk(2, dim=1)[0]
            self._weight_gradients(layer, product_grad, grads)
            if layer:
                self._input_gradient(layer, product_grad, self._units_grad, adds=layer > 1)

    def join(self, noisy: bool) -> None:
        """The current stream waits for the gradients of the noisy layers, or of the others."""
        for stream in self._noisy_streams if noisy else self._plain_streams:
            stream.join()

    def _input_gradient(
        self, layer: int, product_grad: Tensor, input_grad: Tensor, adds: bool = False
    ) -> None:
        weight = self._forward.operands.matrices[layer][:1]
        self._forward.multiply(product_grad[None], weight, input_grad[None], adds)

    def _weight_gradients(self, layer: int, product_grad: Tensor, summed: Tensor) -> None:
        """Computes a layer's matrix gradient, and its vectors' as the column sums of `summed`.

        Nothing further back waits for these, so they run on side streams.
        """
        matrix, vector = self.matrices[layer], self.vectors[layer]
        slices, height, columns = vector.shape
        streams = self._noisy_streams if layer < 0 else self._plain_streams
        inputs = self._forward.inputs[layer][0].unflatten(0, (slices, -1))
        with streams[0].fork():
            self._forward.multiply(product_grad.unflatten(0, (slices, -1)).mT, inputs, matrix)
        summed = summed.view(slices, -1, columns)
        ones = self._ones[: slices * height * summed.shape[1]].view(slices, height, -1)
        with streams[1].fork():
            self._forward.multiply(ones, summed, vector)
