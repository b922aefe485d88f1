"""A folder of downloads. Each file's name has the span that it covers, so no index can be wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct

from fxbt.core.errors import InputError
from fxbt.core.files import locked, read_bytes, replacing, write_bytes
from fxbt.core.formats import StoredFormat

# Readers of data pass over a name that begins with a dot.
MANIFEST_FILE, _EMPTY = ".fxbt-download.json", ".empty"
FORMAT = StoredFormat("is not the record of a download")
_STAMP = r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)"

Period = Literal["D", "M", "Y"]
Interval = tuple[int, int]  # in nanoseconds, without its end


class _Manifest(Struct):
    version: int
    source: str
    symbols: dict[str, str]  # the vendor's, by the name in the files


@dataclass(frozen=True, order=True)
class Piece:
    start_ns: int
    end_ns: int
    path: Path

    @property
    def is_empty(self) -> bool:
        return self.path.suffix == _EMPTY


def split(start_ns: int, end_ns: int, period: Period) -> list[Interval]:
    """A span, cut wherever a UTC day, month or year begins."""
    first, last = (
        np.datetime64(own, "ns").astype(f"M8[{period}]") for own in (start_ns, end_ns - 1)
    )
    cuts = np.arange(first + 1, last + 1).astype("M8[ns]").astype(np.int64).tolist()
    return list(pairwise([start_ns, *cuts, end_ns]))


def _stamp(time_ns: int) -> str:
    return re.sub("[-:]", "", str(np.datetime64(time_ns // 10**9, "s")))


def _time_ns(parts: tuple[str, ...]) -> int:
    return int(np.datetime64("{}-{}-{}T{}:{}:{}".format(*parts), "ns").astype(np.int64))


class Series:
    """The files of one symbol."""

    def __init__(self, folder: Path, name: str, suffix: str) -> None:
        self._folder, self._name, self._suffix = folder, name, suffix
        ending = f"({re.escape(suffix)}|{re.escape(_EMPTY)})"
        pattern = re.compile(rf"\.?{re.escape(name)}\.{_STAMP}-{_STAMP}{ending}")
        found = [
            Piece(_time_ns(match.groups()[:6]), _time_ns(match.groups()[6:12]), path)
            for path in folder.iterdir()
            if (match := pattern.fullmatch(path.name))
        ]
        self.pieces: list[Piece] = []
        for piece in sorted(found, key=lambda own: (own.start_ns, -own.end_ns)):
            if self.pieces and piece.end_ns <= self.pieces[-1].end_ns:
                piece.path.unlink()  # it was merged into a longer one, just before a crash
            else:
                self.pieces.append(piece)

    def missing(self, start_ns: int, end_ns: int) -> list[Interval]:
        gaps = []
        for piece in sorted(self.pieces):
            gaps.append((start_ns, min(piece.start_ns, end_ns)))
            start_ns = max(start_ns, piece.end_ns)
        return [(first, after) for first, after in [*gaps, (start_ns, end_ns)] if first < after]

    @contextmanager
    def adding(self, span: Interval) -> Iterator[Path]:
        """Yields the path to write. The file replaces the pieces within its span."""
        path = self._folder / f"{self._stem(span)}{self._suffix}"
        with replacing(path) as (draft,):
            yield draft
        self._add(Piece(*span, path))

    def add_empty(self, span: Interval) -> None:
        write_bytes(path := self._folder / f".{self._stem(span)}{_EMPTY}", b"")
        self._add(Piece(*span, path))

    def _stem(self, span: Interval) -> str:
        return f"{self._name}.{_stamp(span[0])}-{_stamp(span[1])}"

    def _add(self, new: Piece) -> None:
        for piece in list(self.pieces):
            if new.start_ns <= piece.start_ns and piece.end_ns <= new.end_ns:
                self.pieces.remove(piece)
                piece.path.unlink()
        self.pieces.append(new)


@contextmanager
def claimed(folder: Path, source: str, symbols: dict[str, str]) -> Iterator[None]:
    """Locks a folder for one kind of data, since a backtest reads all of a folder as one."""
    path = folder / MANIFEST_FILE
    if folder.is_dir() and not path.exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder}: has other files; give the download a folder of its own")
    with locked(folder, "downloading to", ["*"] if path.exists() else []):
        known = _Manifest(FORMAT.version, source, {})
        if path.exists():
            known = FORMAT.decode(read_bytes(path), _Manifest, path)
        if known.source != source:
            raise InputError(f"{folder}: holds {known.source}, not {source}; choose another --out")
        for name, symbol in symbols.items():
            if known.symbols.setdefault(name, symbol) != symbol:
                other = known.symbols[name]
                raise InputError(f"{folder}: holds {other}, which would mix with {symbol}")
        write_bytes(path, msgspec.json.encode(known))
        yield
