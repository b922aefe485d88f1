"""Splits a text file into a table of strings, finding its separator and header."""

import csv
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fxbt.data.columns import price_columns
from fxbt.data.rows import PRICES, Ints
from fxbt.errors import InputError
from fxbt.files import to_utf8

SEPARATORS = ",;\t|"
HEAD_BYTES, HEAD_LINES = 1 << 20, 100

_NUMBER = re.compile(r"[-+$]?[\d.,' ]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?")
_DATE = re.compile(r"\d{8}|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")


def read_delimited(content: bytes, name: str) -> tuple[pa.Table, Ints, bool]:
    """The table, each row's line number, and whether the file had a header."""
    content = to_utf8(content)
    if not content.strip():
        raise InputError(f"{name}: the file is empty")
    if b"\0" in content[:256]:
        raise InputError(f"{name}: not a DBN, Parquet, Feather or text file")
    head = content[:HEAD_BYTES].splitlines(keepends=True)[:HEAD_LINES]
    lines = [line.decode(errors="replace").rstrip("\r\n") for line in head]
    separator, names, first, has_header = _layout(lines, name)

    skipped: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_invalid(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(" \t\x1a" + separator) and not row.text.lstrip().startswith("#"):
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    keys = [str(index) for index in range(len(names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[sum(map(len, head[:first])) :]),
            # With threads, the reader cannot say which row was wrong.
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=1 << 24),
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
            f"{name}, line {first + row.number}: has {row.actual_columns} fields, "
            f"where the first row has {row.expected_columns}"
        ) from None

    numbers = first + 1 + np.delete(np.arange(len(table) + len(skipped)), skipped)
    if b'"' in content:
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        numbers += np.cumsum(breaks) - breaks
    return table.rename_columns(names), numbers, has_header


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:
        return []


def _is_data(cells: list[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) or _DATE.match(cell) for cell in cells)


def _layout(lines: list[str], name: str) -> tuple[str, list[str], int, bool]:
    """The separator, the column names, the first line of data and whether there was a header."""
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            names = _cells(line, separator)
            if len(price_columns(names)) < len(PRICES):
                continue
            # Lines with no number or date under the header are more header: units or tickers.
            for first in range(index + 1, len(lines)):
                cells = _cells(lines[first], separator)
                if _is_data(cells) and not cells[0].startswith("#"):
                    return (
                        separator,
                        _fitted(names, cells, f"{name}, line {first + 1}"),
                        first,
                        True,
                    )
            raise InputError(f"{name}: has a header but no bars")

    filled = [index for index, line in enumerate(lines) if line.strip()] or [0]
    separator = max(SEPARATORS, key=lambda s: min(lines[i].count(s) for i in filled[:5]))
    for other in ";\t":  # these beat the commas of "1,5;2,5"
        if all(lines[i].count(other) >= len(PRICES) for i in filled[:5]):
            separator = other
    cells = _cells(lines[filled[0]], separator)
    times = ["date", "time"] if len(cells) > 1 and _CLOCK.fullmatch(cells[1]) else ["timestamp"]
    prices = cells[len(times) : len(times) + len(PRICES)]
    if len(prices) == len(PRICES) and _DATE.match(cells[0]) and all(map(_NUMBER.fullmatch, prices)):
        names = [*times, *PRICES, "volume"]
        names += [f"column{index + 1}" for index in range(len(names), len(cells))]
        return separator, names[: len(cells)], filled[0], False
    missing = [price for price in PRICES if price not in price_columns(cells)]
    raise InputError(
        f"{name}, line {filled[0] + 1}: found no {', '.join(missing)} column "
        f"in {lines[filled[0]][:120]!r}; fxbt reads bars with a time, open, high, low and close"
    )


def _fitted(names: list[str], cells: list[str], where: str) -> list[str]:
    """Allow for a separator at the end of the rows but not the header, or the reverse."""
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        raise InputError(f"{where}: has {len(cells)} fields, where the header has {len(names)}")
    return (names + [""] * len(cells))[: len(cells)]
