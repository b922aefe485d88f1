"""The ways to turn features into Q values."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fxbt.errors import InputError, suggestion
from fxbt.kernels.device import Buffer, Cpu, Device, pick_device
from fxbt.kernels.forward import Forward
from fxbt.model.bundle import Model

RUNTIMES = ("native", "fast", "onnx")
Q_TOLERANCE = 1e-4
# ONNX Runtime holds every layer's output for a whole call.
_ONNX_BATCH_BARS = 4096

# From features [bars, features] on the host to Q [bars, levels, actions] on the device.
Runtime = Callable[[NDArray[np.float32]], Buffer]


def device_for(runtime: str | None, choice: str, gains_from_gpu: bool = True) -> Device:
    return pick_device("cpu" if choice == "auto" and not gains_from_gpu else choice)


def make_runtime(name: str, model: Model, device: Device, graph: bytes | None = None) -> Runtime:
    """`graph` is the ONNX file that the model came from, if it came from one."""
    if name == "native":
        forward = Forward(device, model.shape, model.weights)
        return lambda features: forward(device.upload(features))
    if name == "fast":
        from fxbt.kernels.fast import FastForward

        fast = FastForward(device, model.shape, model.weights)
        return lambda features: fast(device.upload(features))
    if name == "onnx":
        return _onnx_runtime(model, device, graph)
    raise InputError(f"unknown runtime {name}; {suggestion(name, RUNTIMES)}")


def _onnx_runtime(model: Model, device: Device, graph: bytes | None) -> Runtime:
    import onnxruntime

    from fxbt.export.onnx_file import to_onnx

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = Cpu().workers
    graph = graph or to_onnx(model)
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base class
        raise InputError(f"ONNX Runtime cannot load the model: {error}") from None

    def run(features: NDArray[np.float32]) -> Buffer:
        parts = [
            session.run(["q"], {"features": features[first : first + _ONNX_BATCH_BARS]})[0]
            for first in range(0, len(features), _ONNX_BATCH_BARS)
        ]
        return device.upload(np.concatenate(parts))

    return run
