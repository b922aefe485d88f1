"""A pass of the network as matrix products with our kernels between them. See layers.cu."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fxbt.core.arrays import Buffer
from fxbt.kernels import _cpu
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.nn.forward import NetworkShape
from fxbt.kernels.records import record
from fxbt.kernels.signatures import Constants

# The bias of an atom that only pads a row. It is so low that the atom gets no mass.
NO_LOGIT = -1e30
_ALIGNMENT = 128  # elements; cuBLAS picks slower kernels for a matrix that is less aligned


def span(count: int) -> int:
    """Rounds `count` up to whole packs, which are the eight floats that kernels load at once."""
    return -(-count // _cpu.PACK) * _cpu.PACK


def lanes_for(packs: int) -> int:
    """The threads that `for_rows` in team.h gives a row."""
    return 1 << (min(packs, 32) - 1).bit_length()


def raw(tensor: Tensor) -> Tensor:
    """Views a tensor as bytes, which is how kernels take one that may be fp32 or bf16."""
    return tensor.view(torch.uint8)


def arena(
    shapes: Sequence[tuple[int, ...]], dtype: torch.dtype, place: str
) -> tuple[Tensor, list[Tensor]]:
    """One buffer of zeros, and a view of it for each shape."""
    sizes = [-(-math.prod(shape) // _ALIGNMENT) * _ALIGNMENT for shape in shapes]
    flat = torch.zeros(sum(sizes), dtype=dtype, device=place)
    parts = zip(flat.split(sizes), shapes, strict=True)
    return flat, [part[: math.prod(shape)].view(shape) for part, shape in parts]


class Operands:
    """The padded weights of `copies` networks that run side by side.

    `matrices` and `vectors` have an entry for each layer: the trunk's, then the head, then the
    output.
    """

    def __init__(self, shape: NetworkShape, dtype: torch.dtype, copies: int, place: str) -> None:
        self.shape, self.dtype, self.copies = shape, dtype, copies
        width, head, trunk = span(shape.width), span(shape.head_width), len(shape.trunk_layers())
        outputs = [*[width] * trunk, head, shape.actions * span(shape.atoms)]
        shapes = zip(outputs, [span(shape.features), *outputs], strict=False)
        self.flat_matrices, self.matrices = arena(
            [(copies, *pair) for pair in shapes], dtype, place
        )
        vector_shapes = [(2, width)] * trunk
        vector_shapes += [(1 + shape.levels, head), (shape.actions, span(shape.atoms))]
        self.flat_vectors, self.vectors = arena(
            [(copies, *pair) for pair in vector_shapes], torch.float32, place
        )
        self.vectors[-1][..., shape.atoms :] = NO_LOGIT
        self.support = torch.zeros(span(shape.atoms), device=place)

    def first(self) -> "Operands":
        """A view of the first copy alone."""
        view = copy.copy(self)
        view.copies = 1
        view.matrices, view.vectors = (
            [each[:1] for each in own] for own in (self.matrices, self.vectors)
        )
        return view


class Pass:
    """A forward pass, which holds every layer's input and product for `bars` bars of each copy.

    A bar has a cell for each held level, unless `cells` says otherwise. `copies` is for kernels
    that run more copies than the operands have.
    """

    def __init__(
        self, device: Device, operands: Operands, bars: int, cells: int = 0, copies: int = 0
    ) -> None:
        self.device, self.operands, self.bars = device, operands, bars
        shape, copies = operands.shape, copies or operands.copies
        self.cells = bars * (cells or shape.levels)
        sizes = {name: size for name, size in shape._asdict().items() if name != "blocks"}
        sizes |= {"is_bf16": int(operands.dtype == torch.bfloat16), "copies": copies}
        self._dims = record("PassDims", bars=bars, **sizes).tobytes()
        self._constants = tuple((f"KNOWN_{name.upper()}", size) for name, size in sizes.items())
        # PyTorch's libraries are the quicker for bf16, and on processors that we have no code for.
        is_tuned = isinstance(device, Cpu) and device.instructions != "portable"
        self.multiplies_by_kernel = is_tuned and operands.dtype == torch.float32
        *before, output = operands.matrices
        self.inputs = [self.new(copies, bars, matrix.shape[2]) for matrix in before]
        self.inputs.append(self.new(copies, self.cells, output.shape[2]))
        self.products = [self.new(copies, bars, matrix.shape[1]) for matrix in before]

    def new(self, *shape: int) -> Tensor:
        """Allocates an uninitialised tensor of the pass's element type, on its device."""
        return self.operands.flat_matrices.new_empty(shape)

    def multiply(self, left: Tensor, right: Tensor, out: Tensor, adds: bool = False) -> None:
        """Multiplies stacks of matrices into `out`, or with `adds` adds the product to it."""
        if self.multiplies_by_kernel:
            self.device.launch(
                "multiply", left.numpy(), right.numpy(), adds, out.numpy(), threads=1
            )
        elif (tape := getattr(self.device, "tape", None)) is not None:
            from fxbt.kernels.cuda import Product

            tape.append(Product(left, right, out, adds))
        elif adds:
            out.baddbmm_(left, right)
        else:
            torch.bmm(left, right, out=out)

    def launch(
        self,
        kernel: str,
        *arguments: Any,
        threads: int,
        block: int = 128,
        constants: Constants = (),
    ) -> None:
        """Launches a kernel whose first parameter is the PassDims, which this supplies."""
        if self.device.name == "cpu":
            # The extension takes an array several times faster than a tensor.
            arguments = tuple(a.numpy() if isinstance(a, Tensor) else a for a in arguments)
        self.device.launch(
            kernel,
            self._dims,
            *arguments,
            threads=threads,
            block=block,
            constants=self._constants + constants,
        )

    def by_row(self, kernel: str, rows: int, columns: int, *arguments: Any) -> None:
        """Launches a kernel that works on `rows` rows of `columns` elements with `for_rows`."""
        self.launch(kernel, *arguments, threads=rows * lanes_for(span(columns) // _cpu.PACK))

    def encode(self) -> None:
        """Runs from the first layer's inputs to the head's product."""
        operands, rows = self.operands, self.operands.copies * self.bars
        for layer, product in enumerate(self.products):
            self.multiply(self.inputs[layer], operands.matrices[layer].mT, product)
            if product is not self.products[-1]:
                self.by_row(
                    "norm_rows",
                    *(rows, operands.shape.width, raw(product), operands.vectors[layer]),
                    *(int(layer > 1), raw(self.inputs[layer]), raw(self.inputs[layer + 1])),
                )

    def spread(self) -> None:
        """Turns the head's product into the output layer's inputs, a row for each held level."""
        operands = self.operands
        self.by_row(
            "spread_levels",
            operands.copies * self.bars,
            operands.shape.head_width,
            raw(self.products[-1]),
            operands.vectors[-2],
            raw(self.inputs[-1]),
        )

    def logits(self, out: Tensor) -> None:
        """Fills `out` with the logits of the first len(out) copies, without their bias."""
        self.multiply(self.inputs[-1][: len(out)], self.operands.matrices[-1][: len(out)].mT, out)

    def values(self, logits: Tensor, q: Buffer) -> None:
        """Fills `q` from logits. The copies that gave them must have the same weights."""
        operands = self.operands
        rows = len(logits) * self.cells * operands.shape.actions
        arguments = raw(logits), rows, operands.vectors[-1], operands.support, q
        self.by_row("mean_values", rows, operands.shape.atoms, *arguments)

    def next_distributions(self, logits: Tensor, probabilities: Tensor) -> None:
        """Fills `probabilities` [cells, atoms] from the last two copies. `logits` is scratch."""
        operands = self.operands
        # Only the exposure branch is bootstrapped from.
        exposures = operands.matrices[-1][-2:, : logits.shape[2]]
        self.multiply(self.inputs[-1][-2:], exposures.mT, logits)
        self.by_row(
            "next_distributions",
            *(self.cells, operands.shape.atoms, self.cells, raw(logits)),
            *(operands.vectors[-1][-2:], operands.support, probabilities),
        )
