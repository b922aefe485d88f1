"""Databento's instrument definitions, which give a contract's tick and multiplier."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fxbt.configs.layers import Layer
from fxbt.core.arrays import Floats, Ints
from fxbt.data.readers import databento
from fxbt.data.readers.numbers import parse_numbers
from fxbt.data.readers.table_chunk import Dialect, TableChunk
from fxbt.data.readers.times import chunk_times

FIXED_POINT = (
    "min_price_increment",
    "min_price_increment_amount",
    "display_factor",
    "unit_of_measure_qty",
)
# Each with the value that stands for none.
COUNTS = {"main_fraction": 255, "original_contract_size": 2**31 - 1}
WORDS = ("raw_symbol", "currency", "unit_of_measure", "instrument_class")
# A key of a spec, whose value says why the definition gives no multiplier.
UNDECIDED = "undecided multiplier"
# Goods in these units are quoted in cents or pence on some exchanges, and bonds in percent.
_MAY_BE_IN_HUNDREDTHS = re.compile(r"lbs?|pounds?|bu.*|gal.*|therms?|thm|cwt|usd|eur|gbp")
# ICE's contract size is the multiplier of these products, and of any in these units.
_WHOLE_PRICED = re.compile(r"tfm|brn|wbs|g|ecf|mwh?|bbl|barrels?|mt|ton.*|mmbtu")


@dataclass(frozen=True)
class Definitions:
    """A batch of definitions, as the instrument settings that they imply."""

    time_ns: Ints
    specs: dict[str, Layer]  # by symbol

    def __len__(self) -> int:
        return len(self.time_ns)


def defined(
    time_ns: Ints, words: Sequence[Sequence[str]], numbers: Floats, counts: Floats
) -> Definitions:
    """Works out each symbol's tick, multiplier and currency.

    The arguments have a row for each of WORDS, FIXED_POINT and COUNTS, and NaN where undefined.
    """
    counts = np.where(counts == np.c_[list(COUNTS.values())], np.nan, counts)
    specs: dict[str, Layer] = {}
    for symbol, currency, unit, kind, tick, amount, display, quantity, fraction, size in zip(
        *words, *numbers.tolist(), *counts.tolist(), strict=True
    ):
        spec = specs[symbol] = {"instrument.currency": currency} if currency else {}
        if 0 < tick <= 1e9:
            spec["instrument.tick_size"] = tick
        by_tick = amount / display / tick if tick > 0 and display > 0 and amount > 0 else math.nan
        multiplier = _multiplier(symbol, unit.lower(), by_tick, quantity, fraction > 0, size)
        if 0 < multiplier <= 1e18:
            spec["instrument.multiplier"] = float(f"{multiplier:.12g}")
        elif kind in ("F", "C", "P") or any(value > 0 for value in (by_tick, quantity, size)):
            signs = {"a tick's value": by_tick, "its quantity": quantity, "its contract size": size}
            found = [f"{name} suggests {value:.12g}" for name, value in signs.items() if value > 0]
            spec[UNDECIDED] = ", and ".join(found) or "it has no size"
    return Definitions(time_ns, specs)


def _multiplier(
    symbol: str, unit: str, by_tick: float, quantity: float, is_fractional: bool, size: float
) -> float:
    """The money that one point of price is worth, or NaN if the fields do not decide it."""
    if is_fractional:
        # CME quotes bonds in percent and grains in cents, and their tick values are unusable.
        return quantity / 100
    if size > 1 and not quantity > 1:
        names = unit, symbol.lower().partition(" ")[0]
        if any(map(_WHOLE_PRICED.fullmatch, names)):
            return size
        quantity = size
    elif math.isnan(by_tick):
        return math.nan if _MAY_BE_IN_HUNDREDTHS.fullmatch(unit) else quantity
    agrees = any(math.isclose(by_tick * scale, quantity, rel_tol=1e-3) for scale in (1, 100))
    return by_tick if agrees or not quantity > 0 else math.nan


def table_definitions(chunk: TableChunk, dialect: Dialect) -> Definitions:
    names = chunk.names

    def numbers(name: str) -> Floats:
        if name not in names:
            return np.full(len(chunk), np.nan)
        return parse_numbers(chunk.cells(names.index(name)), name, ".", chunk.locate)

    def words(name: str) -> list[str]:
        codes, found = chunk.words(names.index(name) if name in names else None)
        return [found[code] for code in codes]

    prices = np.array(list(map(numbers, FIXED_POINT)))
    if databento.is_fixed_point(prices[:3]):
        prices = databento.scaled_prices(prices)
    _, time_ns = chunk_times(chunk, dialect, of_events=True)
    return defined(time_ns, list(map(words, WORDS)), prices, np.array(list(map(numbers, COUNTS))))
