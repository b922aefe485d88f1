"""Hands each source to its reader, by content and not by name."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain

import numpy as np

from fxbt.configs.settings import DataSettings
from fxbt.core.errors import InputError
from fxbt.core.progress import report
from fxbt.data.events import EVENT, EventCapabilities, Events, no_levels
from fxbt.data.locations import DataWarning, first_origin
from fxbt.data.raw_bars import RawBars
from fxbt.data.readers import columns, lobster
from fxbt.data.readers.bar_tables import BarTable
from fxbt.data.readers.columnar import FEATHER, PARQUET, columnar_parts, table_chunks
from fxbt.data.readers.compression import blocks
from fxbt.data.readers.databento import MAYBE_BAD_BOOK
from fxbt.data.readers.dbn import DbnFile, is_dbn
from fxbt.data.readers.definitions import Definitions, table_definitions
from fxbt.data.readers.delimited import text_chunks
from fxbt.data.readers.event_tables import EventTable
from fxbt.data.readers.json_tables import is_json, json_chunks
from fxbt.data.readers.lines import decoded, whole_lines
from fxbt.data.readers.sources import Source, Table
from fxbt.data.readers.table_chunk import AmbiguousRowsError, Dialect, NeedsMoreRows, TableChunk
from fxbt.data.readers.times import chunk_times
from fxbt.data.readers.wide_tables import wide_bars
from fxbt.data.readers.workbooks import workbook_chunks

Batch = RawBars | Events | Definitions


class Reader:
    """Reads any of a set of sources as batches of bars, events or definitions."""

    def __init__(
        self,
        sources: Sequence[Source],
        data: DataSettings,
        required: Sequence[str] = (),
        needs_touch_only: bool = False,
    ) -> None:
        """`required` names extra columns that a table of bars must have."""
        self._sources, self._required = sources, required
        self._dialect = Dialect(
            data.timezone, data.stamp, data.date_order, data.decimal, needs_touch_only
        )
        self._shown: dict[tuple[int, str], tuple[list[str], str]] = {}
        self.names = [str(source) for source in sources]
        self.warnings: list[DataWarning] = []
        self.empty_kind: str | None = None  # a DBN file knows its kind even with no rows

    def batches(self, index: int) -> Generator[Batch, None, None]:
        """Yields one source's batches, which are of one kind and never empty.

        A source can be read again.
        """
        with closing(self._parts(index)) as parts:
            if isinstance(first := next(parts, None), TableChunk):
                if columns.table_kind(first.names) in columns.SIDE_KINDS:
                    return
                found = self._parsed(index, first, (p for p in parts if isinstance(p, TableChunk)))
            else:
                found = (p for p in chain([first], parts) if isinstance(p, Batch))
            for batch in filter(len, found):
                if isinstance(batch, Events) and (batch.records["flags"] & MAYBE_BAD_BOOK).any():
                    self._warn(
                        index, "has a gap in its feed (F_MAYBE_BAD_BOOK), so its book may be wrong"
                    )
                yield batch

    def side_table(self, index: int, kind: str) -> tuple[TableChunk, Dialect] | None:
        """A whole source that is of one of `columns.SIDE_KINDS`, or None if it is of another."""
        with closing(self._parts(index)) as parts:
            first = next(parts, None)
            if not isinstance(first, TableChunk) or columns.table_kind(first.names) != kind:
                return None
            chunks = (part for part in parts if isinstance(part, TableChunk))
            whole = reduce(TableChunk.followed_by, chunks, first)
        return whole, replace(self._dialect, warnings=self.warnings, more_may_follow=False)

    def is_companion(self, index: int) -> bool:
        """Whether a source gives no batches of its own, because it is read with another."""
        return "orderbook" in (lobster.name_parts(self._sources[index]) or ())

    def _warn(self, index: int, text: str) -> None:
        if (warning := DataWarning(text, first_origin(index))) not in self.warnings:
            self.warnings.append(warning)

    def _parts(self, index: int) -> Generator[TableChunk | Batch, None, None]:
        source = self._sources[index]
        if isinstance(source, Table):
            yield from table_chunks([source.content], index, self.names)
            return
        if source.is_workbook:
            yield from workbook_chunks(source, index, self.names, partial(self._warn, index))
            return
        if lobster.name_parts(source):
            yield from lobster.lobster_events(self._sources, index)
            return
        with closing(_reported(blocks(source))) as rest:
            head = next(rest, b"")
            if is_dbn(head):
                file = DbnFile(head, rest, index, self.names)
                self.empty_kind = file.kind
                yield from file.batches()
            elif head.startswith((PARQUET, FEATHER)):
                yield from table_chunks(columnar_parts(source, head), index, self.names)
            else:
                texts = decoded(chain([head], rest), str(source))
                texts = chain([head := next(texts, b"")], texts)
                if is_json(head):
                    yield from json_chunks(texts, index, self.names)
                else:
                    yield from text_chunks(whole_lines(texts, str(source)), index, self.names)

    def _parsed(self, index: int, first: TableChunk, rest: Iterator[TableChunk]) -> Iterator[Batch]:
        """Parses a table's chunks, holding back any that can only be read with the next."""
        dialect = replace(self._dialect, warnings=self.warnings)
        read = self._table_reader(first, dialect)
        if first.is_guessed:
            roles = ", ".join(name for name in first.names if not name.startswith("column"))
            self.warnings.append(
                DataWarning(f"has no header: read as {roles}", first_origin(index))
            )

        def settled(chunk: TableChunk) -> Batch:
            while True:
                try:
                    return read(chunk)
                except AmbiguousRowsError as ambiguity:
                    setattr(
                        dialect,
                        ambiguity.setting,
                        self._resolve_ambiguity(index, chunk.names, ambiguity),
                    )

        held = None
        for chunk in chain([first], rest):
            whole = chunk if held is None else held.followed_by(chunk)
            try:
                batch, held = settled(whole), None
            except NeedsMoreRows:
                held = whole
            else:
                yield batch
        if held is not None:
            dialect.more_may_follow = False
            yield settled(held)

    def _table_reader(self, chunk: TableChunk, dialect: Dialect) -> Callable[[TableChunk], Batch]:
        match columns.table_kind(chunk.names):
            case "bars":
                return BarTable(chunk.names, dialect, self._required, chunk.source).read
            case "wide":
                return partial(wide_bars, dialect=dialect)
            case "events":
                return EventTable(chunk.names, dialect).read
            case "definitions":
                return partial(table_definitions, dialect=dialect)
            case "other":
                return partial(_other_events, dialect=dialect)
        raise columns.unknown_table(chunk.names, chunk.source, ",".join(chunk.names))

    def _resolve_ambiguity(
        self, index: int, names: list[str], ambiguity: AmbiguousRowsError
    ) -> str:
        """Chooses a date order or a decimal mark for rows that can be read in two ways.

        It goes by the rest of the file, or else by the other files that have the same columns.
        """
        if (own := self._detected_in(index, ambiguity.setting)[1]) != "auto":
            return own
        others = (self._detected_in(other, ambiguity.setting) for other in range(len(self.names)))
        shown = {detected for other_names, detected in others if other_names == names} - {"auto"}
        if len(shown) == 1:
            value, reason = shown.pop(), "the other files show"
        elif ambiguity.usual and not shown:
            value, reason = ambiguity.usual, "dates with dots are written"
        else:
            raise ambiguity
        setting = f"data.{ambiguity.setting} = {value}"
        text = f"could be read two ways, and was read with {setting}, as {reason}"
        self.warnings.append(DataWarning(text, first_origin(index)))
        return value

    def _detected_in(self, index: int, setting: str) -> tuple[list[str], str]:
        """Scans a file for its value of `setting`. Returns its columns and the value, or auto."""
        if (index, setting) not in self._shown:
            dialect, names = replace(self._dialect, timezone="UTC", warnings=[]), []
            with closing(self._parts(index)) as parts:
                for chunk in parts:
                    if not isinstance(chunk, TableChunk) or getattr(dialect, setting) != "auto":
                        break
                    names = chunk.names
                    with suppress(InputError):
                        if setting == "date_order":
                            chunk_times(chunk, dialect)
                        else:
                            self._table_reader(chunk, dialect)(chunk)
            self._shown[index, setting] = names, getattr(dialect, setting)
        return self._shown[index, setting]


def _reported(content: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """Reports how much of a file has been read. A compressed one's size is not known."""
    done_bytes = 0
    with closing(content):
        for block in content:
            done_bytes += len(block)
            report("read", done_bytes, None, "bytes")
            yield block


def _other_events(chunk: TableChunk, dialect: Dialect) -> Events:
    records = np.zeros(len(chunk), EVENT)
    _, records["time_ns"] = chunk_times(chunk, dialect, of_events=True)
    records["origin"] = chunk.origins
    records["symbol"], symbols = chunk.words(columns.column(chunk.names, "symbol"))
    return Events(EventCapabilities("other"), records, no_levels(len(chunk)), symbols)
