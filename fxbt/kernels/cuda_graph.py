"""Work on one small input as a CUDA graph, from the host's memory to the host's."""

from collections.abc import Callable, Sequence

import torch

from fxbt.kernels.records import Records
from fxbt.kernels.streams import named_stream


class CapturedGraph:
    """Calling it does `work` on what `given` then holds, and leaves the results in `results`."""

    def __init__(self, work: Callable[[torch.Tensor], Sequence[torch.Tensor]], given: Records):
        stream = named_stream(torch.cuda.current_device(), "capture")
        pinned = torch.from_numpy(given).pin_memory()
        self._given, self._pinned, self._work = given, pinned.numpy(), work
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # a capture cannot load kernels or make workspaces
            hosts = [result.cpu().pin_memory() for result in work(pinned.cuda())]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            for host, result in zip(hosts, work(pinned.cuda(non_blocking=True)), strict=True):
                host.copy_(result, non_blocking=True)
        self.results, self._stream = [host.numpy() for host in hosts], torch.cuda.current_stream()

    def __call__(self) -> None:
        self._pinned[:] = self._given
        self._graph.replay()
        self._stream.synchronize()
