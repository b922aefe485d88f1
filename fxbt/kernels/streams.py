"""Side streams, for work that overlaps the main CUDA stream. On the CPU it runs in order."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch


@cache
def named_stream(gpu: int, name: str) -> torch.cuda.Stream:
    """Returns the one stream of this name.

    Streams are shared because cuBLAS keeps a workspace for every one that it has ever seen.
    """
    return torch.cuda.Stream(gpu)


class SideStream:
    """A stream that forks from the current one and joins it again.

    What one stream allocates and the other uses must stay alive until they have joined.
    """

    def __init__(self, place: str, name: str) -> None:
        self._stream = named_stream(torch.cuda.current_device(), name) if place == "cuda" else None

    def fork(self) -> AbstractContextManager[object]:
        """Returns a context whose work starts after all that the current stream has so far."""
        if self._stream is None:
            return nullcontext()
        self._stream.wait_stream(torch.cuda.current_stream())
        return torch.cuda.stream(self._stream)

    def join(self) -> None:
        """Makes the current stream wait for this one."""
        if self._stream is not None:
            torch.cuda.current_stream().wait_stream(self._stream)
