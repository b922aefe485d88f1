"""An instrument's open feed, from which its history and then its span are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from fxbt.data.market import BarSeries, Span
from fxbt.engine.account import InstrumentContext
from fxbt.engine.warm_up import usable_history
from fxbt.feed.history.client import HistoryClient


@dataclass(frozen=True)
class InstrumentFeed:
    """One instrument's open feed, with the columns and span to read from it."""

    leg: int  # its place among the instruments that were asked for
    context: InstrumentContext
    client: HistoryClient
    columns: Sequence[str]
    span: Span
    with_history: bool

    def read(self, column_limit: float | None) -> tuple[BarSeries, Iterator[BarSeries]]:
        """The bars to warm up on, and the chunks of the span.

        History begins after any bar that has a column which is empty or over `column_limit`.
        """
        tick = self.context.settings.instrument.tick
        chunks = self.client.chunks(tick, self.columns, self.span, with_history=self.with_history)
        earlier = []
        for chunk in chunks:
            first = int(np.searchsorted(chunk.bars["open_ns"], self.span.start_ns))
            earlier.append(chunk[:first])
            if first < len(chunk):
                chunks = chain([chunk[first:]], chunks)
                break
        return usable_history(BarSeries.joined(earlier), column_limit), chunks

    def read_whole(self, column_limit: float | None) -> tuple[BarSeries, BarSeries]:
        """As `read`, with the span in one piece."""
        history, chunks = self.read(column_limit)
        return history, BarSeries.joined(list(chunks))
