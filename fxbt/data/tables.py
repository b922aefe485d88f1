"""Bars from a table, whether it came from text, Parquet or Feather."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fxbt.configs.settings import Data
from fxbt.data import columns, databento
from fxbt.data.numbers import decimal_mark, is_text, matches, parse_numbers
from fxbt.data.rows import PRICES, Floats, Ints, Locate, Mask, Rows, refuse
from fxbt.data.times import parse_times
from fxbt.errors import InputError

_DATABENTO_COLUMNS = ("rtype", "publisher_id", "instrument_id")


def rows_from_table(
    table: pa.Table, source: str, lines: Ints | None, data: Data, extra: Sequence[str] | None
) -> Rows:
    """`lines` numbers the rows of a text file. `extra=None` asks for every numeric column."""
    names: list[str] = table.column_names
    prices = columns.price_columns(names)
    if missing := [price for price in PRICES if price not in prices]:
        raise InputError(f"{source}: found no {', '.join(missing)} column among {names[:20]}")
    for index in prices.values():
        if columns.repeated_name(names, index):
            raise InputError(f"{source}: has more than one column named {names[index]}")
    place, numbers = ("row", np.arange(1, len(table) + 1)) if lines is None else ("line", lines)
    if lines is not None and (filler := _filler_lines(table, prices["open"])).any():
        table, numbers = table.filter(pa.array(~filler)), numbers[~filler]
    if not len(table):
        raise InputError(f"{source}: holds no bars")

    def locate(row: int) -> str:
        return f"{source}, {place} {numbers[row]}"

    cells = [_plain_array(column) for column in table.columns]
    volume = columns.volume_column(names)
    named = {name: columns.extra_column(names, name, source) for name in extra or ()}
    deciding = [*prices.values(), *([] if volume is None else [volume]), *named.values()]
    mark = decimal_mark([cells[index] for index in deciding], data.decimal, locate)

    def numeric(index: int) -> Floats:
        return parse_numbers(cells[index], names[index], mark, locate)

    time_name, times = _time_cells(names, cells, source)
    extras = {name: numeric(index) for name, index in named.items()}
    for index, name in enumerate(names if extra is None else ()):
        if name and name not in (time_name, *_DATABENTO_COLUMNS) and names.count(name) == 1:
            with suppress(InputError):  # a column of text is not on offer
                extras[name] = numeric(index)
    symbol = columns.symbol_column(names)
    rows = Rows(
        parse_times(times, data, locate),
        np.stack([numeric(prices[price]) for price in PRICES]),
        np.full(len(table), np.nan) if volume is None else numeric(volume),
        *_symbols(None if symbol is None else cells[symbol], len(table)),
        extra=extras,
        locate=locate,
        stamp="close" if columns.names_the_close(time_name) else None,
    )
    if {"rtype", "instrument_id"} <= set(names):
        return _as_databento(rows, *(numeric(names.index(n)) for n in ("rtype", "instrument_id")))
    return rows


def _plain_array(column: pa.ChunkedArray) -> pa.Array:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) or pa.types.is_string(kind):
        return column.cast(kind).cast(pa.string()).fill_null("").combine_chunks()
    return column.cast(kind).combine_chunks()


def _filler_lines(table: pa.Table, opens: int) -> Mask:
    """Blank lines, comments, and the header again where files were joined end to end."""
    filler = np.zeros(len(table), bool)
    suspects = np.flatnonzero(
        ~matches(table[opens].combine_chunks(), r"\d")
        | pc.starts_with(table[0], "#").to_numpy(zero_copy_only=False)
    )
    cells = [pc.utf8_trim_whitespace(c).combine_chunks() for c in table.take(suspects).columns]
    blank = np.all([matches(cell, "^[-=]*$") for cell in cells], axis=0)
    header = pc.equal(cells[opens], table.column_names[opens]).to_numpy(zero_copy_only=False)
    filler[suspects] = blank | header | matches(cells[0], "^#( |[^A-Z#]|$)")
    return filler


def _time_cells(names: list[str], cells: list[pa.Array], source: str) -> tuple[str, pa.Array]:
    if pair := columns.date_and_clock_columns(names):
        date, clock = (pc.utf8_trim_whitespace(pc.cast(cells[i], pa.string())) for i in pair)
        if matches(clock[:1].fill_null(""), r"^\d\d?:|^\d{1,6}$")[0]:
            # A clock stored as a number has lost its leading zeros: 930 or 93000.
            width = 4 if pc.max(pc.utf8_length(clock)).as_py() <= 4 else 6
            clock = pc.if_else(pc.utf8_is_digit(clock), pc.utf8_lpad(clock, width, "0"), clock)
            date = pc.replace_substring_regex(date, r"[ T]00:00:00(\.0*)?$", "")
            return names[pair[0]], pc.binary_join_element_wise(date, clock, " ")
        if not matches(date[:1].fill_null(""), ":")[0]:
            return names[pair[1]], cells[pair[1]]
    # pandas saves its index under no name, or after the other columns.
    typed = [i for i, cell in enumerate(cells) if pa.types.is_timestamp(cell.type)]
    spelled = [
        i
        for i, cell in enumerate(cells)
        if is_text(cell) and matches(cell[:1], r"^\s*\d{1,4}[-/]\d\d?[-/]\d|^\s*\d+\.\d\d\.\d")[0]
    ]
    for index in (columns.time_column(names), *typed, *spelled):
        if index is not None:
            return names[index], cells[index]
    raise InputError(f"{source}: found no time column among {names[:20]}")


def _symbols(column: pa.Array | None, count: int) -> tuple[Ints, list[str]]:
    if column is None:
        return np.zeros(count, np.int64), [""]
    encoded = (
        pc.utf8_trim_whitespace(pc.cast(column, pa.string())).fill_null("").dictionary_encode()
    )
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()


def _as_databento(rows: Rows, rtypes: Floats, instruments: Floats) -> Rows:
    locate: Locate = rows.locate
    refuse(
        (rtypes != rtypes[0]) | (rtypes[0] not in databento.BAR_NS),
        locate,
        lambda row: f"rtype {rtypes[row]:g} is not the bar type of the rest of the file",
    )
    refuse(
        ~((instruments >= 0) & (instruments < 2**32)), locate, lambda _: "instrument_id is invalid"
    )
    prices = rows.prices
    # Without the vendor's "pretty" option, prices are whole numbers of billionths.
    known = prices[~np.isnan(prices)]
    if len(known) and np.all(known == np.rint(known)) and np.abs(known).max() >= 1e6:
        prices = databento.scaled_prices(prices)
    symbols, ids = databento.named_by_contract(
        rows.symbols, rows.symbol_ids, instruments.astype(np.int64)
    )
    bar_ns = databento.BAR_NS[int(rtypes[0])]
    return replace(
        rows, prices=prices, symbols=symbols, symbol_ids=ids, bar_ns=bar_ns, stamp="open"
    )
