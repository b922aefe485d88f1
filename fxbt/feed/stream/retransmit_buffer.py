"""The messages that a topic has sent, kept for subscribers that missed them."""

import os
import tempfile
from array import array
from collections import deque
from collections.abc import Iterator
from itertools import islice

from fxbt.core.errors import StorageError

# What Python spends on each message beside its content.
_OVERHEAD_BYTES = 48


class RetransmitBuffer:
    """Keeps the latest messages in memory, up to a size."""

    def __init__(self, limit_bytes: int, last: int = 0) -> None:
        self.last = last  # the number of the newest; they count from 1
        self._room_bytes = limit_bytes
        self._messages: deque[bytes] = deque()

    @property
    def oldest(self) -> int:
        return self.last - len(self._messages) + 1

    def add(self, message: bytes) -> None:
        self.last += 1
        self._messages.append(message)
        self._room_bytes -= len(message) + _OVERHEAD_BYTES
        while self._room_bytes < 0:
            self._room_bytes += len(self._messages.popleft()) + _OVERHEAD_BYTES

    def since(self, first: int) -> Iterator[bytes]:
        return islice(self._messages, first - self.oldest, None)

    def close(self) -> None:
        self._messages.clear()


class DiskRetransmitBuffer(RetransmitBuffer):
    """Keeps every message in a temporary file, since a replay may be larger than memory."""

    def __init__(self) -> None:
        super().__init__(0)
        self._file, self._offsets = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115

    @property
    def oldest(self) -> int:
        return 1

    def add(self, message: bytes) -> None:
        try:
            self._file.write(message)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"{tempfile.gettempdir()}: cannot keep the replay there for recovery: "
                f"{error.strerror}; set TMPDIR to a folder with room"
            ) from None
        self._offsets.append(self._offsets[-1] + len(message))
        self.last += 1

    def since(self, first: int) -> Iterator[bytes]:
        for seq in range(first, self.last + 1):
            start, end = self._offsets[seq - 1 : seq + 1]
            yield os.pread(self._file.fileno(), end - start, start)

    def close(self) -> None:
        self._file.raw.close()  # without flushing again what a full disk refused
