"""Hands each source to its reader, by content and not by name."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from fxbt.configs.settings import Data
from fxbt.core.errors import InputError
from fxbt.data.events import EVENT, Events, Form, no_levels
from fxbt.data.locations import Remark, first_origin
from fxbt.data.raw_bars import RawBars
from fxbt.data.readers import columns
from fxbt.data.readers.bar_tables import BarTable
from fxbt.data.readers.columnar import FEATHER, PARQUET, columnar_parts, table_sheets
from fxbt.data.readers.compression import blocks
from fxbt.data.readers.dbn import DbnFile, is_dbn
from fxbt.data.readers.definitions import Definitions, table_definitions
from fxbt.data.readers.delimited import text_sheets
from fxbt.data.readers.event_tables import EventTable
from fxbt.data.readers.lines import whole_lines
from fxbt.data.readers.sources import Source, Table
from fxbt.data.readers.table_chunk import AmbiguousRowsError, Dialect, NeedsMoreRows, TableChunk
from fxbt.data.readers.times import sheet_times

Batch = RawBars | Events | Definitions


class Reader:
    def __init__(
        self,
        sources: Sequence[Source],
        data: Data,
        required: Sequence[str] = (),
        needs_touch_only: bool = False,
    ) -> None:
        """`required` names extra columns that a table of bars must have."""
        self._sources, self._required = sources, required
        self._habits = Dialect(
            data.timezone, data.stamp, data.date_order, data.decimal, needs_touch_only
        )
        self._shown: dict[tuple[int, str], tuple[list[str], str]] = {}
        self.names = [str(source) for source in sources]
        self.remarks: list[Remark] = []
        self.empty_kind: str | None = None  # a DBN file knows its kind even with no rows

    def batches(self, index: int) -> Generator[Batch, None, None]:
        """None is empty, and all are of one kind. A source can be read again."""
        with closing(self._parts(index)) as parts:
            first = next(parts, None)
            if isinstance(first, TableChunk):
                yield from self._parsed(
                    index, first, (p for p in parts if isinstance(p, TableChunk))
                )
            elif first is not None:
                yield from (p for p in chain([first], parts) if not isinstance(p, TableChunk))

    def _parts(self, index: int) -> Generator[TableChunk | Batch, None, None]:
        source = self._sources[index]
        if isinstance(source, Table):
            yield from table_sheets([source.content], index, self.names)
            return
        with closing(blocks(source)) as rest:
            head = next(rest, b"")
            if is_dbn(head):
                file = DbnFile(head, rest, index, self.names)
                self.empty_kind = file.kind
                yield from file.batches()
            elif head.startswith((PARQUET, FEATHER)):
                yield from table_sheets(columnar_parts(source, head), index, self.names)
            else:
                yield from text_sheets(whole_lines(head, rest, str(source)), index, self.names)

    def _parsed(self, index: int, first: TableChunk, rest: Iterator[TableChunk]) -> Iterator[Batch]:
        habits = replace(self._habits, remarks=self.remarks)
        read = self._table_reader(first, habits)
        if first.is_guessed:
            roles = ", ".join(name for name in first.names if not name.startswith("column"))
            self.remarks.append(Remark(f"has no header: read as {roles}", first_origin(index)))

        def settled(sheet: TableChunk) -> Batch:
            while True:
                try:
                    return read(sheet)
                except AmbiguousRowsError as doubt:
                    setattr(habits, doubt.setting, self._settle(index, sheet.names, doubt))

        held = None
        for sheet in chain([first], rest):
            whole = sheet if held is None else held.followed_by(sheet)
            try:
                batch, held = settled(whole), None
            except NeedsMoreRows:
                held = whole
            else:
                yield batch
        if held is not None:
            habits.more_may_follow = False
            yield settled(held)

    def _table_reader(self, sheet: TableChunk, habits: Dialect) -> Callable[[TableChunk], Batch]:
        match columns.table_kind(sheet.names):
            case "bars":
                return BarTable(sheet.names, habits, self._required, sheet.source).read
            case "events":
                return EventTable(sheet.names, habits).read
            case "definitions":
                return partial(table_definitions, habits=habits)
            case "other":
                return partial(_other_events, habits=habits)
        raise columns.unknown_table(sheet.names, sheet.source, ",".join(sheet.names))

    def _settle(self, index: int, names: list[str], doubt: AmbiguousRowsError) -> str:
        """From the rest of the file, or else from the files beside it that have its columns."""
        if (own := self._habit_of(index, doubt.setting)[1]) != "auto":
            return own
        others = (self._habit_of(other, doubt.setting) for other in range(len(self.names)))
        shown = {habit for other_names, habit in others if other_names == names} - {"auto"}
        if len(shown) == 1:
            value, reason = shown.pop(), "the other files show"
        elif doubt.usual and not shown:
            value, reason = doubt.usual, "dates with dots are written"
        else:
            raise doubt
        text = (
            f"could be read two ways, and was read with data.{doubt.setting} = {value}, as {reason}"
        )
        self.remarks.append(Remark(text, first_origin(index)))
        return value

    def _habit_of(self, index: int, setting: str) -> tuple[list[str], str]:
        if (index, setting) not in self._shown:
            habits, names = replace(self._habits, timezone="UTC", remarks=[]), []
            with closing(self._parts(index)) as parts:
                for sheet in parts:
                    if not isinstance(sheet, TableChunk) or getattr(habits, setting) != "auto":
                        break
                    names = sheet.names
                    with suppress(InputError):
                        if setting == "date_order":
                            sheet_times(sheet, habits)
                        else:
                            self._table_reader(sheet, habits)(sheet)
            self._shown[index, setting] = names, getattr(habits, setting)
        return self._shown[index, setting]


def _other_events(sheet: TableChunk, habits: Dialect) -> Events:
    records = np.zeros(len(sheet), EVENT)
    _, records["time_ns"] = sheet_times(sheet, habits, of_events=True)
    records["origin"] = sheet.origins
    records["symbol"], symbols = sheet.words(columns.column(sheet.names, "symbol"))
    return Events(Form("other"), records, no_levels(len(sheet)), symbols)
