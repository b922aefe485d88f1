"""Replays work on one small input as a CUDA graph, with the copies to and from the GPU."""

from collections.abc import Callable, Sequence

import torch

from fxbt.kernels.records import Records
from fxbt.kernels.streams import named_stream


class CapturedGraph:
    """A CUDA graph of `work`, which reads a host array and writes host arrays.

    Each call runs `work` on what `host_input` then holds, and overwrites the arrays in `results`.
    """

    def __init__(self, work: Callable[[torch.Tensor], Sequence[torch.Tensor]], host_input: Records):
        stream = named_stream(torch.cuda.current_device(), "capture")
        pinned = torch.from_numpy(host_input).pin_memory()
        self._host_input, self._pinned, self._work = host_input, pinned.numpy(), work
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # a capture cannot load kernels or make workspaces
            host_results = [result.cpu().pin_memory() for result in work(pinned.cuda())]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            results = work(pinned.cuda(non_blocking=True))
            for host, result in zip(host_results, results, strict=True):
                host.copy_(result, non_blocking=True)
        self.results = [host.numpy() for host in host_results]
        self._stream = torch.cuda.current_stream()

    def __call__(self) -> None:
        self._pinned[:] = self._host_input
        self._graph.replay()
        self._stream.synchronize()
