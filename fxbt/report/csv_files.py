"""Writes a table as CSV, with the bytes that Python's `csv` would, at the speed of Arrow."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fxbt.core.text import as_cell

BATCH_ROWS = 100_000


def write_csv(table: pa.Table, path: Path) -> None:
    units = [_time_unit(column) for column in table.columns]
    with path.open("wb") as file:
        file.write(_line(table.column_names).encode())
        for batch in filter(len, table.to_batches(BATCH_ROWS)):
            cells = (_cells(*own).fill_null("") for own in zip(batch.columns, units, strict=True))
            lines = pc.binary_join_element_wise(*cells, ",")
            whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
            file.writelines([whole[0].as_buffer(), b"\n"])


def _line(values: Iterable[object]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(values)
    return text.getvalue()


def _time_unit(column: pa.ChunkedArray) -> str:
    """The unit that a column of times is written in, or "" for any other column."""
    if not pa.types.is_timestamp(column.type):
        return ""
    return "ns" if np.any(column.cast(pa.int64()).to_numpy() % 10**9) else "s"


def _cells(column: pa.Array, time_unit: str) -> pa.Array:
    if time_unit:
        text = column.cast(pa.int64()).cast(pa.timestamp("ns")).cast(pa.timestamp(time_unit))
        return pc.binary_join_element_wise(
            pc.replace_substring(text.cast(pa.string()), " ", "T"), "Z", ""
        )
    if column.type == pa.float64():
        values = column.to_numpy(zero_copy_only=False)
        sizes, text = np.abs(values), column.cast(pa.string())
        text = pc.if_else(
            values == np.trunc(values), pc.binary_join_element_wise(text, ".0", ""), text
        )
        # Arrow and Python turn to exponents at different sizes.
        is_odd = (sizes >= 1e9) | ((sizes > 0) & (sizes < 1e-4))
        odd = pa.array(map(repr, values[is_odd].tolist()), pa.string())
        return pc.replace_with_mask(text, pa.array(is_odd), odd)
    if pa.types.is_integer(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.string())
    coded = column.dictionary_encode()
    cells = [_line([as_cell(value), ""])[:-2] for value in coded.dictionary.to_pylist()]
    return pa.array(cells, pa.string()).take(coded.indices)
