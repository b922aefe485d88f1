"""Kernel signatures, read from the CUDA sources. The driver checks nothing, so we check here."""

import ctypes
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fxbt.kernels.records import DTYPES

# Keyed by base name, which is how NVRTC finds a header. Names must be unique across the folders.
SOURCES = {path.name: path for path in sorted(Path(__file__).with_name("csrc").glob("*/*"))}
CUDA_SOURCES = [name for name in SOURCES if name.endswith(".cu")]

# Macros that a source is compiled with, for sizes that must be known to keep data in registers.
Constants = tuple[tuple[str, int], ...]

_ELEMENTS = {"u8": "uint8", "i32": "int32", "i64": "int64", "f32": "float32", "f64": "float64"}
_SCALARS: dict[str, tuple[type, Any]] = {
    "i64": (int, ctypes.c_int64),
    "f32": (float, ctypes.c_float),
    "f64": (float, ctypes.c_double),
}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel. `type` is its C++ type, without `const` or `*`."""

    name: str
    type: str
    is_pointer: bool

    def mismatch(self, argument: Any) -> str | None:
        """Describes `argument` if it does not fit this parameter, and returns None if it does."""
        if not self.is_pointer and self.type in DTYPES:
            fits = type(argument) is bytes and len(argument) == DTYPES[self.type].itemsize
            return None if fits else type(argument).__name__
        if not self.is_pointer:
            fits = type(argument) is _SCALARS[self.type][0]
            if fits and (self.type != "i64" or -(2**63) <= argument < 2**63):
                return None
            return f"{type(argument).__name__} {argument!r}"
        if not hasattr(argument, "shape"):
            return type(argument).__name__
        element, shape = str(argument.dtype).removeprefix("torch."), tuple(argument.shape)
        if self.type in DTYPES:
            fits = element == "uint8" and shape[1:] == (DTYPES[self.type].itemsize,)
        else:
            fits = element == _ELEMENTS[self.type]
        if not fits:
            return f"{element}{list(shape)}"
        is_numpy = hasattr(argument, "flags")
        contiguous = argument.flags.c_contiguous if is_numpy else argument.is_contiguous()
        return None if contiguous else "an array that is not contiguous"

    def c_value(self, argument: Any) -> Any:
        """Converts `argument` to the ctypes value that the driver takes."""
        if self.is_pointer:
            return ctypes.c_void_p(argument.data_ptr())
        if self.type in DTYPES:
            return ctypes.create_string_buffer(argument)
        return _SCALARS[self.type][1](argument)


@dataclass(frozen=True)
class Signature:
    """A kernel's parameters, and the name of the .cu file that defines it."""

    name: str
    source: str
    parameters: tuple[Parameter, ...]

    def check(self, arguments: tuple[Any, ...]) -> None:
        if len(arguments) != len(self.parameters):
            raise TypeError(
                f"{self.name} takes {len(self.parameters)} arguments, not {len(arguments)}"
            )
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            if found := parameter.mismatch(argument):
                wanted = f"{parameter.type}*" if parameter.is_pointer else parameter.type
                raise TypeError(f"{self.name}: {parameter.name} is {wanted}, but got {found}")


@cache
def signatures() -> dict[str, Signature]:
    """Parses the CUDA sources, and returns each kernel's signature by its name."""
    found = {}
    for path in (SOURCES[name] for name in CUDA_SOURCES):
        text = re.sub(r"__restrict__|(__launch_bounds__|FXBT_BOUNDS)\(.*?\)", "", path.read_text())
        text = " ".join(text.split())
        for name, listed in re.findall(r"(?:__global__|FXBT_KERNEL) void (\w+)\((.*?)\)", text):
            parameters = (
                Parameter(parameter, kind, bool(star))
                for kind, star, parameter in re.findall(r"(\w+)(\*?) (\w+)(?:,|$)", listed)
            )
            found[name] = Signature(name, path.name, tuple(parameters))
    return found
