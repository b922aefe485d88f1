"""Bars from a table, whether it came from text, Parquet or Feather."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fxbt.core.arrays import Floats
from fxbt.core.errors import InputError
from fxbt.data.raw_bars import PRICES, FormatInfo, RawBars, refuse
from fxbt.data.readers import columns, databento
from fxbt.data.readers.numbers import decimal_mark, parse_numbers
from fxbt.data.readers.prepared import as_prepared, is_prepared
from fxbt.data.readers.table_chunk import Dialect, TableChunk
from fxbt.data.readers.times import chunk_times
from fxbt.data.symbols import UNNAMED_CONTRACT

ROLL_COLUMNS = ("roll_contract", "roll_adjustment", "roll_old_open")
_DATABENTO_COLUMNS = ("rtype", "publisher_id", "instrument_id")


class BarTable:
    """Turns the chunks of one file into bars. They must be given in order."""

    def __init__(
        self, names: list[str], dialect: Dialect, required: Sequence[str], source: str
    ) -> None:
        """Every numeric column is kept as an extra. One in `required` must be numeric."""
        self._dialect, self._prices = dialect, columns.bar_columns(names)
        for index in (index for prices in self._prices for index in prices.values()):
            if columns.repeated_name(names, index):
                raise InputError(f"{source}: has more than one column named {names[index]}")
        self._volumes = columns.volume_columns(names)
        self._halves = (
            [] if self._volumes or len(self._prices) > 1 else columns.volume_halves(names)
        )
        self._is_first = True
        self._required = [columns.extra_column(names, name, source) for name in required]
        self._extras = [
            index
            for index, name in enumerate(names)
            if index in self._required
            or (name and name not in _DATABENTO_COLUMNS and names.count(name) == 1)
        ]

    def read(self, chunk: TableChunk) -> RawBars:
        names, dialect = chunk.names, self._dialect
        needed = [index for prices in self._prices for index in prices.values()]
        needed += self._volumes[:1] + self._halves + self._required
        mark = decimal_mark([chunk.cells(index) for index in needed], dialect, chunk.locate)
        time_name, stamp_ns = chunk_times(chunk, dialect)
        values = {i: parse_numbers(chunk.cells(i), names[i], mark, chunk.locate) for i in needed}
        for index in (index for index in self._extras if index not in values):
            with suppress(InputError):  # a column of text cannot be an extra column
                cells = chunk.cells(index)
                own_mark = decimal_mark([cells], replace(dialect), chunk.locate)
                parse_numbers(cells[:8], names[index], own_mark, chunk.locate)
                if names[index] != time_name:
                    values[index] = parse_numbers(cells, names[index], own_mark, chunk.locate)
        self._extras = [index for index in self._extras if index in values]

        prices = [np.stack([values[found[price]] for price in PRICES]) for found in self._prices]
        stamp = "close" if columns.names_the_close(time_name) else dialect.stamp
        rows = RawBars(
            stamp_ns,
            prices[0],
            self._volume(values, prices[0][3]),
            *chunk.words(columns.column(names, "symbol")),
            extra={names[index]: values[index] for index in self._extras},
            origins=chunk.origins,
            sources=chunk.sources,
            format_info=FormatInfo(stamp=stamp),
        )
        if self._is_first and not chunk.is_guessed and not is_prepared(names):
            self._note_unused(chunk, {i: v for i, v in values.items() if i not in needed})
        self._is_first = False
        if chunk.is_guessed and len(rows) > 1 and rows.inconsistent().mean() > 0.05:
            raise InputError(
                f"{chunk.source}: has no header and is not open, high, low, close; add one"
            )
        if len(prices) == 2:
            return replace(rows, stated={"asks": prices[1].T})
        if is_prepared(names):
            return as_prepared(rows, chunk)
        if set(ROLL_COLUMNS) <= rows.extra.keys():
            return _with_rolls(rows)
        return _as_databento(rows, chunk) if databento.is_export(names) else rows

    def _note_unused(self, chunk: TableChunk, unused: dict[int, Floats]) -> None:
        """Warns of numeric columns that may be the volume or the close, and are not taken so."""
        names, close = chunk.names, self._prices[0]["close"]
        if rivals := columns.rival_closes(names, close):
            chunk.warn(self._dialect, f"has {names[close]} for its close, and not {rivals[0]}")
        if not (self._volumes or self._halves or set(ROLL_COLUMNS) <= set(names)):
            for name in (names[i] for i, v in unused.items() if columns.may_be_volume(names[i], v)):
                text = f"was read with no volume; if the column {name} is that, name it volume"
                return chunk.warn(self._dialect, text)

    def _volume(self, values: dict[int, Floats], closes: Floats) -> Floats:
        """Picks the volume column, or gives NaN if there is none.

        Crypto files give it in both currencies, and the coin's is the one in units traded.
        """
        if self._halves:
            return values[self._halves[0]] + values[self._halves[1]]
        found = [index for index in self._volumes if index in values]
        for other in found[1:]:
            if np.isclose(values[other] * closes, values[found[0]], rtol=0.2, atol=0).mean() > 0.8:
                found = [other]
        self._volumes = found[:1]
        return values[found[0]] if found else np.full(len(closes), np.nan)


def _with_rolls(rows: RawBars) -> RawBars:
    """Turns adjusted prices, with the ROLL_COLUMNS of `fxbt.load`, back into their contracts'."""
    contract, adjustment, roll_open = (rows.extra[name] for name in ROLL_COLUMNS)
    refuse(
        np.isnan(contract + adjustment + roll_open),
        rows.locate,
        lambda _: f"one of {', '.join(ROLL_COLUMNS)} is empty; drop all three to trade no rolls",
    )
    numbers, ids = np.unique(contract, return_inverse=True)
    # Rounded, so that the subtraction does not leave the prices off their grid.
    digits = 12 - len(f"{np.nanmax(np.abs(rows.prices), initial=1):.0f}")
    return replace(
        rows,
        prices=np.round(rows.prices - adjustment, digits),
        symbols=[f"{UNNAMED_CONTRACT}{number:g}" for number in numbers],
        symbol_ids=ids,
        extra={name: values for name, values in rows.extra.items() if name not in ROLL_COLUMNS},
        stated={"roll_adjustment": adjustment, "roll_open": roll_open},
    )


def _as_databento(rows: RawBars, chunk: TableChunk) -> RawBars:
    """Applies what a Databento export implies: bar length, price scale and contract names."""
    rtypes = databento.whole_numbers(chunk, "rtype", 8)
    refuse(
        (rtypes != rtypes[0]) | (rtypes[0] not in databento.BAR_NS),
        rows.locate,
        lambda row: f"rtype {rtypes[row]} is not the bar type of the rest of the file",
    )
    instruments = databento.whole_numbers(chunk, "instrument_id", 32)
    symbols, ids = databento.named_by_contract(rows.symbols, rows.symbol_ids, instruments)
    prices = (
        databento.scaled_prices(rows.prices)
        if databento.is_fixed_point(rows.prices)
        else rows.prices
    )
    format_info = FormatInfo(databento.BAR_NS[int(rtypes[0])], "open")
    return replace(rows, prices=prices, symbols=symbols, symbol_ids=ids, format_info=format_info)
