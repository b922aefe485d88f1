"""Where kernels run. Code above this package holds buffers and never asks which device it has."""

import ctypes
import importlib
import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from fxbt.core.arrays import Buffer
from fxbt.core.errors import InputError, ResourceError
from fxbt.kernels import _cpu, nvrtc
from fxbt.kernels.records import Records, as_bytes, stacked
from fxbt.kernels.signatures import Constants

INSTRUCTION_SETS: list[str] = _cpu.instruction_sets()

log = logging.getLogger(__name__)


class Device(Protocol):
    """The CPU or a GPU. It allocates and copies buffers, and launches kernels by name."""

    name: str
    workers: int  # how many threads a CPU kernel may start
    has_tensor_cores: bool  # those of sm_80 or later

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Buffer: ...

    def upload(self, array: Records) -> Buffer:
        """Puts an array on the device. On the CPU the result may share memory with `array`."""

    def download(self, buffer: Buffer, struct: np.dtype[np.void] | None = None) -> Records:
        """Reads a buffer back, as records of `struct` if that is given.

        On the CPU the result may share memory with `buffer`.
        """

    def join(self, buffers: Sequence[Buffer]) -> Buffer: ...

    def launch(
        self,
        kernel: str,
        *arguments: Any,
        threads: int,
        block: int = 128,
        constants: Constants = (),
    ) -> None:
        """Runs a kernel. The keywords are for CUDA: a CPU kernel loops by itself."""


class Cpu:
    """A `Device` whose buffers are NumPy arrays. `instructions` picks the SIMD build to use."""

    name, has_tensor_cores = "cpu", False

    def __init__(self, instructions: str = INSTRUCTION_SETS[-1]) -> None:
        self.instructions = instructions
        self._tape: list[Callable[[], None]] | None = None
        self._kernels = vars(_cpu) | vars(importlib.import_module(f"fxbt.kernels._{instructions}"))
        if hasattr(os, "sched_getaffinity"):
            self.workers = len(os.sched_getaffinity(0))
        else:
            self.workers = os.cpu_count() or 1

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Buffer:
        return as_bytes(np.empty(shape, dtype))

    def upload(self, array: Records) -> Buffer:
        return as_bytes(np.require(array, requirements=["C", "A"]))

    def download(self, buffer: Buffer, struct: np.dtype[np.void] | None = None) -> Records:
        array = np.asarray(buffer)
        return array if struct is None else array.view(struct)[:, 0]

    def join(self, buffers: Sequence[Buffer]) -> Buffer:
        return stacked(list(map(self.to_host, buffers)))

    @staticmethod
    def to_host(buffer: Buffer) -> Records:
        """Returns either device's buffer as an array, for a CPU account with a GPU network."""
        return np.asarray(buffer.cpu() if hasattr(buffer, "cpu") else buffer)

    def launch(
        self,
        kernel: str,
        *arguments: Any,
        threads: int,
        block: int = 128,
        constants: Constants = (),
    ) -> None:
        self._kernels[kernel](*arguments)
        if self._tape is not None:
            self._tape.append(partial(self._kernels[kernel], *arguments))

    def recorded(self, work: Callable[[], None]) -> list[Callable[[], None]]:
        """Does `work`, and returns its launches. Like a CUDA graph, they keep their buffers."""
        tape: list[Callable[[], None]] = []
        self._tape = tape
        try:
            work()
        finally:
            self._tape = None
        return tape

    def repeatable(self, work: Callable[[], None]) -> list[Callable[[], None]]:
        """Like `recorded`, but the launches skip checking their arguments each time.

        Only the few kernels that are bound with REPEATABLE_KERNEL allow this.
        """
        tape: list[Any] = self.recorded(work)
        return [self._kernels[f"bound_{launch.func.__name__}"](*launch.args) for launch in tape]


def driver_gpu_count() -> int:
    """Counts GPUs by asking the driver directly, because importing torch takes seconds."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def driver_cuda_major() -> int:
    """The latest major version of CUDA that the driver runs. There must be a GPU."""
    number = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000


def cuda_obstacle(with_torch: bool = True) -> str | None:
    """Why CUDA cannot be used here and what to do about it, or None if it can.

    Without torch, it asks only whether fxbt's own kernels can run.
    """
    if not driver_gpu_count():
        return "no NVIDIA GPU was found (nvidia-smi should list one; it needs driver 525 or later)"
    if (driver_major := driver_cuda_major()) < 12:
        return f"the driver runs only CUDA {driver_major}; update it to 525 or later"
    if with_torch and (obstacle := _torch_obstacle(driver_major)):
        return obstacle
    try:
        if (major := nvrtc.version()[0]) > driver_major:
            return (
                f"NVRTC {major} makes code that this driver, for CUDA {driver_major}, cannot run; "
                f"{nvrtc.install_advice()}"
            )
        from fxbt.kernels.driver import architecture

        nvrtc.require_architecture(architecture(0))
    except ResourceError as error:
        return _torch_obstacle(driver_major) or str(error)
    return None


def _torch_obstacle(driver_major: int) -> str | None:
    import torch

    suitable = f"CUDA {min(driver_major, max(nvrtc.WHEELS))} from pytorch.org"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build; install one for {suitable}"
    if int(torch.version.cuda.partition(".")[0]) > driver_major:
        return (
            f"torch's CUDA {torch.version.cuda} cannot use this driver, which is for CUDA "
            f"{driver_major}; update the driver, or install torch for {suitable}"
        )
    if not torch.cuda.is_available():
        return f"torch's CUDA {torch.version.cuda} cannot use this driver; update the driver"
    return None


def require_device_choice(choice: str) -> None:
    if choice not in ("auto", "cpu", "cuda"):
        raise InputError(f"unknown device {choice!r}; choose from auto, cpu, cuda")


def device_name(choice: str, with_torch: bool = True) -> str:
    """Resolves `choice` to "cpu" or "cuda" on this machine, without making a CUDA context."""
    require_device_choice(choice)
    if choice == "cpu" or (choice == "auto" and not driver_gpu_count()):
        return "cpu"
    obstacle = cuda_obstacle(with_torch)
    if obstacle is None:
        return "cuda"
    if choice == "cuda":
        raise ResourceError(f"--device cuda: {obstacle}")
    log.warning("using the CPU although there is a GPU: %s", obstacle)
    return "cpu"


def pick_device(choice: str, with_torch: bool = True) -> Device:
    """With torch, a GPU's buffers are tensors. Without, only fxbt's kernels can use them."""
    if device_name(choice, with_torch) == "cpu":
        return Cpu()
    if not with_torch:
        from fxbt.kernels.bare_cuda import BareCuda

        return BareCuda()
    from fxbt.kernels.cuda import Cuda

    return Cuda()
