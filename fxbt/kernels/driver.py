"""Loads and launches kernels through the CUDA driver alone. Both CUDA devices build on this."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from cuda.bindings import driver

from fxbt.kernels import nvrtc
from fxbt.kernels.signatures import Constants, signatures


def checked(returned: tuple[Any, ...]) -> Any:
    """Returns the value of a driver call, or raises if its status is an error."""
    if returned[0]:
        raise RuntimeError(f"the CUDA driver reported {returned[0]!r}")
    return returned[-1]


@cache
def capability(gpu: int) -> tuple[int, int]:
    checked(driver.cuInit(0))
    attributes = driver.CUdevice_attribute
    major, minor = (
        checked(driver.cuDeviceGetAttribute(attribute, gpu))
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return major, minor


def architecture(gpu: int) -> str:
    return "sm_{}{}".format(*capability(gpu))


def name_and_memory_bytes(gpu: int) -> tuple[str, int]:
    """It makes no context on the GPU."""
    checked(driver.cuInit(0))
    name = checked(driver.cuDeviceGetName(256, gpu)).partition(b"\0")[0]
    return name.decode(), checked(driver.cuDeviceTotalMem(gpu))


def c_values(kernel: str, arguments: tuple[Any, ...], place: object) -> list[Any]:
    """Checks a launch's arguments, whose buffers must be on `place`, and converts them."""
    signature = signatures()[kernel]
    signature.check(arguments)
    values = []
    for parameter, argument in zip(signature.parameters, arguments, strict=True):
        if parameter.is_pointer and argument.device != place:
            raise TypeError(f"{kernel}: {parameter.name} is on {argument.device}")
        values.append(parameter.c_value(argument))
    return values


@cache
def load_function(
    gpu: int, source: str, name: str, constants: Constants, appended: str = ""
) -> Any:
    """A kernel on a GPU whose context is current. `appended` is compiled after its source."""
    module = _module(gpu, source, constants, appended)
    return checked(driver.cuModuleGetFunction(module, name.encode()))


@cache
def _module(gpu: int, source: str, constants: Constants, appended: str) -> Any:
    code = nvrtc.cubin(source, architecture(gpu), constants, appended)
    return checked(driver.cuModuleLoadData(code))


def launch_function(
    function: Any, values: Sequence[Any], grid: tuple[int, int], block: int, stream: Any
) -> None:
    """`values` are the kernel's arguments, as ctypes values."""
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    checked(
        driver.cuLaunchKernel(
            function,
            *(*grid, 1),
            *(block, 1, 1),
            0,  # bytes of dynamic shared memory
            stream,
            ctypes.addressof(pointers),
            0,
        )
    )
