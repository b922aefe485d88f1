"""What Databento's DBN files and its CSV and Parquet exports have in common."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fxbt.core.arrays import Floats, Ints
from fxbt.data.events import EventCapabilities
from fxbt.data.raw_bars import refuse
from fxbt.data.readers.numbers import parse_numbers
from fxbt.data.readers.table_chunk import TableChunk
from fxbt.data.sessions import DAY_NS, SECOND_NS
from fxbt.data.symbols import is_continuous

# Bar length by record type. 36 is a daily bar cut at the session's end.
BAR_NS = {32: SECOND_NS, 33: 60 * SECOND_NS, 34: 3600 * SECOND_NS, 35: DAY_NS, 36: DAY_NS}
CONSOLIDATED_RTYPES = (177, 192, 193, 194)
MAYBE_BAD_BOOK = 4  # a bit of `flags`
PRICE_SCALE = 1e9
UNDEFINED_PRICE = 2**63 - 1


def is_export(names: Sequence[str]) -> bool:
    """Whether a table has the columns of a Databento export."""
    return {"rtype", "instrument_id"} <= set(names)


def capabilities_of(depth: int, has_trades: bool) -> EventCapabilities:
    kind = "book" if depth > 1 else "quotes" if depth else "trades"
    return EventCapabilities(kind, depth, has_trades, has_trades, depth > 0)


def is_fixed_point(prices: Floats) -> bool:
    """Whether prices are whole billionths, as they are without the vendor's "pretty" option."""
    known = prices[~np.isnan(prices)]
    return bool(len(known) and np.all(known == np.rint(known)) and np.abs(known).max() >= 1e6)


def scaled_prices(fixed_point: NDArray[np.int64] | Floats) -> Floats:
    return np.where(fixed_point >= UNDEFINED_PRICE, np.nan, fixed_point / PRICE_SCALE)


def whole_numbers(chunk: TableChunk, name: str, bits: int) -> Ints:
    """A column of unsigned integers of at most `bits` bits."""
    values = parse_numbers(chunk.cells(chunk.names.index(name)), name, ".", chunk.locate)
    is_valid = (values >= 0) & (values < 2**bits) & (values == np.rint(values))
    refuse(~is_valid, chunk.locate, lambda _: f"{name} is invalid")
    return values.astype(np.int64)


def contract_name(symbol: str, instrument: int) -> str:
    """The name that a contract goes by in fxbt.

    A continuous symbol (NQ.v.0) is split by instrument id, as its prices jump at each roll.
    """
    return f"{symbol}#{instrument}" if is_continuous(symbol) or not symbol else symbol


def named_by_contract(symbols: list[str], ids: Ints, instruments: Ints) -> tuple[list[str], Ints]:
    """Applies `contract_name` to every row. Returns the new names, and each row's index in them."""
    is_split = np.array([contract_name(symbol, 0) != symbol for symbol in symbols])
    if not is_split.any():
        return symbols, ids
    pairs, ids = np.unique(ids << 32 | np.where(is_split[ids], instruments, 0), return_inverse=True)
    return [contract_name(symbols[pair >> 32], pair & 0xFFFFFFFF) for pair in pairs.tolist()], ids
