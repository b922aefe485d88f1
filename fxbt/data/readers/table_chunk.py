"""A chunk of a table's rows, whatever format it came from, and the dialect of its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fxbt.core.arrays import Ints
from fxbt.core.errors import InputError
from fxbt.data.locations import DataWarning, first_origin, place, source_of

MAX_COLUMNS = 10_000


class AmbiguousRowsError(InputError):
    """These rows can be read in two ways. Others may show which."""

    def __init__(self, message: str, setting: str, usual: str | None = None) -> None:
        super().__init__(message)
        self.setting, self.usual = setting, usual


class NeedsMoreRows(Exception):
    """These rows can only be read together with those that follow."""


@dataclass
class Dialect:
    """How a file writes times and numbers: as the user set, or as its rows have shown so far."""

    timezone: str
    stamp: str
    date_order: str
    decimal: str
    needs_touch_only: bool = False  # so a garbled deeper level is a warning, not an error
    more_may_follow: bool = True
    warnings: list[DataWarning] = field(default_factory=list)


def check_width(columns: int, name: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name}: has more than {MAX_COLUMNS:,} columns")


@dataclass(frozen=True)
class TableChunk:
    """Consecutive rows of a table, with the origin of each for messages."""

    table: pa.Table
    origins: Ints
    sources: Sequence[str]
    is_guessed: bool = False  # the file has no header, so the columns' names are ours

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    @property
    def source(self) -> str:
        return self.sources[source_of(int(self.origins[0]))]

    def warn(self, dialect: Dialect, text: str) -> None:
        """Adds a warning about the whole file, unless it has been given."""
        warning = DataWarning(text, first_origin(source_of(int(self.origins[0]))))
        if warning not in dialect.warnings:
            dialect.warnings.append(warning)

    def locate(self, row: int) -> str:
        return place(self.sources, int(self.origins[row]))

    def cells(self, index: int) -> pa.Array:
        """One column as a plain array. Text of any Arrow type is a string, with "" for null."""
        column = self.table[index]
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            return column.cast(kind).cast(pa.string()).fill_null("").combine_chunks()
        return column.cast(kind).combine_chunks()

    def text(self, index: int) -> pa.Array:
        """One column as trimmed strings, whatever its type."""
        try:
            return pc.utf8_trim_whitespace(pc.cast(self.cells(index), pa.string()))
        except pa.ArrowException:
            kind = self.table[index].type
            raise InputError(f"{self.source}: {self.names[index]} holds {kind} values") from None

    def words(self, index: int | None) -> tuple[Ints, list[str]]:
        """A column of few values, as codes and what each stands for."""
        if index is None:
            return np.zeros(len(self), np.int64), [""]
        encoded = self.text(index).fill_null("").dictionary_encode()
        return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()

    def followed_by(self, other: "TableChunk") -> "TableChunk":
        table = pa.concat_tables([self.table, other.table])
        return replace(self, table=table, origins=np.r_[self.origins, other.origins])
