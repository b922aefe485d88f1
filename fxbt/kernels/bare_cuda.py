"""The CUDA device for work that is all fxbt's kernels. It spares the seconds of importing torch."""

import ctypes
import math
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as calls
from numpy.typing import DTypeLike

from fxbt.core.arrays import Buffer
from fxbt.kernels import driver
from fxbt.kernels.driver import checked
from fxbt.kernels.records import Records, as_bytes
from fxbt.kernels.signatures import Constants, signatures

_LEAST_BLOCK_BYTES = 512


class _Pool:
    """A GPU's memory, in blocks that are kept for use again until no array or device needs it.

    All work is on one stream, so a block can be handed out while earlier launches still read it.
    """

    def __init__(self, context: Any) -> None:
        self.context, self._addresses = context, list[int]()
        self.free: dict[int, list[int]] = defaultdict(list)  # by size
        weakref.finalize(self, _free_all, context, self._addresses).atexit = False

    def take(self, size_bytes: int) -> int:
        try:
            return self.free[size_bytes].pop()
        except IndexError:
            checked(calls.cuCtxSetCurrent(self.context))
            self._addresses.append(address := int(checked(calls.cuMemAlloc(size_bytes))))
            return address


def _free_all(context: Any, addresses: list[int]) -> None:
    calls.cuCtxPushCurrent(context)
    for address in addresses:
        calls.cuMemFree(address)
    calls.cuCtxPopCurrent()


class _Block:
    def __init__(self, pool: _Pool, least_bytes: int) -> None:
        # Sizes are rounded up by at most a quarter, so that a later request may fit the block.
        step = max(_LEAST_BLOCK_BYTES, 1 << max(0, least_bytes.bit_length() - 3))
        self.size_bytes = max(1, -(-least_bytes // step)) * step
        self.address, self.pool = pool.take(self.size_bytes), pool

    def __del__(self) -> None:
        if hasattr(self, "pool"):
            self.pool.free[self.size_bytes].append(self.address)


class DeviceArray:
    """A contiguous array on the GPU. It can be cut along its first axis, and read by NumPy."""

    device = "cuda"

    def __init__(
        self, block: _Block, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._block, self._address, self.shape, self.dtype = block, address, shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize

    def data_ptr(self) -> int:
        return self._address

    def is_contiguous(self) -> bool:
        return True

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, part: int | slice) -> "DeviceArray":
        rows, rest = range(len(self))[part], self.shape[1:]
        if isinstance(rows, range) and rows.step != 1:
            raise IndexError("a part of a DeviceArray must be contiguous")
        first, shape = (rows, rest) if isinstance(rows, int) else (rows.start, (len(rows), *rest))
        address = self._address + first * math.prod(rest) * self.dtype.itemsize
        return DeviceArray(self._block, address, shape, self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Records:
        host = np.empty(self.shape, self.dtype)
        if self.nbytes:
            checked(calls.cuCtxSetCurrent(self._block.pool.context))
            checked(calls.cuMemcpyDtoH(host.ctypes.data, self._address, self.nbytes))
        return host


class BareCuda:
    """A `Device` on the first GPU, or on torch's current one if a program has chosen that."""

    name, workers = "cuda", 1

    def __init__(self) -> None:
        torch = sys.modules.get("torch")
        self.index = torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0
        self.has_tensor_cores = driver.capability(self.index) >= (8, 0)
        self._pool = _Pool(checked(calls.cuDevicePrimaryCtxRetain(self.index)))
        self._stream: Any = 0
        self._held: list[DeviceArray] | None = None  # what a graph that is being captured uses

    def _enter(self) -> None:
        """Any thread may use the device."""
        checked(calls.cuCtxSetCurrent(self._pool.context))

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Buffer:
        kind, dimensions = np.dtype(dtype), tuple(map(int, np.atleast_1d(shape)))
        if kind.names is not None:
            dimensions, kind = (math.prod(dimensions), kind.itemsize), np.dtype(np.uint8)
        block = _Block(self._pool, math.prod(dimensions) * kind.itemsize)
        array = DeviceArray(block, block.address, dimensions, kind)
        if self._held is not None:
            self._held.append(array)
        return array

    def upload(self, array: Records) -> Buffer:
        host = as_bytes(np.ascontiguousarray(array))
        buffer = self.empty(host.shape, host.dtype)
        if host.nbytes:
            self._enter()
            checked(calls.cuMemcpyHtoD(buffer.data_ptr(), host.ctypes.data, host.nbytes))
        return buffer

    def download(self, buffer: Buffer, struct: np.dtype[np.void] | None = None) -> Records:
        host = np.asarray(buffer)
        return host if struct is None else np.frombuffer(host.reshape(-1), struct)

    def join(self, buffers: Sequence[Buffer]) -> Buffer:
        if len(buffers) == 1:
            return buffers[0]
        joined = self.empty((sum(map(len, buffers)), *buffers[0].shape[1:]), buffers[0].dtype)
        address = joined.data_ptr()
        self._enter()
        for part in filter(len, buffers):
            checked(calls.cuMemcpyDtoDAsync(address, part.data_ptr(), part.nbytes, self._stream))
            address += part.nbytes
        return joined

    def launch(
        self,
        kernel: str,
        *arguments: Any,
        threads: int,
        block: int = 128,
        constants: Constants = (),
    ) -> None:
        values = driver.c_values(kernel, arguments, DeviceArray.device)
        if threads:
            self._enter()
            source = signatures()[kernel].source
            function = driver.load_function(self.index, source, kernel, constants)
            driver.launch_function(function, values, (-(-threads // block), 1), block, self._stream)

    def graphed(
        self, work: Callable[[Buffer], Sequence[Buffer]], host_input: Records
    ) -> "_CapturedGraph":
        """As `CapturedGraph` in cuda_graph.py."""
        # A capture cannot load kernels, and this also shows the results' shapes.
        graph = _CapturedGraph(
            self, host_input, list(map(np.asarray, work(self.upload(host_input))))
        )
        relaxed = calls.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(calls.cuStreamBeginCapture(graph.stream, relaxed))
        self._stream, self._held = graph.stream, graph.buffers
        try:
            rows, pinned = self.empty(host_input.shape, host_input.dtype), graph.pinned_input
            checked(
                calls.cuMemcpyHtoDAsync(
                    rows.data_ptr(), pinned.ctypes.data, rows.nbytes, self._stream
                )
            )
            for host, result in zip(graph.results, work(rows), strict=True):
                copied = host.ctypes.data, result.data_ptr(), host.nbytes
                checked(calls.cuMemcpyDtoHAsync(*copied, self._stream))
        finally:
            self._stream, self._held = 0, None
            captured = calls.cuStreamEndCapture(graph.stream)
        graph.instantiate(checked(captured))
        return graph


class _CapturedGraph:
    def __init__(self, device: BareCuda, host_input: Records, results: Sequence[Records]) -> None:
        self._device, self._host_input = device, host_input
        self.pinned_input, *self.results = map(_pinned_like, (host_input, *results))
        self.buffers: list[DeviceArray] = []
        self.stream = checked(calls.cuStreamCreate(0))
        weakref.finalize(self, calls.cuStreamDestroy, self.stream).atexit = False

    def instantiate(self, captured: Any) -> None:
        self._graph = checked(calls.cuGraphInstantiate(captured, 0))
        checked(calls.cuGraphDestroy(captured))
        weakref.finalize(self, calls.cuGraphExecDestroy, self._graph).atexit = False

    def __call__(self) -> None:
        self.pinned_input[:] = self._host_input
        self._device._enter()
        checked(calls.cuGraphLaunch(self._graph, self.stream))
        checked(calls.cuStreamSynchronize(self.stream))


def _pinned_like(array: Records) -> Records:
    address = int(checked(calls.cuMemAllocHost(array.nbytes)))
    memory: Any = (ctypes.c_char * array.nbytes).from_address(address)
    weakref.finalize(memory, calls.cuMemFreeHost, address).atexit = False
    return np.frombuffer(memory, array.dtype).reshape(array.shape)
