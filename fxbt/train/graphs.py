"""Replays a function as a CUDA graph, so that a hundred launches cost one."""

from collections.abc import Callable
from functools import cache

import torch

# Capture cannot load kernels or create the optimiser's state. These first calls do, and they
# count as real ones.
EAGER_CALLS = 3


@cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    """Shared, because cuBLAS keeps a workspace for every stream that it has ever seen."""
    return torch.cuda.Stream(gpu)


class Graphed:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self) -> None:
        if self._graph is None:
            stream = _side_stream(torch.cuda.current_device())
            if self._calls < EAGER_CALLS:
                self._calls += 1
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream):
                    self._function()
                torch.cuda.current_stream().wait_stream(stream)
                return
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=stream):
                self._function()
        self._graph.replay()
