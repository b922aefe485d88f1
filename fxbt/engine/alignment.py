"""Puts the bars of several instruments into one order of close times."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Literal

import numpy as np

from fxbt.core.arrays import Ints
from fxbt.core.clock import LATEST_NS
from fxbt.data.market import BarSeries
from fxbt.data.sessions import session_closes, sessions
from fxbt.data.ticks import scaled
from fxbt.engine.account import InstrumentContext, account_session
from fxbt.kernels.records import BAR, BOOK, DTYPES, ROW, Records, joined_books, stacked
from fxbt.kernels.sim.backtest import BarBatch

ROW_FACTS = DTYPES["RowFacts"]
# Whether a rule looks at sessions. "days" needs no closes, and so no exchange's calendar.
SessionUse = bool | Literal["days"]
# A chunk of each stream, and whether each has ended.
Step = tuple[list[BarSeries], list[bool]]


def in_step(streams: Sequence[Iterable[BarSeries]]) -> Iterator[Step]:
    """Cuts each stream so that every list of chunks holds all bars that close up to some time."""
    iterators = [filter(len, stream) for stream in streams]
    empty = BarSeries(np.zeros(0, BAR), {})
    waiting = [empty] * len(iterators)
    # Each stream is read one chunk ahead, so that one which is ending does not cut the others.
    following = [next(iterator, None) for iterator in iterators]
    while True:
        for leg, iterator in enumerate(iterators):
            if not len(waiting[leg]) and (chunk := following[leg]):
                waiting[leg], following[leg] = chunk, next(iterator, None)
        if not any(map(len, waiting)):
            return
        going_on = (chunk for chunk, more in zip(waiting, following, strict=True) if more)
        horizon_ns = min((chunk.bars["close_ns"][-1] for chunk in going_on), default=LATEST_NS)
        cuts = [bisect_right(chunk.bars["close_ns"], horizon_ns) for chunk in waiting]
        taken = [chunk[:cut] for chunk, cut in zip(waiting, cuts, strict=True)]
        waiting = [chunk[cut:] for chunk, cut in zip(waiting, cuts, strict=True)]
        yield taken, [not (rest or more) for rest, more in zip(waiting, following, strict=True)]


def cut_at(steps: Iterable[Step], times_ns: Sequence[int]) -> Iterator[Step]:
    """The same steps, cut so that none has closes both up to one of these times and after it."""
    for chunks, ended in steps:
        for time_ns in times_ns:
            cuts = [bisect_right(chunk.bars["close_ns"], time_ns) for chunk in chunks]
            rests = [chunk[cut:] for chunk, cut in zip(chunks, cuts, strict=True)]
            if any(cuts) and any(map(len, rests)):
                taken = [chunk[:cut] for chunk, cut in zip(chunks, cuts, strict=True)]
                yield (
                    taken,
                    [is_last and not rest for is_last, rest in zip(ended, rests, strict=True)],
                )
                chunks = rests
        yield chunks, ended


def batch_of(
    contexts: Sequence[InstrumentContext],
    chunks: Sequence[BarSeries],
    by_session: SessionUse = True,
    as_portfolio: bool = False,
    ended: Sequence[bool] = (),
) -> BarBatch:
    """Lays out one chunk for each instrument as the simulator's input, in order of close time.

    It fills only what the scan will read. `by_session` says whether a rule looks at sessions,
    `as_portfolio` whether even one instrument needs the scan of several, and `ended` which chunks
    are their instrument's last.
    """
    parts = [chunk.bars for chunk in chunks]
    bars, counts = stacked(parts), [len(part) for part in parts]
    rows, books = np.zeros(len(bars), ROW), np.zeros(0, BOOK)
    order: Ints | slice = slice(None)
    closing: Ints | slice = slice(None)
    facts = np.zeros(0, ROW_FACTS)
    if len(parts) > 1 or as_portfolio:
        # Stable, so that instruments that close together decide in the order they were named.
        rows["bar"] = order = np.argsort(bars["close_ns"], kind="stable")
        rows["leg"] = np.repeat(np.arange(len(parts)), counts)[order]
        closing = np.r_[np.flatnonzero(np.diff(bars["close_ns"][order])), len(bars) - 1]
        rows["ends_time"][closing] = 1
        facts = stacked(list(map(row_facts, contexts, parts, ended or repeat(False)))).take(order)
    if any(chunk.books is not None for chunk in chunks):
        books, indices = joined_books([chunk.books for chunk in chunks], counts)
        rows["book"] = indices[order]
    if by_session is True:
        slack_ns = []
        for context, part in zip(contexts, parts, strict=True):
            early_closes = context.settings.risk.calendar
            closes_ns = session_closes(context.session, part["open_ns"], early_closes)
            slack_ns.append(closes_ns - part["close_ns"] - context.info.bar_ns)
        rows["slack_ns"] = np.concatenate(slack_ns)[order]
    if by_session:
        # A bar that closes on the boundary belongs to the session that it ends.
        rows["session"] = sessions(account_session(contexts), bars["close_ns"][order] - 1)[0]
    return BarBatch(bars, books, counts, rows, facts, order, closing)


def row_facts(context: InstrumentContext, bars: Records, has_ended: bool = False) -> Records:
    """The rate and the funding that are known at each bar's close, and whether it is the last."""
    facts, rate = np.zeros(len(bars), ROW_FACTS), context.rate
    if rate == "price":
        facts["rate"] = scaled(bars["close_ticks"], context.settings.instrument.tick)
    else:
        facts["rate"] = rate.at(bars["close_ns"]) if rate else 1.0
    if context.funding:
        facts["funding"] = context.funding.at(bars["close_ns"])
    if has_ended and len(bars):
        facts["ends_ns"][-1] = ends_ns(context, int(bars["close_ns"][-1]))
    return facts


def ends_ns(context: InstrumentContext, last_close_ns: int) -> int:
    """From when an instrument with no further bar is closed, or 0 for never.

    A market may simply lack the account's last bar, and that does not end it.
    """
    return last_close_ns + context.info.bar_ns + 1 if context.settings.risk.close_ended else 0


def has_session_rules(limits: Records) -> SessionUse:
    if limits["flatten_ns"].any():
        return True
    return "days" if limits["max_daily_loss"].any() else False


def close_times(batch: BarBatch) -> tuple[Ints, Ints]:
    """For each distinct close: the latest open of any bar so far, and that close."""
    open_ns, close_ns = (batch.bars[name][batch.order] for name in ("open_ns", "close_ns"))
    return np.maximum.accumulate(open_ns)[batch.closing], close_ns[batch.closing]


def rows_by_leg(batch: BarBatch) -> Sequence[Ints | slice]:
    """For each instrument, which of the batch's rows are its own."""
    if len(batch.bar_counts) == 1:
        return [slice(None)]
    return np.split(np.argsort(batch.rows["leg"], kind="stable"), np.cumsum(batch.bar_counts)[:-1])
