"""Runs a TensorRT engine on torch's buffers, in order with our own kernels."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from fxbt.core.errors import InputError, ResourceError
from fxbt.export.engine_cache import CachedEngine
from fxbt.export.tensorrt_build import PROFILE_BARS, TensorRt, load_tensorrt
from fxbt.kernels.shapes import require_shape
from fxbt.kernels.streams import SideStream

log = logging.getLogger(__name__)


class Engine:
    """A loaded engine, which maps features to Q. Both are on the GPU."""

    def __init__(self, tensorrt: TensorRt, plan: bytes) -> None:
        self.plan, self._tensorrt = plan, tensorrt
        self._loader = tensorrt.must("start", tensorrt.api.Runtime, tensorrt.logger)
        self._engine = tensorrt.must("load the engine", self._loader.deserialize_cuda_engine, plan)
        self._features, self._q_shape = (
            tuple(self._engine.get_tensor_shape(name))[1:] for name in ("features", "q")
        )
        # On the default stream, TensorRT would wait for the whole device at each call.
        self._side_stream = SideStream("cuda", "tensorrt")
        self._profiles: dict[int, _Profile] = {}

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        bars = len(features)
        require_shape("features", features, bars, *self._features)
        index = int(bars > 1)
        step = PROFILE_BARS[index]
        # Calls of one size run the same kernels, so a bar's Q does not depend on its chunk.
        # TensorRT-RTX would also compile anew for each size.
        padded = torch.nn.functional.pad(features, (0, 0, 0, -bars % step))
        q = padded.new_empty((len(padded), *self._q_shape))
        with self._side_stream.fork():
            if index not in self._profiles:
                self._profiles[index] = _Profile(
                    self._tensorrt, self._engine, index, self._features
                )
            for rows, answers in zip(padded.split(step), q.split(step), strict=True):
                self._profiles[index].enqueue(rows, answers)
        self._side_stream.join()
        return q[:bars]


class _Profile:
    """An execution context at its profile's largest size.

    It owns its scratch memory: TensorRT-RTX 1.4 crashes on a range of sizes in memory of ours.
    """

    def __init__(self, tensorrt: TensorRt, engine: Any, index: int, row: tuple[int, ...]) -> None:
        api, must, doing = tensorrt.api, tensorrt.must, "prepare the engine"
        self._must, self._config = must, engine.create_runtime_config()
        if tensorrt.is_rtx:  # or it changes kernels in mid-run, when a background compile ends
            eager = api.DynamicShapesKernelSpecializationStrategy.EAGER
            self._config.dynamic_shapes_kernel_specialization_strategy = eager
        context = self._context = must(doing, engine.create_execution_context, self._config)
        must(doing, context.set_optimization_profile_async, index, _stream())
        must(doing, context.set_input_shape, "features", (PROFILE_BARS[index], *row))

    def enqueue(self, features: torch.Tensor, q: torch.Tensor) -> None:
        must, context, doing = self._must, self._context, "run the engine"
        must(doing, context.set_tensor_address, "features", features.data_ptr())
        must(doing, context.set_tensor_address, "q", q.data_ptr())
        must(doing, context.execute_async_v3, _stream())


def _stream() -> int:
    return torch.cuda.current_stream().cuda_stream


def gpu_name() -> str:
    major, minor = torch.cuda.get_device_capability()
    return f"{torch.cuda.get_device_name()} (compute capability {major}.{minor})"


def engine_for(graph: bytes, check: Callable[[Engine], object]) -> Engine:
    """Returns the cached engine if it loads and passes `check`, or else builds one that does."""
    tensorrt = load_tensorrt()
    cached = CachedEngine(graph, gpu_name(), tensorrt.name)
    if plan := cached.read():
        try:
            engine = Engine(tensorrt, plan)
            check(engine)
            return engine
        except InputError as error:
            log.warning("%s is stale, and is being built again: %s", cached.path, error)
    log.info("Building a %s engine for this model", tensorrt.name)
    try:
        engine = Engine(tensorrt, tensorrt.build(graph))
    except InputError as error:
        raise ResourceError(
            f"{error}. Check that it supports this {gpu_name()}. A data-centre GPU needs "
            "'fxbt[tensorrt]', or on an H100 or H200 'tensorrt-rtx==1.4.0.76'"
        ) from None
    check(engine)
    cached.write(engine.plan)
    return engine
