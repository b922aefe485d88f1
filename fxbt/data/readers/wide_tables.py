"""Bars from a wide table, which has a time and then a column of closes for each symbol."""

import numpy as np

from fxbt.core.errors import InputError
from fxbt.data.raw_bars import FormatInfo, RawBars
from fxbt.data.readers import columns
from fxbt.data.readers.numbers import decimal_mark, parse_numbers
from fxbt.data.readers.table_chunk import Dialect, TableChunk
from fxbt.data.readers.times import chunk_times


def wide_bars(chunk: TableChunk, dialect: Dialect) -> RawBars:
    """A bar for each cell. An empty one is a time at which that market did not trade."""
    indices = columns.symbol_columns(chunk.names)
    symbols, cells = [chunk.names[i] for i in indices], [chunk.cells(i) for i in indices]
    if len(set(symbols)) < len(symbols):
        repeated = max(symbols, key=symbols.count)
        raise InputError(f"{chunk.source}: has more than one column named {repeated}")
    mark = decimal_mark(cells, dialect, chunk.locate)
    time_name, stamp_ns = chunk_times(chunk, dialect)
    closes = np.array(
        [parse_numbers(*own, mark, chunk.locate) for own in zip(cells, symbols, strict=True)]
    )
    ids, rows = np.nonzero(~np.isnan(closes))
    return RawBars(
        stamp_ns[rows],
        np.tile(closes[ids, rows], (4, 1)),
        np.full(len(rows), np.nan),
        ids,
        symbols,
        extra={},
        origins=chunk.origins[rows],
        sources=chunk.sources,
        format_info=FormatInfo(
            stamp="close" if columns.names_the_close(time_name) else dialect.stamp
        ),
    )
