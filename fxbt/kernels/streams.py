"""Work that runs beside the main line on a GPU, and simply in order on the CPU."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch


@cache
def named_stream(gpu: int, name: str) -> torch.cuda.Stream:
    """Shared, because cuBLAS keeps a workspace for every stream that it has ever seen."""
    return torch.cuda.Stream(gpu)


class SideStream:
    """What one line allocates and the other uses must stay alive until they have joined."""

    def __init__(self, place: str, name: str) -> None:
        self._stream = named_stream(torch.cuda.current_device(), name) if place == "cuda" else None

    def fork(self) -> AbstractContextManager[object]:
        """Work in this context starts after all that the main line has so far."""
        if self._stream is None:
            return nullcontext()
        self._stream.wait_stream(torch.cuda.current_stream())
        return torch.cuda.stream(self._stream)

    def join(self) -> None:
        if self._stream is not None:
            torch.cuda.current_stream().wait_stream(self._stream)
