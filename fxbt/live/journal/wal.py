"""The write-ahead journal and its snapshots. docs/guides/paper.md has the format."""

import logging
import mmap
import os
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fxbt.core.errors import FormatError, InputError, StorageError
from fxbt.core.files import sync_folder, write_bytes
from fxbt.core.formats import StoredFormat
from fxbt.kernels.code_digest import code_digest

JOURNAL_FILE, SNAPSHOT_FILE = "journal.bin", "snapshot.bin"
SIGNATURE = b"fxbt journal"
# Its migrations apply to the session's header. A resumed journal keeps the version that it began
# with, so a later version may add kinds of record but may not change those that exist.
JOURNAL_FORMAT = StoredFormat("its first record is damaged")
_START = struct.Struct("<12sI")
_MARK = b"\xf7REC"
# The mark and a CRC-32 of all that follows; then the kind, whether it came late, the leg, the
# sizes of what came in and of the steps that it led to, and the clock.
_CHECK, _HEAD = struct.Struct("<4sI"), struct.Struct("<BBHIIq")
_HEAD_BYTES = _CHECK.size + _HEAD.size
# The code that wrote it, the journal's size then, and a CRC-32 of the state.
_SNAPSHOT = struct.Struct("<32sQI")

log = logging.getLogger(__name__)


class RecordKind(IntEnum):
    """The kinds of record in a journal. Their numbers are stored."""

    SETUP = 0  # the session's header
    HISTORY = 1  # as STREAM, for the warm-up
    STREAM = 2  # a stream's id and description
    DATA = 3  # a feed's message, as it came
    WATERMARK = 4
    LOST = 5  # messages that could not be recovered
    END = 6
    STALE = 7  # its content may say why, as text
    FRESH = 8  # the feed is no longer stale
    HALT = 9  # the kill switch went on
    RELEASE = 10  # the kill switch went off
    DOUBTED = 11  # as DATA, but set aside until one of the next two
    ADMITTED = 12
    REFUSED = 13
    RENUMBERED = 14  # the stream goes on from this number, whatever was thought before
    RATES = 15  # rates of exchange and funding that have become known
    CHANGE = 16  # another strategy or other limits, from the next close


class JournalRecord(NamedTuple):
    """One record: what came in (`content`), and the steps of the account that it led to."""

    kind: int
    leg: int
    is_late: bool
    content: bytes
    steps: bytes
    end: int  # the journal's size with it


def packed(kind: int, leg: int, is_late: bool, content: bytes, steps: bytes, now_ns: int) -> bytes:
    """One record as it is stored, with its mark and checksum."""
    body = _HEAD.pack(kind, is_late, leg, len(content), len(steps), now_ns) + content + steps
    return _CHECK.pack(_MARK, zlib.crc32(body)) + body


def create(folder: Path, setup: bytes, now_ns: int) -> int:
    """Starts a journal whose first record is `setup`, the session's header. Returns its size."""
    first = packed(RecordKind.SETUP, 0, False, setup, b"", now_ns)
    (folder / SNAPSHOT_FILE).unlink(missing_ok=True)
    write_bytes(folder / JOURNAL_FILE, _START.pack(SIGNATURE, JOURNAL_FORMAT.version) + first)
    with suppress(OSError):  # some file systems cannot
        sync_folder(folder)
    return _START.size + len(first)


def records(folder: Path, start: int = _START.size) -> Iterator[JournalRecord]:
    """Yields the journal's records from the byte `start`.

    It stops before a torn last record. Damage that whole records follow is an error.
    """
    path = folder / JOURNAL_FILE
    try:
        with path.open("rb", buffering=1 << 20) as file:
            _read_version(file, path)
            size = os.fstat(file.fileno()).st_size
            file.seek(start)
            while start + _HEAD_BYTES <= size:
                head = file.read(_HEAD_BYTES)
                kind, is_late, leg, taken, made, _ = _HEAD.unpack_from(head, _CHECK.size)
                end = start + _HEAD_BYTES + taken + made
                body = file.read(taken + made) if end <= size else b""
                crc = zlib.crc32(body, zlib.crc32(head[_CHECK.size :]))
                if end > size or _CHECK.unpack_from(head) != (_MARK, crc):
                    _require_last(path, file.fileno(), start, size)
                    return
                yield JournalRecord(kind, leg, bool(is_late), body[:taken], body[taken:], end)
                start = end
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def version_of(folder: Path) -> int:
    path = folder / JOURNAL_FILE
    with path.open("rb") as file:
        return _read_version(file, path)


def _read_version(file: BinaryIO, path: Path) -> int:
    signature, version = _START.unpack(file.read(_START.size).ljust(_START.size))
    if signature != SIGNATURE:
        raise FormatError(f"{path}: is not a journal of fxbt paper")
    return JOURNAL_FORMAT.require_readable(version, path)


def _require_last(path: Path, handle: int, start: int, size: int) -> None:
    """Raises if any whole record follows the damaged one at `start`."""
    with mmap.mmap(handle, size, access=mmap.ACCESS_READ) as content:
        at = start
        while 0 < (at := content.find(_MARK, at + 1)) <= size - _HEAD_BYTES:
            _, _, _, taken, made, _ = _HEAD.unpack_from(content, at + _CHECK.size)
            body = content[at + _CHECK.size : at + _HEAD_BYTES + taken + made]
            if zlib.crc32(body) == _CHECK.unpack_from(content, at)[1]:
                raise FormatError(
                    f"{path}: is damaged at byte {start:,}, and whole records follow; "
                    "restore it from a copy, or begin again in a new folder"
                )


def read_snapshot(folder: Path) -> tuple[int, bytes] | None:
    """Returns the saved state after the journal's size at that time, or None.

    A snapshot only saves time, so a bad one is deleted and passed over.
    """
    path = folder / SNAPSHOT_FILE
    if not path.is_file():
        return None
    content = path.read_bytes()
    code, size, crc = _SNAPSHOT.unpack(content[: _SNAPSHOT.size].ljust(_SNAPSHOT.size))
    state = content[_SNAPSHOT.size :]
    if crc != zlib.crc32(state, size & 0xFFFFFFFF):
        cause = "is damaged"
    elif code != code_digest():
        cause = "is from another build of fxbt"
    elif size > (folder / JOURNAL_FILE).stat().st_size:
        cause = "is ahead of the journal, which has lost its end"
    else:
        return size, state
    log.warning(f"{path}: {cause}, so the whole journal is replayed")
    path.unlink()
    return None


class Journal:
    """Appends records. A thread of its own syncs them to the disk and writes the snapshots."""

    def __init__(self, folder: Path, size: int, sync_s: float) -> None:
        """Opens the journal. Whatever follows its first `size` bytes is torn, and is cut off."""
        self._folder, self._path, self._sync_s = folder, folder / JOURNAL_FILE, sync_s
        try:
            self._handle = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            if torn := os.fstat(self._handle).st_size - size:
                log.warning(f"{self._path}: dropped a torn last record of {torn:,} bytes")
                os.ftruncate(self._handle, size)
        except OSError as error:
            raise self._failure(error) from None
        self.size, self._synced = size, 0
        self._error: OSError | None = None
        self._snapshot: tuple[int, bytes] | None = None
        self._woken = threading.Event()
        self._is_closing = False
        self._code = code_digest()
        self._thread = threading.Thread(target=self._sync_loop, daemon=True)
        self._thread.start()

    def append(self, record: bytes, has_notices: bool) -> None:
        """Writes a record. Once this returns, killing the process cannot lose it."""
        try:
            if self._error:
                raise self._error
            written = os.write(self._handle, record)
            while written < len(record):
                written += os.write(self._handle, record[written:])
            if has_notices and not self._sync_s:
                _sync(self._handle)
        except OSError as error:
            raise self._failure(error) from None
        self.size += written

    def snapshot(self, state: bytes) -> None:
        """Queues `state` to be saved as a snapshot of the journal as it now stands."""
        self._snapshot = self.size, state
        self._woken.set()

    def close(self) -> None:
        self._is_closing = True
        self._woken.set()
        self._thread.join()
        os.close(self._handle)
        if self._error:
            raise self._failure(self._error)

    def _failure(self, error: OSError) -> InputError:
        return StorageError(
            f"{self._path}: cannot write it: {error.strerror}. Trading has stopped, and no order "
            "went out that it lacks; put that right and add --resume"
        )

    def _sync_loop(self) -> None:
        is_last = False
        while not (is_last or self._error):
            self._woken.wait(self._sync_s or 1.0)
            self._woken.clear()
            is_last, snapshot, size = self._is_closing, self._snapshot, self.size
            try:
                if size > self._synced:
                    _sync(self._handle)
            except OSError as error:
                self._error = error
                return
            self._synced = size
            # After the sync, so that a snapshot is never ahead of what the disk has.
            if snapshot:
                self._write_snapshot(*snapshot)
                self._snapshot = None if self._snapshot is snapshot else self._snapshot

    def _write_snapshot(self, size: int, state: bytes) -> None:
        head = _SNAPSHOT.pack(self._code, size, zlib.crc32(state, size & 0xFFFFFFFF))
        try:
            write_bytes(self._folder / SNAPSHOT_FILE, head + state)
        except InputError as error:
            log.warning(f"{error}; a resume will replay more of the journal")


_sync = getattr(os, "fdatasync", os.fsync)
