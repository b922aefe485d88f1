"""A CPU device that runs the tensor-core kernels' own CUDA source, for machines with no GPU."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch

from fxbt.kernels.device import Cpu
from fxbt.kernels.signatures import SOURCES, signatures

EMULATED = ("trunk.cu", "head_values.cu", "head_descent.cu", "gradients.cu")


def as_calls(text):
    """Turns each statement of inline PTX into a call of emulator.h."""

    def call(found):
        operands = re.findall(r'"[=+]?[fr]"(\((?:[^()]|\([^()]*\))*\))', found[2])
        return f"{found[1].replace('.', '_')}({', '.join(operands)});"

    # What is copied in the background is never read.
    text = re.sub(r'asm volatile\("cp\.async.*?"(\(from\))?\);', "", text, flags=re.DOTALL)
    return re.sub(r'asm\("([\w.]+) (.*?"\(.*?\)\));', call, text, flags=re.DOTALL)


@cache
def library(source, constants):
    lines = [f"#define {name} {value}" for name, value in constants]
    lines += [f'#include "{Path(__file__).with_suffix(".h")}"', f'#include "{source}"']
    for kernel in (own for own in signatures().values() if own.source == source):
        passed = ", ".join(
            f"*static_cast<{each.type}{'*' * each.is_pointer}*>(values[{index}])"
            for index, each in enumerate(kernel.parameters)
        )
        lines.append(
            f'extern "C" void run_{kernel.name}(unsigned blocks, unsigned block, void** values)'
            f"{{ run_grid(blocks, block, [&] {{ {kernel.name}({passed}); }}); }}"
        )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for own, path in SOURCES.items():
            (folder / own).write_text(as_calls(path.read_text()))
        (folder / "all.cpp").write_text("\n".join(lines))
        flags = "-std=c++17 -O1 -w -shared -fPIC -fno-strict-aliasing -fno-gnu-unique"
        subprocess.run(["c++", *flags.split(), "all.cpp", "-o", "all.so"], cwd=folder, check=True)
        return ctypes.CDLL(str(folder / "all.so"))


class EmulatedTensorCores(Cpu):
    has_tensor_cores = True

    def __init__(self):
        super().__init__()
        self.emulated = set()

    def launch(self, kernel, *arguments, threads, block=128, constants=()):
        signature = signatures().get(kernel)
        if not signature or signature.source not in EMULATED:
            return super().launch(kernel, *arguments, threads=threads)
        signature.check(arguments)
        self.emulated.add(kernel)
        values = [
            each.c_value(torch.as_tensor(argument) if each.is_pointer else argument)
            for each, argument in zip(signature.parameters, arguments, strict=True)
        ]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        run = getattr(library(signature.source, constants), f"run_{kernel}")
        run(-(-threads // block), block, pointers)
