"""Arrays that may be too long for memory, and so lie in files.

A page of a mapped file counts as the process's memory from when it is read until it is released.
The system may drop it sooner. So code that reads a whole column goes through it in `blocks`.
"""

import mmap
from collections.abc import Callable, Iterator
from threading import Lock
from typing import IO, Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

BLOCK_ROWS = 1 << 18


class _Mapping(mmap.mmap):
    address: int


_mappings, _lock = WeakSet[_Mapping](), Lock()


def mapped(file: IO[bytes], is_writable: bool = False) -> NDArray[np.uint8]:
    """A whole file's bytes. The file may then be closed or removed."""
    access = mmap.ACCESS_WRITE if is_writable else mmap.ACCESS_READ
    mapping = _Mapping(file.fileno(), 0, access=access)
    content = np.frombuffer(mapping, np.uint8)
    mapping.address = content.ctypes.data
    with _lock:
        _mappings.add(mapping)
    return content


def release(*arrays: NDArray[Any]) -> None:
    """Gives back the pages of those that are in files. They can still be read."""
    if not _mappings:
        return
    with _lock:
        mappings = list(_mappings)
    for array in filter(len, arrays):
        for mapping in mappings:
            if 0 <= (first := array.ctypes.data - mapping.address) < len(mapping):
                before = first % mmap.PAGESIZE
                mapping.madvise(
                    mmap.MADV_DONTNEED, first - before, before + len(array) * array.strides[0]
                )


def blocks(*arrays: NDArray[Any]) -> Iterator[slice]:
    """Cuts arrays of one length into parts, and releases each part once the next is asked for."""
    count = len(arrays[0])
    for first in range(0, count, BLOCK_ROWS):
        yield (part := slice(first, min(first + BLOCK_ROWS, count)))
        # Reading a page also brings back its neighbours, which may be of the block before.
        release(*(array[max(0, first - BLOCK_ROWS) : part.stop] for array in arrays))


def each_block(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return map(array.__getitem__, blocks(array))


def count_where(is_counted: Callable[..., NDArray[Any]], *arrays: NDArray[Any]) -> int:
    """Counts the rows for which a function of the arrays is true."""
    parts = (is_counted(*(array[part] for array in arrays)) for part in blocks(*arrays))
    return sum(int(np.count_nonzero(part)) for part in parts)


def picked(array: NDArray[Any], indices: Any) -> NDArray[Any]:
    """`array[indices]`, for indices that may be all over it."""
    found = np.array(array[indices])
    release(array)
    return found


def located(ascending: NDArray[Any], values: NDArray[Any], side: Any = "left") -> NDArray[np.int64]:
    """`searchsorted`, for values that may be all over the array."""
    found = ascending.searchsorted(values, side)
    release(ascending)
    return found
