"""Databento's instrument definitions, which give a contract's tick and multiplier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fxbt.configs.layers import Layer
from fxbt.core.arrays import Floats, Ints
from fxbt.data.readers import databento
from fxbt.data.readers.numbers import parse_numbers
from fxbt.data.readers.table_chunk import Dialect, TableChunk
from fxbt.data.readers.times import chunk_times

FIELDS = (
    "min_price_increment",
    "min_price_increment_amount",
    "display_factor",
    "unit_of_measure_qty",
)


@dataclass(frozen=True)
class Definitions:
    """A batch of definitions, as the instrument settings that they imply."""

    time_ns: Ints
    specs: dict[str, Layer]  # by symbol

    def __len__(self) -> int:
        return len(self.time_ns)


def defined(
    time_ns: Ints, symbols: Sequence[str], currencies: Sequence[str], numbers: Floats
) -> Definitions:
    """Works out each symbol's tick, multiplier and currency.

    `numbers` is [FIELDS, definitions], and NaN where undefined.
    """
    specs: dict[str, Layer] = {}
    for symbol, currency, (tick, amount, display, quantity) in zip(
        symbols, currencies, numbers.T.tolist(), strict=True
    ):
        spec = specs[symbol] = {"instrument.currency": currency} if currency else {}
        if 0 < tick <= 1e9:
            spec["instrument.tick_size"] = tick
        # The contract's size is the multiplier only if prices are not in cents or percent, as
        # those of grains and bonds are. The value of a tick holds either way.
        multiplier = (
            amount / display / tick if tick > 0 and display > 0 and amount > 0 else quantity
        )
        if 0 < multiplier <= 1e18:
            spec["instrument.multiplier"] = float(f"{multiplier:.12g}")
    return Definitions(time_ns, specs)


def table_definitions(chunk: TableChunk, dialect: Dialect) -> Definitions:
    names, numbers = chunk.names, np.full((len(FIELDS), len(chunk)), np.nan)
    for row, name in enumerate(FIELDS):
        if name in names:
            numbers[row] = parse_numbers(chunk.cells(names.index(name)), name, ".", chunk.locate)
    if databento.is_fixed_point(numbers[:3]):
        numbers = databento.scaled_prices(numbers)

    def words(name: str) -> list[str]:
        codes, found = chunk.words(names.index(name) if name in names else None)
        return [found[code] for code in codes]

    _, time_ns = chunk_times(chunk, dialect, of_events=True)
    return defined(time_ns, words("raw_symbol"), words("currency"), numbers)
