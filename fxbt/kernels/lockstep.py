"""Runs the same launches for many models as one, each with a model axis.

Every member records its own launches. Those that differ only in their arguments run together, with
the arguments in a table on the GPU. Each kernel takes its own from the table's row `blockIdx.y`, so
its bits owe nothing to the other rows. A matrix product is one batched call of cuBLAS, whose
rounding may depend on the size of the batch, so those are batched only within a family.
"""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fxbt.kernels import driver, nvrtc
from fxbt.kernels.cuda import Cuda, Launch, Product
from fxbt.kernels.signatures import Constants, Signature, signatures
from fxbt.kernels.streams import SideStream

# Members run in a few groups on streams of their own, so that one group's small kernels, and those
# that wait for memory, overlap another's arithmetic.
GROUPS, LEAST_GROUP_MEMBERS = 4, 4

_ALIGNMENT = 8  # bytes, of each argument in the table
# From cuBLAS's headers.
_DATA_TYPES = {torch.float32: 0, torch.bfloat16: 14}
_COMPUTE_32F, _GEMM_DEFAULT = 68, -1

Tape = Sequence[Launch | Product]


class Lockstep:
    """Repeats the tapes of all members. A family's members are those that always train together."""

    def __init__(self, device: Cuda, families: Sequence[Sequence[Tape]]) -> None:
        self._families = families  # the tapes keep their buffers alive
        by_form: dict[tuple[Any, ...], list[Tape]] = {}
        for family, tapes in enumerate(families):
            for tape in tapes:
                owner = family if has_products(tape) else None
                by_form.setdefault((owner, *(step.form for step in tape)), []).append(tape)
        size = max(LEAST_GROUP_MEMBERS, -(-sum(map(len, families)) // GROUPS))
        groups = []
        for (owner, *_), alike in by_form.items():
            count = -(-len(alike) // size) if owner is None else 1
            groups += [alike[first::count] for first in range(count)]
        _compile_side_by_side(device, [group[0] for group in groups])
        self._groups = [
            (SideStream("cuda", f"members {index}"), _merged(device, group))
            for index, group in enumerate(groups)
        ]

    def repeat(self, count: int) -> None:
        for stream, launches in self._groups:
            with stream.fork():
                for launch in launches * count:
                    launch()
        for stream, _ in self._groups:
            stream.join()


def has_products(tape: Tape) -> bool:
    return any(isinstance(step, Product) for step in tape)


def _module_of(launch: Launch, tape: Tape) -> tuple[str, Constants, str]:
    """The source, constants and appended text of the module that has this launch's entry point."""
    source = signatures()[launch.kernel].source
    launches = (step for step in tape if isinstance(step, Launch))
    texts = member_entry_points([own for own in launches if own.constants == launch.constants])
    return source, (*launch.constants, ("FXBT_MEMBERS", 1)), texts[source]


def _compile_side_by_side(device: Cuda, tapes: Sequence[Tape]) -> None:
    """Fills the cache of compiled kernels on all cores."""
    modules = {_module_of(s, tape) for tape in tapes for s in tape if isinstance(s, Launch)}
    architecture = driver.architecture(device.index)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda own: nvrtc.cubin(own[0], architecture, *own[1:]), modules))


def _merged(device: Cuda, tapes: Sequence[Tape]) -> list[Callable[[], None]]:
    merged: list[Callable[[], None]] = []
    for steps in zip(*tapes, strict=True):
        if isinstance(first := steps[0], Product):
            merged.append(_batched_product(device, steps))
            continue
        signature, blocks = signatures()[first.kernel], [-(-s.threads // s.block) for s in steps]
        rows = map(partial(_packed, signature), blocks, (step.arguments for step in steps))
        table, (source, *more) = device.upload(np.stack(list(rows))), _module_of(first, tapes[0])
        function = driver.load_function(device.index, source, _entry_name(first), *more)
        merged.append(partial(_launch, function, table, (max(blocks), len(steps)), first.block))
    return merged


def member_entry_points(launches: Sequence[Launch]) -> dict[str, str]:
    """The CUDA text that gives these launches a model axis, by the source that it follows."""
    by_source: dict[str, dict[str, str]] = {}
    for launch in launches:
        signature, name = signatures()[launch.kernel], _entry_name(launch)
        fields = " ".join(
            f"alignas({_ALIGNMENT}) {each.type}{'*' * each.is_pointer} {each.name};"
            for each in signature.parameters
        )
        resident = dict(launch.constants).get("RESIDENT_BLOCKS")
        bounds = f"{launch.block}, {resident}" if resident else launch.block
        passed = ", ".join(f"own.{each.name}" for each in signature.parameters)
        in_global_memory = "".join(
            f"  __builtin_assume(__isGlobal(own.{each.name}));\n"
            for each in signature.parameters
            if each.is_pointer
        )
        by_source.setdefault(signature.source, {})[name] = (
            f"struct {name}_row {{ i64 own_blocks; {fields} }};\n"
            f'extern "C" __global__ void __launch_bounds__({bounds})\n'
            f"{name}(const {name}_row* __restrict__ table) {{\n"
            f"  const {name}_row own = table[blockIdx.y];\n"
            f"  if (blockIdx.x >= own.own_blocks) return;\n{in_global_memory}"
            f"  {launch.kernel}({passed});\n}}\n"
        )
    return {source: "".join(texts.values()) for source, texts in by_source.items()}


def _entry_name(launch: Launch) -> str:
    return f"{launch.kernel}_members_{launch.block}"


def _packed(signature: Signature, blocks: int, arguments: Sequence[Any]) -> np.ndarray:
    """One member's row of the table."""
    parts = (
        argument if isinstance(argument, bytes) else bytes(parameter.c_value(argument))
        for parameter, argument in zip(signature.parameters, arguments, strict=True)
    )
    padded = (part + bytes(-len(part) % _ALIGNMENT) for part in parts)
    return np.frombuffer(b"".join([bytes(ctypes.c_int64(blocks)), *padded]), "u1")


def _launch(function: Any, table: Tensor, grid: tuple[int, int], block: int) -> None:
    stream = torch.cuda.current_stream().cuda_stream
    driver.launch_function(function, [ctypes.c_void_p(table.data_ptr())], grid, block, stream)


def _batched_product(device: Cuda, products: Sequence[Product]) -> Callable[[], None]:
    """cuBLAS keeps matrices by column, so it computes the transpose: right times left."""
    left, right, out, adds = products[0]
    pointers = [
        [matrix.data_ptr() for product in products for matrix in getattr(product, operand)]
        for operand in ("right", "left", "out")
    ]
    tables, kind = device.upload(np.array(pointers, np.int64)), _DATA_TYPES[out.dtype]
    (flips_right, right_stride), (flips_left, left_stride) = _layout(right), _layout(left)
    one, kept = ctypes.c_float(1), ctypes.c_float(adds)

    def multiply() -> None:
        rights, lefts, outs = (ctypes.c_void_p(row.data_ptr()) for row in tables)
        status = _cublas().cublasGemmBatchedEx(
            ctypes.c_void_p(torch.cuda.current_blas_handle()),
            *(flips_right, flips_left, out.shape[2], out.shape[1], left.shape[2]),
            *(ctypes.byref(one), rights, kind, right_stride, lefts, kind, left_stride),
            *(ctypes.byref(kept), outs, kind, out.stride(1)),
            *(tables.shape[1], _COMPUTE_32F, _GEMM_DEFAULT),
        )
        if status:
            raise RuntimeError(f"cuBLAS reported status {status}")

    return multiply


def _layout(stack: Tensor) -> tuple[int, int]:
    """Whether a stack's matrices are transposed in memory, and the stride of their lines there."""
    if stack.stride(2) == 1 and stack.stride(1) >= stack.shape[2]:
        return 0, stack.stride(1)
    return 1, stack.stride(2)


@cache
def _cublas() -> ctypes.CDLL:
    """The cuBLAS that torch has loaded. torch's own products take no table of pointers."""
    return ctypes.CDLL(f"libcublas.so.{str(torch.version.cuda).partition('.')[0]}")
