"""Puts the bars of several instruments into one order of close times."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fxbt.core.arrays import Ints
from fxbt.data.market import BarSeries
from fxbt.data.sessions import session_length_ns, sessions
from fxbt.engine.account import InstrumentContext, account_session
from fxbt.kernels.records import BAR, BOOK, ROW, Records, joined_books, stacked
from fxbt.kernels.sim.backtest import BarBatch


def in_step(streams: Sequence[Iterable[BarSeries]]) -> Iterator[list[BarSeries]]:
    """Cut each stream so that every list of chunks holds all bars that close up to some time."""
    iterators = [iter(stream) for stream in streams]
    waiting = [BarSeries(np.zeros(0, BAR), {})] * len(iterators)
    while True:
        waiting = [
            chunk if len(chunk) else next(iterator, chunk)
            for chunk, iterator in zip(waiting, iterators, strict=True)
        ]
        if not any(map(len, waiting)):
            return
        horizon_ns = min(chunk.bars["close_ns"][-1] for chunk in waiting if len(chunk))
        cuts = [np.searchsorted(chunk.bars["close_ns"], horizon_ns, "right") for chunk in waiting]
        yield [chunk[:cut] for chunk, cut in zip(waiting, cuts, strict=True)]
        waiting = [chunk[cut:] for chunk, cut in zip(waiting, cuts, strict=True)]


def batch_of(
    contexts: Sequence[InstrumentContext], chunks: Sequence[BarSeries], by_session: bool = True
) -> BarBatch:
    """Lays out one chunk for each instrument as the simulator's input, in order of close time.

    It fills only what the scan will read. `by_session` says whether a rule looks at sessions.
    """
    parts = [chunk.bars for chunk in chunks]
    bars, counts = stacked(parts), [len(part) for part in parts]
    rows, books = np.zeros(len(bars), ROW), np.zeros(0, BOOK)
    order: Ints | slice = slice(None)
    closing: Ints | slice = slice(None)
    if len(parts) > 1:
        # Stable, so that instruments that close together decide in the order they were named.
        rows["bar"] = order = np.argsort(bars["close_ns"], kind="stable")
        rows["leg"] = np.repeat(np.arange(len(parts)), counts)[order]
        closing = np.r_[np.flatnonzero(np.diff(bars["close_ns"][order])), len(bars) - 1]
        rows["ends_time"][closing] = 1
    if any(chunk.books is not None for chunk in chunks):
        books, indices = joined_books([chunk.books for chunk in chunks], counts)
        rows["book"] = indices[order]
    if by_session:
        slack_ns = []
        for context, part in zip(contexts, parts, strict=True):
            session = context.settings.instrument.session
            ends_ns = sessions(session, part["open_ns"])[1] + session_length_ns(session)
            slack_ns.append(ends_ns - part["close_ns"] - context.info.bar_ns)
        rows["slack_ns"] = np.concatenate(slack_ns)[order]
        # A bar that closes on the boundary belongs to the session that it ends.
        rows["session"] = sessions(account_session(contexts), bars["close_ns"][order] - 1)[0]
    return BarBatch(bars, books, counts, rows, order, closing)


def has_session_rules(limits: Records) -> bool:
    return bool(limits["max_daily_loss"].any() or limits["flatten_ns"].any())


def close_times(batch: BarBatch) -> tuple[Ints, Ints]:
    """For each distinct close: the latest open of any bar so far, and that close."""
    open_ns, close_ns = (batch.bars[name][batch.order] for name in ("open_ns", "close_ns"))
    return np.maximum.accumulate(open_ns)[batch.closing], close_ns[batch.closing]
