"""Columns that a backtest adds to, chunk by chunk."""

import tempfile
import weakref
from collections.abc import Mapping
from typing import IO

import numpy as np

from fxbt.core.errors import StorageError
from fxbt.core.files import cache_folder, make_folder
from fxbt.core.long_arrays import mapped
from fxbt.kernels.records import Records

# Longer columns are kept in files that have no name, so nothing is left after a kill.
MAX_MEMORY_ROWS = 1 << 22


class ColumnBuffer:
    """Named arrays that grow together.

    If the rows are known beforehand, each is written once and no memory is held twice.
    """

    def __init__(self, expected_rows: int) -> None:
        # A feed may announce any number of bars, and a span may have few of them.
        self._room, self._rows = min(expected_rows, MAX_MEMORY_ROWS), 0
        self._columns: dict[str, Records] = {}
        self._files: dict[str, IO[bytes]] = {}

    def extend(self, parts: Mapping[str, Records]) -> None:
        first, count = self._rows, len(next(iter(parts.values())))
        self._rows += count
        if self._rows > MAX_MEMORY_ROWS:
            return self._write(parts, first)
        if self._rows > self._room:
            self._room = min(max(self._rows, 2 * self._room), MAX_MEMORY_ROWS)
        for name, part in parts.items():
            column = self._columns.get(name, part[:0])
            if len(column) < self._room or name not in self._columns:
                self._columns[name] = np.empty(self._room, part.dtype)
                self._columns[name][:first] = column[:first]
            self._columns[name][first : self._rows] = part

    def _write(self, parts: Mapping[str, Records], first: int) -> None:
        try:
            for name, part in parts.items():
                if name not in self._files:
                    make_folder(cache_folder())
                    file = self._files[name] = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
                    weakref.finalize(self, file.raw.close)
                    file.write(self._columns.get(name, part[:0])[:first].data)
                self._columns[name] = np.empty(0, part.dtype)
                self._files[name].write(np.ascontiguousarray(part).data)
                self._files[name].flush()
        except OSError as error:
            raise StorageError(
                f"{cache_folder()}: cannot keep a long backtest's history there: {error.strerror}; "
                "FXBT_CACHE chooses another folder"
            ) from None

    def __getitem__(self, name: str) -> Records:
        column = self._columns[name]
        if name in self._files and len(column) < self._rows:
            column = mapped(self._files[name], is_writable=True).view(column.dtype)
            self._columns[name] = column
        return column[: self._rows]
