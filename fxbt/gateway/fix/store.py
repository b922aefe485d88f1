"""The sequence numbers of a FIX session, which outlast the process."""

import time
from pathlib import Path

import msgspec
from msgspec import Struct

from fxbt.core.files import read_bytes, write_bytes
from fxbt.core.formats import StoredFormat

SESSION_FILE = "fix-session.json"
FORMAT = StoredFormat("is not the state of a FIX session")
_RESERVED = 100


class _Stored(Struct):
    version: int
    began_ns: int  # when the numbers last began at 1
    next_out: int
    next_in: int


class SequenceStore:
    """Keeps the disk off the path of an order.

    The stored outgoing number runs ahead of the true one, and the incoming one may lag. After a
    crash, the first makes a gap that is filled, and the second a resend of what is known already.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / SESSION_FILE
        self._stored = _Stored(FORMAT.version, time.time_ns(), 1, 1)
        if self._path.exists():
            self._stored = FORMAT.decode(read_bytes(self._path), _Stored, self._path)
        self.began_ns = self._stored.began_ns
        self.next_out, self.next_in = self._stored.next_out, self._stored.next_in

    def take(self) -> int:
        """The number for a message that is about to be sent."""
        if self.next_out >= self._stored.next_out:
            # What was heard may not be journaled yet, so the incoming number stays as stored.
            self._write(self.next_out + _RESERVED, self._stored.next_in)
        self.next_out += 1
        return self.next_out - 1

    def reset(self) -> None:
        self.began_ns, self.next_out, self.next_in = time.time_ns(), 1, 1
        self._write(1, 1)

    def save(self, is_final: bool = False) -> None:
        """Call it only once all that was received is on the disk."""
        is_low = self._stored.next_out - self.next_out < _RESERVED // 2
        if is_final or is_low or self.next_in != self._stored.next_in:
            self._write(self.next_out + (0 if is_final else _RESERVED), self.next_in)

    def _write(self, next_out: int, next_in: int) -> None:
        stored = _Stored(FORMAT.version, self.began_ns, next_out, next_in)
        write_bytes(self._path, msgspec.json.encode(stored))
        self._stored = stored
