"""Trades, quotes, book snapshots and orders from a table."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fxbt.core.arrays import Floats, Ints
from fxbt.core.errors import InputError
from fxbt.data.events import (
    CLEAR,
    EVENT,
    ORDER_ACTIONS,
    SET_LEVEL,
    SNAPSHOT,
    TRADE,
    EventCapabilities,
    Events,
)
from fxbt.data.locations import DataWarning
from fxbt.data.raw_bars import refuse
from fxbt.data.readers import columns, databento
from fxbt.data.readers.numbers import decimal_mark, matches, parse_numbers
from fxbt.data.readers.table_chunk import Dialect, TableChunk
from fxbt.data.readers.times import chunk_times
from fxbt.kernels.records import BOOK_DEPTH, Records

_SIDES = {
    **dict.fromkeys(("buy", "b", "buyer", "1", "+1", "1.0"), 1),
    **dict.fromkeys(("sell", "s", "a", "seller", "2", "-1", "-1.0"), -1),
    # Vendors differ on whether a trade "at the bid" names the aggressor or the resting order.
    **dict.fromkeys(("", "n", "none", "unknown", "nan", "0", "0.0", "bid", "ask"), 0),
}
_BOOK_SIDES = {"bid": 1, "buy": 1, "ask": -1, "sell": -1}
_TRUTH = {"true": 1, "t": 1, "1": 1, "yes": 1, "false": -1, "f": -1, "0": -1, "no": -1, "": 0}
_ACTIONS = {letter.lower(): ord(letter) for letter in ORDER_ACTIONS} | {"f": 0, "n": 0}
# In MetaTrader's ticks, the bits that say the last price or its volume is new.
_METATRADER_TRADE = 8 | 16


class EventTable:
    """Turns the chunks of one file into events. They must be given in order."""

    def __init__(self, names: list[str], dialect: Dialect) -> None:
        self._names, self._dialect = names, dialect
        self._levels = [side[:BOOK_DEPTH] for side in columns.level_columns(names)]
        self._price, self._size = (columns.column(names, f"trade {r}") for r in ("price", "size"))
        if self._price is None:
            self._price = columns.column(names, "last price")
        self._is_databento = "rtype" in names or {"action", "ts_event"} <= set(names)
        self._capabilities: EventCapabilities | None = None
        self._signs_sizes = False
        self._last_quote = np.full((2, 2), np.nan)
        self._last_symbols: list[str] = []

    def read(self, chunk: TableChunk) -> Events:
        depth = len(self._levels[0])
        wanted = [i for side in self._levels for level in side for i in level]
        needed = [index for index in (*wanted, self._price, self._size) if index is not None]
        mark = decimal_mark([chunk.cells(index) for index in needed], self._dialect, chunk.locate)

        def numbers(index: int | None) -> Floats:
            if index is None:
                return np.full(len(chunk), np.nan)
            return parse_numbers(chunk.cells(index), self._names[index], mark, chunk.locate)

        records = np.zeros(len(chunk), EVENT)
        levels = np.empty((len(chunk), 2, depth, 2))
        _, records["time_ns"] = chunk_times(chunk, self._dialect, of_events=True)
        records["origin"], records["shows_book"] = chunk.origins, depth > 0
        records["price"], records["size"] = numbers(self._price), numbers(self._size)
        for side, found in enumerate(self._levels):
            for level, (price, size) in enumerate(found):
                try:
                    levels[:, side, level] = np.c_[numbers(price), numbers(size)]
                except InputError as error:
                    if not (level and self._dialect.needs_touch_only):
                        raise
                    levels[:, side, level] = np.nan
                    self._dialect.warnings.append(DataWarning(f"{error}; correct it to build bars"))
        is_negative = np.any(levels[..., 1] < 0, axis=(1, 2))
        refuse(is_negative, chunk.locate, lambda _: "a level's size is negative")
        ids, symbols = chunk.words(columns.column(self._names, "symbol"))

        if self._is_databento:
            capabilities = self._read_databento(chunk, records, levels)
            if "instrument_id" in self._names:
                instruments = databento.whole_numbers(chunk, "instrument_id", 32)
                symbols, ids = databento.named_by_contract(symbols, ids, instruments)
        elif "is_snapshot" in self._names and not depth:
            capabilities = self._read_level_changes(chunk, records)
        else:
            if self._capabilities is None:
                self._note_unused(chunk, mark, levels[:, 0, 0, 0] if depth else None)
            capabilities = self._read_plain(chunk, records, levels)
            if depth == 1 and len(symbols) == 1:
                self._carry_quotes(chunk, levels[:, :, 0], symbols)
        refuse(records["size"] < 0, chunk.locate, lambda _: "the size is negative")
        records["symbol"] = ids
        sizes = levels[..., 1]
        self._capabilities = self._capabilities or capabilities
        # Where a file shows no sizes, its quotes are taken to be as large as any order.
        sizes[np.isnan(sizes) | ((sizes == 0) & (not self._capabilities.has_level_sizes))] = np.inf
        return Events(self._capabilities, records, levels, symbols)

    def _coded(self, chunk: TableChunk, index: int, meanings: dict[str, int]) -> Ints:
        """Translates a column of words by `meanings`. An unknown word is an error."""
        codes, words = chunk.words(index)
        refuse(
            np.array([word.lower() not in meanings for word in words])[codes],
            chunk.locate,
            lambda row: (
                f"{self._names[index]} is {words[codes[row]][:40]!r}, which fxbt cannot place"
            ),
        )
        return np.array([meanings[word.lower()] for word in words])[codes]

    def _read_plain(self, chunk: TableChunk, records: Records, levels: Floats) -> EventCapabilities:
        """Fills in the side and action of an ordinary table of trades, quotes or books."""
        names, depth, sizes = self._names, levels.shape[2], records["size"]
        side = columns.column(names, "side")
        maker = columns.column(names, "buyer is maker")
        if self._capabilities is None:
            self._signs_sizes = side is None and maker is None and bool(np.mean(sizes < 0) > 0.05)
        if maker is not None:
            records["side"] = -self._coded(chunk, maker, _TRUTH)
        elif side is not None:
            records["side"] = self._coded(chunk, side, _SIDES)
        elif self._signs_sizes:
            records["side"], records["size"] = np.sign(np.nan_to_num(sizes)), np.abs(sizes)
        if not depth:
            records["action"] = TRADE
            return EventCapabilities("trades", 0, True, self._size is not None)

        steps = np.diff(sizes)
        if self._capabilities is None and np.all(steps >= 0) and np.count_nonzero(steps) >= 20:
            chunk.warn(
                self._dialect, "has a running total for its volume, so only its quotes are read"
            )
            self._size = None
        is_trade = (sizes > 0) & ~np.isnan(records["price"]) & (self._size is not None)
        is_trade &= records["price"] != 0
        for index, name in enumerate(names):
            if name.strip("<>").lower() == "flags":
                is_trade &= (
                    databento.whole_numbers(chunk, names[index], 32) & _METATRADER_TRADE != 0
                )
        records["action"] = np.where(is_trade, TRADE, 0)
        # Feeds write 0 where there is no quote.
        prices, shown = levels[..., 0], levels[..., 1]
        prices[(prices == 0) & ~(shown > 0)] = np.nan
        has_trades = bool(is_trade.any())
        has_sizes = bool(np.mean(shown[:, :, 0] > 0) > 0.2)
        return EventCapabilities(
            "quotes" if depth == 1 else "book", depth, has_trades, has_trades, has_sizes
        )

    def _carry_quotes(self, chunk: TableChunk, quotes: Floats, symbols: list[str]) -> None:
        """Fills an empty side of a quote from the one before.

        MetaTrader, among others, writes only the side of a quote that changed.
        """
        if symbols != self._last_symbols:
            self._last_quote[:], self._last_symbols = np.nan, symbols
        for side in range(2):
            if (absent := np.isnan(quotes[:, side, 0])).any():
                chunk.warn(
                    self._dialect, "leaves some bids or asks empty, which are read as unchanged"
                )
                latest = np.maximum.accumulate(np.where(absent, -1, np.arange(len(absent))))
                quotes[:, side] = np.r_[quotes[:, side], self._last_quote[side : side + 1]][latest]
        self._last_quote = quotes[-1].copy()

    def _note_unused(self, chunk: TableChunk, mark: str, bids: Floats | None) -> None:
        """Warns of a numeric column that may be the trades' price or size, where one is lacking."""
        names, used = self._names, {i for side in self._levels for level in side for i in level}
        used |= {self._price, *(columns.column(names, role) for role in ("time", "event time"))}
        for index, name in enumerate(names):
            with suppress(InputError):
                if index in used:
                    continue
                values = parse_numbers(chunk.cells(index)[:1000], name, mark, chunk.locate)
                if self._price is not None and self._size is None:
                    role = "size" if columns.may_be_volume(name, values) else ""
                else:
                    is_near = (
                        bids is not None and np.isclose(values, bids[:1000], 0.02).mean() > 0.5
                    )
                    role = "price" if is_near and self._price is None else ""
                if role and "mid" not in name.lower():
                    text = f"has the column {name}, which is not used; if it is the trades' {role}"
                    chunk.warn(self._dialect, f"{text}, name it {role}")

    def _read_level_changes(self, chunk: TableChunk, records: Records) -> EventCapabilities:
        """Fills in a table whose rows each set one level of a book."""
        side = columns.column(self._names, "side")
        if side is None or self._size is None:
            raise InputError(f"{chunk.source}: changes to a book need a side and an amount column")
        records["action"], records["side"] = SET_LEVEL, self._coded(chunk, side, _BOOK_SIDES)
        is_snapshot = self._coded(chunk, self._names.index("is_snapshot"), _TRUTH) > 0
        records["flags"] = SNAPSHOT * is_snapshot
        refuse(
            np.isnan(records["price"] + records["size"]),
            chunk.locate,
            lambda _: "the price or the amount is missing",
        )
        return EventCapabilities("book", BOOK_DEPTH, has_level_sizes=True)

    def _read_databento(
        self, chunk: TableChunk, records: Records, levels: Floats
    ) -> EventCapabilities:
        """Fills in a Databento export, and scales its prices if they are fixed-point."""
        names, depth = self._names, levels.shape[2]
        has_orders = "order_id" in names and not depth
        if "action" in names:
            actions = self._coded(chunk, names.index("action"), _ACTIONS)
            is_kept = has_orders | (actions == TRADE) | (actions == CLEAR)
            records["action"] = np.where(is_kept, actions, 0)
        elif not depth:
            records["action"] = TRADE
        if "side" in names:
            records["side"] = self._coded(chunk, names.index("side"), _SIDES)
        for field, name, bits in (("flags", "flags", 8), ("venue", "publisher_id", 16)):
            if name in names:
                records[field] = databento.whole_numbers(chunk, name, bits)
        if "rtype" in names:
            rtypes = databento.whole_numbers(chunk, "rtype", 8)
            # A consolidated book is one book, whoever last changed it.
            records["venue"][np.isin(rtypes, databento.CONSOLIDATED_RTYPES)] = 0
        if has_orders:
            if not {"flags", "action", "side"} <= set(names):
                raise InputError(
                    f"{chunk.source}: orders need their action, side and flags columns"
                )
            ids = chunk.text(names.index("order_id")).fill_null("")
            cause = "order_id is not a whole number of 64 bits"
            too_large = matches(ids, r"^\d{20}$") & pc.greater(ids, str(2**64 - 1)).to_numpy(
                zero_copy_only=False
            )
            refuse(~matches(ids, r"^\d{1,20}$") | too_large, chunk.locate, lambda _: cause)
            records["order_id"] = pc.cast(ids, pa.uint64()).to_numpy()
        if databento.is_fixed_point(np.r_[records["price"], levels[:, :, :1, 0].reshape(-1)]):
            records["price"] = databento.scaled_prices(records["price"])
            levels[..., 0] = databento.scaled_prices(levels[..., 0])
        has_trades = "action" in names or not depth
        return databento.capabilities_of(BOOK_DEPTH if has_orders else depth, has_trades)
