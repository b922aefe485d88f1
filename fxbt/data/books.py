"""Order books, one for each bar: what an order sent at the previous close would meet.

Readers give them in prices (RAW_BOOK), and the simulator takes them in ticks (BOOK).
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from fxbt.core.arrays import Floats, Mask
from fxbt.data.raw_bars import PRICES, BarSpec, RawBars, refuse
from fxbt.data.ticks import MAX_TICKS, floored, scaled
from fxbt.kernels.records import BOOK, BOOK_DEPTH, Records

# Pairs are [buyers', sellers'], as in book.h. NaN stands for no price.
RAW_BOOK = np.dtype(
    [
        ("touch", "<f8", 2),
        ("level_price", "<f8", 2 * BOOK_DEPTH),
        ("level_size", "<f8", 2 * BOOK_DEPTH),
        ("offered", "<f8", 2),  # the best price that the other side showed after arrival
        ("traded", "<f8", 2),  # the best that it traded at
        ("spare_size", "<f8", 2),
    ]
)
RAW_BOOK_NUMBERS = RAW_BOOK.itemsize // 8
# A price times its side's sign is higher the more aggressive it is, for buyers and sellers alike.
SIDES = np.array([1, -1])
_LEVEL_SIDES = np.repeat(SIDES, BOOK_DEPTH)
BEST = slice(None, None, BOOK_DEPTH)
_IN_PLACE = np.dtype({"names": ["book"], "formats": [BOOK], "itemsize": RAW_BOOK.itemsize})
_SNAP_BARS = 4096


def quoted_bars(rows: RawBars) -> RawBars:
    """Combines bid bars and ask bars into mid-price bars, each with a one-level book.

    `rows` are the bids, in time order, and the asks are in `rows.stated`.
    """
    bids, asks = rows.prices, rows.stated["asks"].T
    absent = np.isnan(asks)
    refuse(
        absent.any(axis=0),
        rows.locate,
        lambda row: f"the ask's {PRICES[int(absent[:, row].argmax())]} price is missing",
    )
    books = np.full((len(rows), RAW_BOOK_NUMBERS), np.nan).view(RAW_BOOK)[:, 0]
    books["level_size"] = books["spare_size"] = 0
    books["level_price"][:, BEST], books["level_size"][:, BEST] = np.c_[bids[0], asks[0]], np.inf
    books["offered"] = np.c_[asks[2], bids[1]]
    for symbol in np.unique(rows.symbol_ids):
        own = np.flatnonzero(rows.symbol_ids == symbol)
        books["touch"][own[1:]] = np.c_[bids[3], asks[3]][own[:-1]]
    return replace(
        rows,
        prices=(bids + asks) / 2,
        extra=rows.extra | {"book_bid": bids[3], "book_ask": asks[3]},
        stated={"books": books},
        format_info=rows.format_info.with_bar_spec(BarSpec(price="mid", latency_ms=0.0)),
    )


def quoted_prices(books: Records) -> Floats:
    """The quoted prices to infer a tick from. Mids and trades inside the spread would mislead."""
    columns = [books["level_price"][:, at] for at in (0, 1, BOOK_DEPTH, BOOK_DEPTH + 1)]
    prices = np.concatenate([np.unique(c) for c in (*columns, books["touch"], books["offered"])])
    return prices[np.isfinite(prices)]


def snap_books(raw: Records, tick: Fraction, depth: int) -> tuple[Records, Mask]:
    """Converts books from prices to ticks.

    The books in ticks, and which had a level off the grid.

    Books are most of a market's memory, so the result overwrites `raw` unless that is read-only.
    """
    books = raw.view(_IN_PLACE)["book"] if raw.flags.writeable else np.empty(len(raw), BOOK)
    off_grid = np.empty(len(raw), bool)
    for first in range(0, len(raw), _SNAP_BARS):
        part = slice(first, first + _SNAP_BARS)
        books[part], off_grid[part] = _snapped(raw[part], tick, depth)
    return books, off_grid


def _snapped(raw: Records, tick: Fraction, depth: int) -> tuple[Records, Mask]:
    """Converts one block of books to ticks. Rounding never favours an order."""
    books = np.zeros(len(raw), BOOK)
    eager, off_grid = floored(raw["level_price"] * _LEVEL_SIDES, tick)
    shown = (np.abs(eager) < MAX_TICKS) & (raw["level_size"] > 0)
    is_tradable = shown[:, BEST].all(axis=1) & (eager[:, BEST].sum(axis=1) <= 0)
    shown &= is_tradable[:, None]
    eager, sizes = np.where(shown, eager, 0), np.where(shown, raw["level_size"], 0)
    if depth == 1:
        # Quotes hide what lies behind them. Any size, one tick worse, is the guess.
        behind = slice(1, None, BOOK_DEPTH)
        is_limited = shown[:, BEST] & np.isfinite(sizes[:, BEST])
        eager[:, behind] = np.where(is_limited, eager[:, BEST] - 1, 0)
        sizes[:, behind] = np.where(is_limited, np.inf, 0)
    books["level_ticks"], books["level_size"] = eager * _LEVEL_SIDES, sizes

    touch, _ = floored(raw["touch"] * SIDES, tick)
    books["touch_ticks"] = np.where(np.abs(touch) < MAX_TICKS, touch, eager[:, BEST]) * SIDES
    offered = -floored(-raw["offered"] * SIDES, tick)[0]
    traded, between_ticks = floored(raw["traded"] * SIDES, tick)
    crossed = np.where(is_tradable[:, None], np.fmin(offered, traded + 1), np.nan)
    crossed = np.where(np.abs(crossed) < MAX_TICKS, crossed, MAX_TICKS)
    books["crossed_ticks"] = crossed * SIDES
    has_spare = (traded + 1 == crossed) & ~between_ticks & (raw["spare_size"] > 0)
    books["spare_size"] = np.where(has_spare, raw["spare_size"], 0)
    return books, np.any(off_grid & shown, axis=1)


def priced_books(books: Records, tick: Fraction) -> Records:
    """Converts books from ticks back to prices: the inverse of `snap_books`."""
    raw, crossed = np.empty(len(books), RAW_BOOK), books["crossed_ticks"]
    raw["touch"] = scaled(books["touch_ticks"], tick)
    raw["level_size"], raw["spare_size"] = books["level_size"], books["spare_size"]
    for name, ticks, exists in (
        ("level_price", books["level_ticks"], books["level_size"] > 0),
        ("offered", crossed, np.abs(crossed) < MAX_TICKS),
        ("traded", crossed - SIDES, books["spare_size"] > 0),
    ):
        raw[name] = np.where(exists, scaled(ticks, tick), np.nan)
    return raw
