"""Merges several files of events into one stream in time order."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from fxbt.core.errors import InputError
from fxbt.data.events import (
    JITTER_NS,
    EventCapabilities,
    Events,
    in_time_order,
    joined_events,
    merged,
    runs_backward,
)
from fxbt.data.ingest.bar_builder import OutOfOrder, Recipe, build_bars
from fxbt.data.locations import DataWarning, first_origin, place, source_of
from fxbt.data.raw_bars import RawBars
from fxbt.data.readers.reader import Reader

BATCHES_AHEAD = 3


@dataclass(frozen=True)
class EventFile:
    """A file of events, as described by its first batch."""

    index: int
    capabilities: EventCapabilities
    first_ns: int
    runs_backward: bool

    @classmethod
    def of(cls, index: int, first: Events) -> Self:
        return cls(index, first.capabilities, int(first.time_ns[0]), runs_backward(first))


def bars_of(
    reader: Reader, files: Sequence[EventFile], make_recipe: Callable[[Sequence[str]], Recipe]
) -> RawBars:
    """Builds bars from the files. If one proves to be unsorted, it starts again with sorting."""
    trades, books = _trades_and_books(files)
    capabilities, sorts_all = _joint_capabilities(trades, books, reader.names), False
    while True:
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(_chained(reader, part, sorts_all)))
                for part in (trades, books)
            ]
            try:
                return build_bars(merged(*streams), capabilities, reader.names, make_recipe)
            except OutOfOrder as error:
                if sorts_all or _is_ordered(_batches(reader, source_of(error.origin))):
                    raise InputError(
                        f"{place(reader.names, error.origin)}: is earlier than events from "
                        "another file; files of one contract must not overlap in time"
                    ) from None
                sorts_all = True


def event_stream(
    reader: Reader, files: Sequence[EventFile]
) -> tuple[EventCapabilities, Iterator[Events]]:
    """The events in the order that `bars_of` takes them, for a consumer that cannot start again.

    Unsorted files are therefore found by a first pass.
    """
    trades, books = _trades_and_books(files)

    def is_jumbled(file: EventFile) -> bool:
        with closing(_batches(reader, file.index)) as batches:
            return not (file.runs_backward or _is_ordered(batches))

    sorts_all = any(map(is_jumbled, files))
    streams = (_chained(reader, part, sorts_all) for part in (trades, books))
    return _joint_capabilities(trades, books, reader.names), merged(*streams)


def _trades_and_books(files: Sequence[EventFile]) -> list[list[EventFile]]:
    files = sorted(files, key=lambda file: file.first_ns)
    return [[f for f in files if bool(f.capabilities.depth) == shown] for shown in (False, True)]


def _joint_capabilities(
    trades: list[EventFile], books: list[EventFile], names: Sequence[str]
) -> EventCapabilities:
    """What the files can show together. Raises if they cannot be combined."""
    for file in books:
        if file.capabilities.depth != books[0].capabilities.depth:
            cause = f"shows another depth of the book than {names[books[0].index]}"
        elif trades and file.capabilities.has_trades:
            cause = f"has trades, as {names[trades[0].index]} does, and they would count twice"
        else:
            continue
        raise InputError(f"{names[file.index]}: {cause}; give one of them, or write SYMBOL=FILE")
    traded = [file.capabilities for file in trades + books if file.capabilities.has_trades]
    return (books or trades)[0].capabilities._replace(
        has_trades=bool(traded),
        has_trade_sizes=bool(traded)
        and all(capabilities.has_trade_sizes for capabilities in traded),
        has_level_sizes=all(file.capabilities.has_level_sizes for file in books),
    )


def _chained(
    reader: Reader, files: list[EventFile], sorts_all: bool
) -> Generator[Events, None, None]:
    """The files' batches, one file after another. A file is sorted in memory if it needs it."""
    for file in files:
        with closing(_batches(reader, file.index)) as batches:
            if not (sorts_all or file.runs_backward):
                yield from batches
                continue
            whole = joined_events(list(batches))
        if file.runs_backward or not _is_ordered(iter([whole])):
            text = "is not in time order, so it was sorted in memory"
            reader.warnings.append(DataWarning(text, first_origin(file.index)))
            whole = in_time_order(whole)
        yield whole


def _batches(reader: Reader, index: int) -> Generator[Events, None, None]:
    """One file's batches. The next are decoded on another thread while this one is used."""
    with closing(reader.batches(index)) as batches, ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(next, batches, None) for _ in range(BATCHES_AHEAD))
        while isinstance(batch := coming.popleft().result(), Events):
            coming.append(pool.submit(next, batches, None))
            yield batch


def _is_ordered(batches: Iterator[Events]) -> bool:
    """Whether no event is more than JITTER_NS behind the latest one before it."""
    first = next(batches)
    latest_ns = first.time_ns[0]
    for events in chain([first], batches):
        so_far_ns = np.maximum(np.maximum.accumulate(events.time_ns), latest_ns)
        if np.any(so_far_ns - events.time_ns > JITTER_NS):
            return False
        latest_ns = so_far_ns[-1]
    return True
