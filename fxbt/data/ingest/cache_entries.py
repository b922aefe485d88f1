"""The files of the cache of bars: their layout, and their listing and trimming.

An entry is the length and CRC-32 of a JSON header, that header, and then arrays. It can always be
rebuilt, so its key includes the code that made it, and its format needs no migration.
"""

import math
import os
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fxbt.configs.layers import Layer
from fxbt.core.errors import InputError, StorageError
from fxbt.core.files import cache_folder, make_folder, replacing
from fxbt.core.long_arrays import mapped, release
from fxbt.data.books import RAW_BOOK
from fxbt.data.ingest.bar_builder import Recipe
from fxbt.data.locations import DataWarning
from fxbt.data.market import MarketInfo
from fxbt.data.raw_bars import FormatInfo
from fxbt.kernels.records import BAR, BOOK

CACHE_VERSION = 1
DEFAULT_LIMIT_GB = 20.0
_START = struct.Struct("<QI")
_ALIGNMENT, _PIECE_BYTES, _CHECKERS = 64, 4 << 20, 16
# A mapping keeps its file open, and a universe may have more entries than a process may open.
_LEAST_MAPPED_BYTES = 16 << 20
_DTYPES: dict[str, np.dtype[Any]] = {"i": np.dtype("<i8"), "f": np.dtype("<f8")}
_DTYPES |= {"V": RAW_BOOK, "bar": BAR, "book": BOOK}

# An entry's arrays, by their group and then by their name.
Groups = Mapping[str, Mapping[str, NDArray[Any]]]


class CacheEntry(Struct, frozen=True, kw_only=True):
    """One entry as `fxbt data cache list` shows it. Field names and their order are public."""

    name: str
    bytes: int
    made_from: str
    bars: str  # as data.bars; empty for bars that a file gave as they are
    rows: int
    last_used: str


class CacheListing(Struct, frozen=True, kw_only=True):
    """The summary of `fxbt data cache list`."""

    folder: str
    entries: list[CacheEntry]


class CacheClearing(Struct, frozen=True, kw_only=True):
    """The summary of `fxbt data cache clear`."""

    folder: str
    removed: int
    bytes: int


class _Stored(Struct):
    """Describes one array of an entry."""

    group: str
    name: str
    kind: str
    shape: list[int]
    crc: int


class Header(Struct, kw_only=True):
    """An entry's JSON header. Its stored names stay, so that older entries can be listed."""

    version: int
    made_from: str  # for listing only
    recipe: Recipe | None
    symbols: list[str]
    format_info: FormatInfo = msgspec.field(name="traits")
    specs: dict[str, Layer]
    warnings: list[DataWarning] = msgspec.field(name="remarks")
    arrays: list[_Stored] = []
    market: MarketInfo | None = None  # set if the arrays are a market's, and not a file's rows


def list_entries() -> CacheListing:
    entries = []
    for path, status in _entries():
        made_from, bars, rows = "(damaged)", "", 0
        with suppress(OSError, ValueError, struct.error):
            header, _ = opened(path)
            made_from, bars = header.made_from, header.format_info.bar_spec.bars
            rows = header.arrays[0].shape[0]
        entries.append(
            CacheEntry(
                name=path.name,
                bytes=status.st_size,
                made_from=made_from,
                bars=bars,
                rows=rows,
                last_used=f"{np.datetime64(int(status.st_mtime), 's')}Z",
            )
        )
    return CacheListing(folder=str(folder()), entries=entries)


def clear_entries() -> CacheClearing:
    entries = _entries()
    try:
        for path in [*(path for path, _ in entries), *folder().glob(".*.bars.*.tmp")]:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"{folder()}: cannot clear it: {error.strerror}") from None
    freed_bytes = sum(status.st_size for _, status in entries)
    return CacheClearing(folder=str(folder()), removed=len(entries), bytes=freed_bytes)


def folder() -> Path:
    return cache_folder() / "data"


def limit_bytes() -> float:
    text = os.environ.get("FXBT_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"FXBT_CACHE_GB is {text!r}, not a number of gigabytes")


def _entries() -> list[tuple[Path, os.stat_result]]:
    """Each entry's path and status, the most recently used first."""
    found = []
    for path in folder().glob("*.bars"):
        with suppress(OSError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)


def trim(most_bytes: float) -> None:
    """Deletes the least recently used entries beyond the limit, but never the newest."""
    total = 0
    with suppress(OSError):
        for index, (path, status) in enumerate(_entries()):
            total += status.st_size
            if index and total > most_bytes:
                path.unlink(missing_ok=True)
        for draft in folder().glob(".*.bars.*.tmp"):
            if draft.stat().st_mtime < time.time() - 86_400:  # its writer was killed
                draft.unlink()


def store(path: Path, header: Header, groups: Groups) -> int:
    """Writes an entry, and returns its size in bytes."""
    arrays = [(group, name, own) for group, named in groups.items() for name, own in named.items()]
    header.arrays = [
        _Stored(group, name, _kind(values), list(values.shape), _crc(values))
        for group, name, values in arrays
    ]
    text = msgspec.json.encode(header)
    make_folder(folder())
    with replacing(path) as (draft,), draft.open("wb") as file:
        file.write(_START.pack(len(text), zlib.crc32(text)) + text)
        for *_, values in arrays:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.writelines(_content(piece).data for piece in _pieces(values))
        return file.tell()


def _kind(values: NDArray[Any]) -> str:
    return next((kind for kind, own in _DTYPES.items() if own == values.dtype), values.dtype.kind)


def _pieces(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    row_bytes = _DTYPES[_kind(values)].itemsize * math.prod(values.shape[1:])
    rows = max(1, _PIECE_BYTES // max(1, row_bytes))
    return (values[first : first + rows] for first in range(0, len(values), rows))


def _content(piece: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(piece, _DTYPES[_kind(piece)]).reshape(-1).view(np.uint8)


def _crc(values: NDArray[Any]) -> int:
    """The CRC-32 of the pieces' own, which several threads can take at once."""

    def own_crc(piece: NDArray[Any]) -> int:
        crc = zlib.crc32(_content(piece).data)
        release(piece)
        return crc

    if len(pieces := list(_pieces(values))) < 4:
        return zlib.crc32(np.array(list(map(own_crc, pieces)), "<u4").data)
    with ThreadPoolExecutor(_CHECKERS) as checkers:
        return zlib.crc32(np.array(list(checkers.map(own_crc, pieces)), "<u4").data)


def opened(path: Path) -> tuple[Header, NDArray[np.uint8]]:
    """Maps an entry into memory, and returns its header and the bytes of its arrays."""
    with path.open("rb") as file:
        whole = mapped(file)
    length, crc = _START.unpack_from(whole.data)
    end = _START.size + length
    if zlib.crc32(text := whole[_START.size : end].data) != crc:
        raise ValueError("the header's checksum differs")
    return msgspec.json.decode(text, type=Header), whole[end + -end % _ALIGNMENT :]


def arrays_of(header: Header, body: NDArray[np.uint8]) -> dict[str, dict[str, NDArray[Any]]]:
    """An opened entry's arrays. Raises ValueError if any is damaged."""
    if len(body) < _LEAST_MAPPED_BYTES:
        body = np.frombuffer(body.tobytes(), np.uint8)
    groups: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for stored in header.arrays:
        dtype = _DTYPES[stored.kind]
        size = math.prod(stored.shape) * dtype.itemsize
        values = groups[stored.group][stored.name] = body[:size].view(dtype).reshape(stored.shape)
        if _crc(values) != stored.crc:
            raise ValueError("an array's checksum differs")
        release(values)
        body = body[size + -size % _ALIGNMENT :]
    return groups
