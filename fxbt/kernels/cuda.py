"""The CUDA device for work beside torch, which owns the memory and the stream that kernels use."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike

from fxbt.core.arrays import Buffer
from fxbt.kernels import driver
from fxbt.kernels.cuda_graph import CapturedGraph
from fxbt.kernels.records import Records, as_bytes
from fxbt.kernels.signatures import Constants, signatures

MAX_PINNED_BYTES = 64 << 20


class Launch(NamedTuple):
    """A kernel's launch, as it was recorded."""

    kernel: str
    arguments: tuple[Any, ...]
    threads: int
    block: int
    constants: Constants

    @property
    def form(self) -> tuple[Any, ...]:
        """All but its arguments and its number of threads."""
        return self.kernel, self.block, self.constants


class Product(NamedTuple):
    """A product of stacks of matrices, as it was recorded. With `adds` it is added to `out`."""

    left: torch.Tensor
    right: torch.Tensor
    out: torch.Tensor
    adds: bool

    @property
    def form(self) -> tuple[Any, ...]:
        """All but where its matrices are."""
        return *((each.dtype, each.shape, each.stride()) for each in self[:3]), self.adds


class Cuda:
    """A `Device` on the current GPU. Buffers are tensors, and kernels compile on first use."""

    name, workers = "cuda", 1

    def __init__(self) -> None:
        self._gpu = torch.device("cuda", torch.cuda.current_device())
        # Makes torch's context current on this thread, which loading a module needs.
        torch.cuda.synchronize(self._gpu)
        self.index = self._gpu.index
        self.has_tensor_cores = driver.capability(self.index) >= (8, 0)
        self.tape: list[Launch | Product] | None = None  # takes the launches while it records

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Buffer:
        kind = np.dtype(dtype)
        dimensions = (shape,) if isinstance(shape, int) else shape
        if kind.names is not None:
            dimensions, kind = (math.prod(dimensions), kind.itemsize), np.dtype(np.uint8)
        return torch.empty(dimensions, dtype=getattr(torch, kind.name), device=self._gpu)

    def upload(self, array: Records) -> Buffer:
        host = np.require(as_bytes(np.ascontiguousarray(array)), requirements=["A", "W"])
        return torch.from_numpy(host).to(self._gpu)

    def download(self, buffer: Buffer, struct: np.dtype[np.void] | None = None) -> Records:
        # torch reuses pinned blocks, so they take no page faults. It also never frees them.
        is_pinned = buffer.nbytes <= MAX_PINNED_BYTES
        host = (
            torch.empty(buffer.shape, dtype=buffer.dtype, pin_memory=is_pinned)
            .copy_(buffer)
            .numpy()
        )
        return host if struct is None else np.frombuffer(host.reshape(-1), struct)

    def join(self, buffers: Sequence[Buffer]) -> Buffer:
        return buffers[0] if len(buffers) == 1 else torch.cat(list(buffers))

    def launch(
        self,
        kernel: str,
        *arguments: Any,
        threads: int,
        block: int = 128,
        constants: Constants = (),
    ) -> None:
        values = driver.c_values(kernel, arguments, self._gpu)
        if threads == 0:
            return
        if self.tape is not None:
            return self.tape.append(Launch(kernel, arguments, threads, block, constants))
        function = driver.load_function(self.index, signatures()[kernel].source, kernel, constants)
        stream = torch.cuda.current_stream().cuda_stream
        driver.launch_function(function, values, (-(-threads // block), 1), block, stream)

    def graphed(
        self, work: Callable[[Buffer], Sequence[Buffer]], host_input: Records
    ) -> CapturedGraph:
        return CapturedGraph(work, host_input)

    def recorded(self, work: Callable[[], None]) -> list[Launch | Product]:
        """Returns the launches of `work` without running them. They keep their buffers."""
        tape: list[Launch | Product] = []
        self.tape = tape
        try:
            work()
        finally:
            self.tape = None
        return tape
