"""Finds out which devices and runtimes work here by running something on each."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from fxbt.core.errors import InputError
from fxbt.core.files import cache_folder


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    name: str
    works: bool
    detail: str  # when it does not work: why, and what to do


def run_checks() -> list[Finding]:
    """Runs every check, and reports a failure as a finding and not as an error."""
    reinstall = "reinstall fxbt with pip, which needs a C++17 compiler"
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("cpu", _cpu, reinstall),
        ("cuda", _cuda, "check that nvidia-smi works and that torch can use the GPU"),
        ("nvrtc", _nvrtc, "reinstall torch, which brings it"),
        ("torch", _torch, "pip install 'torch>=2.10'"),
        ("native", lambda: _runtime("native"), reinstall),
        ("onnx", lambda: _runtime("onnx"), "pip install onnx onnxruntime"),
        ("tensorrt", _tensorrt, "reinstall it"),
        ("zeromq", _zeromq, "pip install pyzmq"),
    ]
    findings = []
    for name, check, remedy in checks:
        try:
            findings.append(Finding(name, True, check()))
        except InputError as error:
            findings.append(Finding(name, False, str(error)))
        except Exception as error:  # reporting whatever is broken is this command's job
            findings.append(Finding(name, False, f"{type(error).__name__}: {error}; {remedy}"))
    return findings


def _small_q(runtime: str, device_name: str) -> Any:
    """The Q values of a small random model."""
    import numpy as np

    from fxbt.configs.settings import Settings
    from fxbt.export.runtimes import make_runtime
    from fxbt.kernels.device import pick_device
    from fxbt.model.artifact import Model, Provenance, network_shape

    random, shape = np.random.default_rng(0), network_shape(Settings())
    weights = {
        name: 0.2 * random.standard_normal(size, np.float32)
        for name, size in shape.weight_shapes().items()
    }
    device = pick_device(device_name)
    model = Model(Settings(), weights, Provenance(0, 0, 0, 0))
    features = random.standard_normal((33, shape.features), np.float32)
    return device.download(make_runtime(runtime, model, device)(features))


def _agrees(runtime: str, device_name: str, tolerance: float) -> None:
    """Raises unless a runtime's Q values are within `tolerance` of the native CPU's."""
    error = abs(_small_q(runtime, device_name) - _small_q("native", "cpu")).max()
    if not error <= tolerance:
        raise RuntimeError(f"Q values differ from the CPU's by {error:g}")


def _cpu() -> str:
    from fxbt.kernels.device import Cpu

    return f"{Cpu().workers} threads, {Cpu().instructions} kernels"


def _cuda() -> str:
    from fxbt.kernels.device import cuda_obstacle

    if obstacle := cuda_obstacle():
        raise InputError(obstacle)
    import torch

    _agrees("native", "cuda", 0)
    return f"{torch.cuda.get_device_name()}; a test model gives the same bits as on the CPU"


def _nvrtc() -> str:
    from fxbt.kernels import nvrtc

    major, minor = nvrtc.version()
    nvrtc.cubin("random.cu", "sm_80")
    return f"{major}.{minor}, compiles kernels into {cache_folder()}"


def _torch() -> str:
    import torch

    return f"{torch.__version__}, for training"


def _runtime(name: str) -> str:
    from fxbt.export.verify import Q_TOLERANCE

    _agrees(name, "cpu", Q_TOLERANCE)
    if name == "native":
        return "the default runtime; runs on the chosen device"
    return f"ONNX Runtime {version('onnxruntime')}; runs the network on the CPU"


def _tensorrt() -> str:
    from fxbt.export.tensorrt_build import load_tensorrt
    from fxbt.export.verify import Q_TOLERANCE
    from fxbt.kernels.device import cuda_obstacle

    name = load_tensorrt().name
    if obstacle := cuda_obstacle():
        raise InputError(f"{name} is installed, but cannot run an engine: {obstacle}")
    _agrees("tensorrt", "cuda", Q_TOLERANCE)
    return f"{name}; built and ran a test model"


def _zeromq() -> str:
    import zmq

    return f"libzmq {zmq.zmq_version()}"
