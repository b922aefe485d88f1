"""Splits text into tables of strings, finding its separator and header."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fxbt.core.arrays import Ints, Mask
from fxbt.core.errors import InputError
from fxbt.data.locations import first_origin
from fxbt.data.readers import columns
from fxbt.data.readers.headerless import DATE, NUMBER, guessed_names
from fxbt.data.readers.numbers import matches
from fxbt.data.readers.table_chunk import TableChunk, check_width

SEPARATORS = ",;\t|"
HEAD_LINES = 100


class Layout(NamedTuple):
    """How a text file is laid out, as its first lines show."""

    separator: str
    names: list[str]
    skipped_lines: int
    has_header: bool


def text_chunks(texts: Iterator[bytes], source: int, names: Sequence[str]) -> Iterator[TableChunk]:
    """Splits one file into tables of strings. `texts` are blocks of whole lines."""
    name, text = names[source], b""
    while len(head := text.splitlines(keepends=True)) < HEAD_LINES and (more := next(texts, None)):
        text += more
    if not text.strip():
        raise InputError(f"{name}: the file is empty")
    lines = [line.decode().rstrip("\r\n") for line in head[:HEAD_LINES]]
    check_width(max(line.count(mark) for line in lines for mark in SEPARATORS) + 1, name)
    layout = _layout(lines, name)
    lines_before = layout.skipped_lines
    for block in chain([text[sum(map(len, head[:lines_before])) :]], texts):
        table, numbers, line_count = _split(block, layout, lines_before, name)
        lines_before += line_count
        if (filler := _filler_lines(table)).any():
            table, numbers = table.filter(pa.array(~filler)), numbers[~filler]
        if len(table):
            yield TableChunk(table, first_origin(source) + numbers, names, not layout.has_header)


def as_text(rows: Iterable[Iterable[object]]) -> bytes:
    """Rows of any other format as comma-separated text, so that they are read in the same way."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


def _split(text: bytes, layout: Layout, lines_before: int, name: str) -> tuple[pa.Table, Ints, int]:
    """Parses one block. Returns the table, each row's line number, and the count of lines."""
    separator = layout.separator
    if separator == " ":
        text = re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", text)
    skipped: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_invalid(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(" \t\x1a" + separator) and not row.text.lstrip().startswith("#"):
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    keys = [str(index) for index in range(len(layout.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text or b"\n"),
            # With threads, the reader cannot say which row was wrong.
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(text) + 9),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_invalid,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"{name}: {str(error).splitlines()[0]}") from None
        row = ragged[0]
        raise InputError(
            f"{name}, line {lines_before + row.number}: has {row.actual_columns} fields, "
            f"where the first row has {row.expected_columns}"
        ) from None

    line_count = len(table) + len(skipped)
    numbers = lines_before + 1 + np.delete(np.arange(line_count), skipped)
    if b'"' in text and text.count(b"\n") >= line_count + (text[-1:] == b"\n"):
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        numbers += np.cumsum(breaks) - breaks
        line_count += int(np.sum(breaks))
    return table.rename_columns(layout.names), numbers, line_count


def _filler_lines(table: pa.Table) -> Mask:
    """Which rows are not data.

    They are blank lines, comments, and the header again where files were joined end to end.
    """
    filler, first = np.zeros(len(table), bool), table.column_names[0]
    starts = pc.utf8_ltrim(table[0], " \ufeff").combine_chunks()
    suspect = pc.is_in(pc.utf8_slice_codeunits(starts, 0, 1), pa.array(["", *"#-=", first[:1]]))
    suspects = np.flatnonzero(suspect.to_numpy(zero_copy_only=False))
    if not len(suspects):
        return filler
    cells = [pc.utf8_trim_whitespace(c).combine_chunks() for c in table.take(suspects).columns]
    blank = np.all([matches(cell, "^[-=]*$") for cell in cells], axis=0)
    second = min(1, len(cells) - 1)
    header = pc.equal(cells[second], table.column_names[second]).to_numpy(zero_copy_only=False)
    header = header & (bool(table.column_names[second]))
    filler[suspects] = blank | header | matches(cells[0], "^#( |[^A-Z#]|$)")
    return filler


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:
        return []


def _is_data(cells: list[str]) -> bool:
    numbers = (cell for cell in cells if len(cell) < 64)
    return any(NUMBER.fullmatch(c) or DATE.match(c) for c in numbers) and cells[0][:1] != "#"


def _is_header(names: list[str], kind: str) -> bool:
    """Whether names that would make a table of this `kind` are enough for a header."""
    if kind == "universe" or len(names) < 2:
        return kind == "universe"
    # One word such as "price" in a title does not make it a header.
    timed = any(columns.column(names, role) is not None for role in ("time", "event time"))
    sets = columns.bar_columns(names)
    is_plain = kind in ("definitions", "other") or (sets and len(set(sets[0].values())) > 1)
    return bool(is_plain) or timed or not names[0]


def _layout(lines: list[str], name: str) -> Layout:
    """Finds the separator and the header, or guesses the columns' names if there is no header."""
    # A line that starts with a digit is no header, and most lines do.
    candidates = [
        (index, separator, _cells(line, separator))
        for separator in (*SEPARATORS, " ")
        for index, line in enumerate(lines)
        if (separator in line or separator == ",") and not line[:1].isdigit()
        if separator != " " or not any(other in line for other in SEPARATORS)
    ]
    kind_of = cache(columns.table_kind)
    for kind in ("bars", "definitions", "other", "events", "wide", *columns.SIDE_KINDS):
        for index, separator, names in sorted(candidates, key=lambda found: found[0]):
            if kind_of(tuple(names)) != kind or not _is_header(names, kind):
                continue
            if kind == "universe":
                return Layout(separator, names, index + 1, True)
            # Lines with no number or date under the header are more header: units or tickers.
            for first in range(index + 1, len(lines)):
                if _is_data(cells := _cells(lines[first], separator)):
                    fitted = _fitted(names, cells, f"{name}, line {first + 1}")
                    return Layout(separator, fitted, first, True)
            return Layout(separator, names, len(lines), True)

    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    filled = [line for line in lines if line.strip()]
    counts = {
        mark: min((line.count(mark) for line in filled[:5]), default=0) for mark in SEPARATORS
    }
    # The others beat the commas of "1,5;2,5".
    separator = next((mark for mark in ";\t|," if counts[mark]), " ")
    rows = [_cells(line, separator) for line in filled] or [[]]
    if _is_data(rows[0]) and (guessed := guessed_names(rows)):
        return Layout(separator, guessed, first, False)
    raise columns.unknown_table(rows[0], f"{name}, line {first + 1}", lines[first])


def _fitted(names: list[str], cells: list[str], where: str) -> list[str]:
    """Fits the header to the width of the rows, since only one of them may end in a separator."""
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        raise InputError(f"{where}: has {len(cells)} fields, where the header has {len(names)}")
    return (names + [""] * len(cells))[: len(cells)]
