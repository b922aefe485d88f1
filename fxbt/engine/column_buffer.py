"""Columns that a backtest adds to, chunk by chunk."""

from collections.abc import Mapping

import numpy as np

from fxbt.kernels.records import Records

# A feed may announce any number of bars.
MAX_RESERVED_ROWS = 1 << 25


class ColumnBuffer:
    """Named arrays that grow together.

    If the rows are known beforehand, each is written once and no memory is held twice.
    """

    def __init__(self, expected_rows: int) -> None:
        self._room, self._rows = min(expected_rows, MAX_RESERVED_ROWS), 0
        self._columns: dict[str, Records] = {}

    def extend(self, parts: Mapping[str, Records]) -> None:
        first, count = self._rows, len(next(iter(parts.values())))
        self._rows += count
        if self._rows > self._room:
            self._room = max(self._rows, 2 * self._room)
        for name, part in parts.items():
            column = self._columns.get(name, part[:0])
            if len(column) < self._room or name not in self._columns:
                self._columns[name] = np.empty(self._room, part.dtype)
                self._columns[name][:first] = column[:first]
            self._columns[name][first : self._rows] = part

    def __getitem__(self, name: str) -> Records:
        return self._columns[name][: self._rows]
