"""Market events (trades, quotes and changes to a book), held a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fxbt.core.arrays import Floats, Ints
from fxbt.kernels import _cpu
from fxbt.kernels.records import DTYPES, Records, stacked

EVENT = DTYPES["Event"]
JITTER_NS: int = _cpu.JITTER_NS
# As EventAction and EventFlag in events.h.
TRADE, CLEAR, SET_LEVEL, SNAPSHOT = ord("T"), ord("R"), ord("L"), 32
ORDER_ACTIONS = "TACMR"


class EventCapabilities(NamedTuple):
    """What a source of events contains, which decides the bars and features that it can give."""

    kind: str  # trades, quotes, book or other
    depth: int = 0  # levels of the book, shown or rebuilt
    has_trades: bool = False
    has_trade_sizes: bool = False
    has_level_sizes: bool = False


@dataclass(frozen=True)
class Events:
    """A batch of events, with the levels of the book that each one shows."""

    capabilities: EventCapabilities
    records: Records  # of EVENT
    levels: Floats  # [events, bids and asks, levels shown, price and size]
    symbols: list[str]  # by each record's `symbol`. A name may come twice

    def __len__(self) -> int:
        return len(self.records)

    @property
    def time_ns(self) -> Ints:
        return self.records["time_ns"]

    def take(self, which: NDArray[Any] | slice) -> "Events":
        return replace(self, records=self.records[which], levels=self.levels[which])


def no_levels(count: int) -> Floats:
    """The `levels` of `count` events that show no book."""
    return np.empty((count, 2, 0, 2))


def joined_events(parts: Sequence[Events]) -> Events:
    """Concatenates batches. Levels that a shallower batch lacks are NaN."""
    records = stacked([np.ascontiguousarray(part.records) for part in parts]).copy()
    levels = np.full((len(records), 2, max(part.levels.shape[2] for part in parts), 2), np.nan)
    symbols: list[str] = []
    first = 0
    for part in parts:
        own = slice(first, first := first + len(part))
        records["symbol"][own] += len(symbols)
        levels[own, :, : part.levels.shape[2]] = part.levels
        symbols += part.symbols
    return Events(parts[0].capabilities, records, levels, symbols)


def runs_backward(events: Events) -> bool:
    """Whether the events mostly run from newest to oldest."""
    steps_ns = np.diff(events.time_ns)
    return bool(np.count_nonzero(steps_ns < 0) > np.count_nonzero(steps_ns > 0))


def in_time_order(events: Events) -> Events:
    """Sorts events by time. A file that runs newest first has its ties reversed too."""
    if runs_backward(events):
        events = events.take(slice(None, None, -1))
    return events.take(np.argsort(events.time_ns, kind="stable"))


def merged(trades: Iterator[Events], books: Iterator[Events]) -> Iterator[Events]:
    """Merges a stream of trades and a stream of books by time.

    At equal times the trade is first, as it is what changed the book.
    """
    traded, shown = next(trades, None), next(books, None)
    while traded is not None and shown is not None:
        # Running maxima, so that jitter leaves each stream in its own order.
        traded_ns, shown_ns = (np.maximum.accumulate(part.time_ns) for part in (traded, shown))
        if traded_ns[-1] <= shown_ns[-1]:
            cuts = len(traded), int(np.searchsorted(shown_ns, traded_ns[-1], "left"))
        else:
            cuts = int(np.searchsorted(traded_ns, shown_ns[-1], "right")), len(shown)
        both = joined_events([traded.take(slice(cuts[0])), shown.take(slice(cuts[1]))])
        yield both.take(np.argsort(np.r_[traded_ns[: cuts[0]], shown_ns[: cuts[1]]], kind="stable"))
        traded = traded.take(slice(cuts[0], None)) or next(trades, None)
        shown = shown.take(slice(cuts[1], None)) or next(books, None)
    yield from (rest for rest in (traded, shown) if rest is not None)
    yield from trades
    yield from books
