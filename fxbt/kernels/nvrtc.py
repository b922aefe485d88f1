"""Compiles the CUDA sources to cubins, and caches them on disk. Needs neither nvcc nor a GPU."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any

from fxbt.core.errors import InputError, ResourceError
from fxbt.core.files import cache_folder, write_bytes
from fxbt.kernels.signatures import SOURCES, Constants

# NVRTC 13.0 takes a generic lambda for host code unless told otherwise.
FLAGS = ("--std=c++17", "-default-device")
# Fusing a * b + c makes results differ from the CPU's. Only these sources promise no equality.
MAY_FUSE = ("layers.cu", "loss.cu", "optimiser.cu")

log = logging.getLogger(__name__)


def version() -> tuple[int, int]:
    try:
        from cuda.bindings import nvrtc

        major, minor = _checked(nvrtc.nvrtcVersion())
    except (ImportError, RuntimeError) as error:
        raise ResourceError(
            f"NVRTC did not load ({str(error).splitlines()[0]}); "
            "pip install 'cuda-bindings>=13,<14' 'nvidia-cuda-nvrtc>=13,<14'"
        ) from None
    return major, minor


def cubin(source: str, architecture: str, constants: Constants = ()) -> bytes:
    """Machine code for one .cu file, from the cache when it is there and whole."""
    headers = [name for name in SOURCES if name.endswith(".h")]
    texts = {name: SOURCES[name].read_bytes() for name in (source, *headers)}
    defined = "".join(f"#define {name} {value}\n" for name, value in constants)
    texts[source] = defined.encode() + texts[source]
    key = hashlib.sha256(
        repr((texts, _flags(source), architecture, version())).encode()
    ).hexdigest()
    path = cache_folder() / "cubins" / f"{Path(source).stem}-{architecture}-{key[:32]}"
    if os.access(path, os.R_OK):
        stored = path.read_bytes()
        # The driver takes a bare pointer, so it would read past the end of a cut-off file.
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    code = compile_source(source, texts, architecture)
    try:
        write_bytes(path, hashlib.sha256(code).digest() + code)
    except InputError as error:
        log.warning("kernels are compiled on every run until FXBT_CACHE is writable: %s", error)
    return code


def compile_source(source: str, texts: dict[str, bytes], architecture: str) -> bytes:
    """Compiles the file named `source`. `texts` holds it and its headers, by base name."""
    from cuda.bindings import nvrtc

    (supported,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    if int(architecture.removeprefix("sm_")) not in supported:
        raise ResourceError(
            f"NVRTC {version()[0]}.{version()[1]} cannot compile for this GPU ({architecture}); "
            "use --device cpu"
        )
    headers = {name.encode(): text for name, text in texts.items() if name != source}
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(
            texts[source], source.encode(), len(headers), list(headers.values()), list(headers)
        )
    )
    try:
        options = [
            flag.encode() for flag in (*_flags(source), f"--gpu-architecture={architecture}")
        ]
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if failed:
            messages = bytearray(*_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, messages))
            raise RuntimeError(f"{source} did not compile:\n{messages.decode(errors='replace')}")
        code = bytearray(*_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _flags(source: str) -> tuple[str, ...]:
    return FLAGS if source in MAY_FUSE else (*FLAGS, "--fmad=false")


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """Returns the values of an NVRTC call, or raises if its status is an error."""
    if result[0]:
        raise RuntimeError(f"NVRTC failed: {result[0]!r}")
    return result[1:]
