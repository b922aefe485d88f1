"""A disk cache of the bars read or built from files, keyed by their content and not their path.

An entry is the length and CRC-32 of a JSON header, that header, and then arrays. It can always be
rebuilt, so its key includes the code that made it, and its format needs no migration.
"""

import hashlib
import logging
import math
import mmap
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fxbt.configs.layers import Layer, resolve_partial
from fxbt.core.errors import InputError, StorageError
from fxbt.core.files import cache_folder, make_folder, replacing
from fxbt.data.books import RAW_BOOK
from fxbt.data.ingest.bar_builder import Recipe, recipe_for
from fxbt.data.ingest.read_all import quote_pairs, read_rows
from fxbt.data.locations import DataWarning
from fxbt.data.raw_bars import FormatInfo, RawBars
from fxbt.data.readers.lobster import name_parts
from fxbt.data.readers.sources import File, Source, describe
from fxbt.kernels.code_digest import code_digest

CACHE_VERSION = 1
DEFAULT_LIMIT_GB = 20.0
_START = struct.Struct("<QI")
_ALIGNMENT, _PIECE_ROWS = 64, 8192
# A mapping keeps its file open, and a universe may have more entries than a process may open.
_LEAST_MAPPED_BYTES = 16 << 20
_DTYPES: dict[str, np.dtype[Any]] = {"i": np.dtype("<i8"), "f": np.dtype("<f8"), "V": RAW_BOOK}
_OWN = ("stamp_ns", "prices", "volume", "symbol_ids", "origins")

log = logging.getLogger(__name__)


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

    group: str  # own, extra or stated
    name: str
    kind: str
    shape: list[int]
    crc: int


class _Header(Struct, kw_only=True):
    """An entry's JSON header. Its stored names stay, so that older entries can be listed."""

    version: int
    made_from: str  # for listing only
    recipe: Recipe | None
    symbols: list[str]
    format_info: FormatInfo = msgspec.field(name="traits")
    specs: dict[str, Layer]
    warnings: list[DataWarning] = msgspec.field(name="remarks")
    arrays: list[_Stored]


class CachedSources:
    """`read_rows` through the cache, for any number of instruments. The files are hashed once.

    Tables in memory are never cached.
    """

    def __init__(self, sources: Sequence[Source], layer: Layer) -> None:
        self._sources = sources
        self._files = [source for source in sources if isinstance(source, File)]
        self._limit_bytes = _limit_bytes() if len(self._files) == len(sources) else 0
        self._stamps = _stamps(self._files)
        self._key = _key(self._files, layer) if self._limit_bytes else None
        self._untrimmed_bytes = math.inf

    def rows(self, layer: Layer) -> tuple[RawBars, Recipe | None]:
        """The bars for `layer`, from whichever entry has them or else from the sources."""
        recipes: dict[tuple[str, ...], Recipe] = {}

        def suits(header: _Header) -> bool:
            if header.recipe and (seen := tuple(header.symbols)) not in recipes:
                recipes[seen] = recipe_for(layer, seen, header.specs)
            return header.recipe is None or header.recipe == recipes[seen]

        for path in sorted(_folder().glob(f"{self._key}-*.bars")) if self._key else ():
            if found := self._entry(path, suits):
                return found
        return self.read(layer)

    def stored(self, recipe: Recipe) -> RawBars | None:
        """The bars that were built by `recipe`, if the cache has them."""
        found = self._key and self._entry(_path(self._key, recipe), lambda h: h.recipe == recipe)
        return found[0] if found else None

    def read(self, layer: Layer) -> tuple[RawBars, Recipe | None]:
        """Reads the sources, and stores their bars."""
        rows, recipe = read_rows(self._sources, layer)
        self.store(rows, recipe)
        return rows, recipe

    def store(self, rows: RawBars, recipe: Recipe | None) -> None:
        # A file that was still being written no longer has the content that the key is for.
        if not (self._key and len(rows) and _stamps(self._files) == self._stamps):
            return
        try:
            made_from = describe([file.name for file in self._files])
            self._untrimmed_bytes += _store(_path(self._key, recipe), rows, recipe, made_from)
        except InputError as error:
            log.warning("nothing was cached (%s); FXBT_CACHE chooses another folder", error)
            self._key = None
            return
        # Trimming looks at every entry, so it does not follow each small one.
        if self._untrimmed_bytes > self._limit_bytes / 100:
            _trim(self._limit_bytes)
            self._untrimmed_bytes = 0

    def _entry(
        self, path: Path, suits: Callable[[_Header], bool]
    ) -> tuple[RawBars, Recipe | None] | None:
        """An entry's bars and recipe, unless it is absent, unsuitable or damaged."""
        try:
            header, body = _opened(path)
            if suits(header):
                rows = _rows(header, body, [str(file) for file in self._files])
                with suppress(OSError):
                    os.utime(path)  # the least recently used go first
                return rows, header.recipe
        except FileNotFoundError:
            pass
        except InputError:
            raise
        except (OSError, ValueError, struct.error):
            log.warning("the cache entry %s is damaged, and is being rebuilt", path)
            with suppress(OSError):
                path.unlink()
        return None


def parsing_settings(layer: Layer) -> tuple[str, ...]:
    """The settings that decide how a file's text is read."""
    data = resolve_partial(layer).data
    return data.timezone, data.stamp, data.date_order, data.decimal


def list_entries() -> CacheListing:
    entries = []
    for path, status in _entries():
        made_from, bars, rows = "(damaged)", "", 0
        with suppress(OSError, ValueError, struct.error):
            header, _ = _opened(path)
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
    return CacheListing(folder=str(_folder()), entries=entries)


def clear_entries() -> CacheClearing:
    entries = _entries()
    try:
        for path in [*(path for path, _ in entries), *_folder().glob(".*.bars.*.tmp")]:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"{_folder()}: cannot clear it: {error.strerror}") from None
    freed_bytes = sum(status.st_size for _, status in entries)
    return CacheClearing(folder=str(_folder()), removed=len(entries), bytes=freed_bytes)


def _folder() -> Path:
    return cache_folder() / "data"


def _limit_bytes() -> float:
    text = os.environ.get("FXBT_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"FXBT_CACHE_GB is {text!r}, not a number of gigabytes")


def _entries() -> list[tuple[Path, os.stat_result]]:
    """Each entry's path and status, the most recently used first."""
    found = []
    for path in _folder().glob("*.bars"):
        with suppress(OSError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)


def _trim(limit_bytes: float) -> None:
    """Deletes the least recently used entries beyond the limit, but never the newest."""
    total = 0
    with suppress(OSError):
        for index, (path, status) in enumerate(_entries()):
            total += status.st_size
            if index and total > limit_bytes:
                path.unlink(missing_ok=True)
        for draft in _folder().glob(".*.bars.*.tmp"):
            if draft.stat().st_mtime < time.time() - 86_400:  # its writer was killed
                draft.unlink()


def _stamps(files: Sequence[File]) -> list[tuple[int, int]]:
    """Each file's size and time of change, to notice one that changes while it is read."""
    with suppress(OSError):
        return [((s := f.path.stat()).st_size, s.st_mtime_ns) for f in files if f.piped is None]
    return []


def _key(files: Sequence[File], layer: Layer) -> str:
    """A hash of the files' content, the settings that affect parsing, and fxbt's own code."""
    digests = {}
    for path, file in {file.path: file for file in files}.items():
        with file.open() as stream:
            digests[path] = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    parts = [
        (CACHE_VERSION, code_digest("core", "data")),
        parsing_settings(layer),
        [(digests[file.path], file.member, name_parts(file)) for file in files],
        quote_pairs(files),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _path(key: str, recipe: Recipe | None) -> Path:
    return _folder() / f"{key}-{hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:16]}.bars"


def _store(path: Path, rows: RawBars, recipe: Recipe | None, made_from: str) -> int:
    """Writes an entry, and returns its size in bytes."""
    groups = {
        "own": {name: getattr(rows, name) for name in _OWN},
        "extra": rows.extra,
        "stated": rows.stated,
    }
    stored = [
        _Stored(group, name, values.dtype.kind, list(values.shape), _crc(values))
        for group, arrays in groups.items()
        for name, values in arrays.items()
    ]
    listed = made_from.encode(errors="replace").decode()
    header = _Header(
        version=CACHE_VERSION,
        made_from=listed,
        recipe=recipe,
        symbols=rows.symbols,
        format_info=rows.format_info,
        specs=rows.specs,
        warnings=rows.warnings,
        arrays=stored,
    )
    text = msgspec.json.encode(header)
    make_folder(_folder())
    with replacing(path) as (draft,), draft.open("wb") as file:
        file.write(_START.pack(len(text), zlib.crc32(text)) + text)
        for array in stored:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.writelines(_pieces(groups[array.group][array.name]))
        return file.tell()


def _pieces(values: NDArray[Any]) -> Iterator[bytes]:
    for first in range(0, len(values), _PIECE_ROWS):
        yield values[first : first + _PIECE_ROWS].astype(_DTYPES[values.dtype.kind]).tobytes()


def _crc(values: NDArray[Any]) -> int:
    return reduce(lambda crc, piece: zlib.crc32(piece, crc), _pieces(values), 0)


def _opened(path: Path) -> tuple[_Header, memoryview]:
    """Maps an entry into memory, and returns its header and the bytes of its arrays."""
    with path.open("rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    length, crc = _START.unpack_from(whole)
    end = _START.size + length
    if zlib.crc32(text := whole[_START.size : end]) != crc:
        raise ValueError("the header's checksum differs")
    return msgspec.json.decode(text, type=_Header), whole[end + -end % _ALIGNMENT :]


def _rows(header: _Header, body: memoryview, sources: list[str]) -> RawBars:
    if len(body) < _LEAST_MAPPED_BYTES:
        body = memoryview(bytes(body))
    groups: dict[str, dict[str, NDArray[Any]]] = {"own": {}, "extra": {}, "stated": {}}
    for stored in header.arrays:
        dtype = _DTYPES[stored.kind]
        size = int(np.prod(stored.shape)) * dtype.itemsize
        if zlib.crc32(body[:size]) != stored.crc:
            raise ValueError("an array's checksum differs")
        groups[stored.group][stored.name] = np.frombuffer(body[:size], dtype).reshape(stored.shape)
        body = body[size + -size % _ALIGNMENT :]
    return RawBars(
        **groups["own"],
        symbols=header.symbols,
        extra=groups["extra"],
        sources=sources,
        format_info=header.format_info,
        stated=groups["stated"],
        specs=header.specs,
        warnings=header.warnings,
    )
