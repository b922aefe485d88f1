"""Reads a set of sources into one table of bars, building the bars if they hold events."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from fxbt.configs.layers import Layer, resolve_partial
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.events import EventCapabilities, Events
from fxbt.data.ingest.bar_builder import Recipe, recipe_for
from fxbt.data.ingest.corporate_actions import action_columns
from fxbt.data.ingest.event_merge import EventFile, bars_of, event_stream
from fxbt.data.locations import DataWarning, first_origin
from fxbt.data.raw_bars import RawBars, commonest_gap_ns, joined
from fxbt.data.readers.columns import named_extras
from fxbt.data.readers.definitions import Definitions
from fxbt.data.readers.reader import Reader
from fxbt.data.readers.sources import Source, describe

UNLIKE_FILES = "these bars differ in length from others, yet are read as one series"


class Survey(NamedTuple):
    """What a set of sources holds. Bars are read whole, and events only far enough to tell."""

    bar_files: dict[int, RawBars]
    event_files: list[EventFile]
    specs: dict[str, Layer]


def survey(reader: Reader, required: Sequence[str]) -> Survey:
    """Sorts the reader's sources by kind. `required` names extra columns that bars must have."""
    bar_files: dict[int, RawBars] = {}
    event_files: list[EventFile] = []
    specs: dict[str, Layer] = {}
    for index, name in enumerate(reader.names):
        with closing(reader.batches(index)) as batches:
            first = next(batches, None)
            if isinstance(first, RawBars):
                rows = joined([b for b in chain([first], batches) if isinstance(b, RawBars)])
                named = named_extras(rows.extra, required, name)
                bar_files[index] = replace(rows, extra=rows.extra | named)
            elif isinstance(first, Definitions):
                for batch in chain([first], batches):
                    specs |= batch.specs if isinstance(batch, Definitions) else {}
            elif isinstance(first, Events) and first.capabilities.kind != "other":
                event_files.append(EventFile.of(index, first))
            elif not reader.is_companion(index):
                reader.warnings.append(
                    DataWarning("holds no prices and was skipped", first_origin(index))
                )
    return Survey(bar_files, event_files, specs)


def read_rows(
    sources: Sequence[Source], layer: Layer, required: Sequence[str] = ()
) -> tuple[RawBars, Recipe | None]:
    """Reads all the sources, and returns their bars and, if built from events, the recipe.

    `required` names extra columns that the files must have.
    """
    reader = Reader(sources, resolve_partial(layer).data, required)
    bar_files, event_files, specs = survey(reader, required)
    if bar_files and event_files:
        raise InputError(
            f"{reader.names[min(bar_files)]}: holds bars, but {reader.names[event_files[0].index]} "
            "holds events; give one kind for an instrument, or write SYMBOL=FILE"
        )
    if not (bar_files or event_files):
        raise InputError(f"{describe(sources)}: has no bars, trades or quotes")

    def make_recipe(seen: Sequence[str]) -> Recipe:
        if not layer.get("instrument.symbol") and not all(map(symbols.is_spread, seen)):
            # Refuses several instruments, before a long read.
            symbols.chosen_symbols(seen, "", describe(sources))
        return recipe_for(layer, seen, specs)

    rows = (
        bars_of(reader, event_files, make_recipe)
        if event_files
        else joined_files(bar_files, sources)
    )
    rows = replace(rows, specs=specs | rows.specs, warnings=reader.warnings + rows.warnings)
    return rows, make_recipe(rows.symbols) if event_files else None


def read_events(
    sources: Sequence[Source], layer: Layer
) -> tuple[EventCapabilities, Iterator[Events]] | None:
    """The sources' events as one stream in time order, or None if the sources hold bars."""
    reader, files = Reader(sources, resolve_partial(layer).data), []
    for index in range(len(sources)):
        with closing(reader.batches(index)) as batches:
            if isinstance(first := next(batches, None), RawBars):
                return None
            if isinstance(first, Events) and first.capabilities.kind != "other":
                files.append(EventFile.of(index, first))
    return event_stream(reader, files)


def quote_pairs(sources: Sequence[Source]) -> dict[int, int]:
    """Maps the index of each file of bids to that of its file of asks.

    Two files are a pair if their paths differ by the words bid and ask alone.
    """
    names = {str(source).lower(): index for index, source in enumerate(sources)}
    pairs: dict[int, int] = {}
    for name, index in names.items():
        spots = [match.start() for match in re.finditer("bid", name)]
        swapped = [name.replace("bid", "ask"), *(f"{name[:at]}ask{name[at + 3 :]}" for at in spots)]
        if spots and (found := [names[other] for other in swapped if other in names]):
            pairs[index] = found[0]
    return pairs


def joined_files(files: dict[int, RawBars], sources: Sequence[Source]) -> RawBars:
    """Joins the bars of several files, pairing files of bids with their asks."""
    for bids, asks in quote_pairs(sources).items():
        if bids in files and asks in files:
            files[bids] = _paired(files[bids], files.pop(asks))
    parts = list(files.values())
    # Joining keeps only the columns that all the files have, and one stock may have had no splits.
    actions = action_columns(dict.fromkeys(name for part in parts for name in part.extra))
    for at, part in enumerate(parts):
        absent = {name: np.full(len(part), np.nan) for name in actions if name not in part.extra}
        parts[at] = replace(part, extra=part.extra | absent)
    rows = joined(parts)
    # A stray file in a folder would otherwise join the series unnoticed.
    unstated = [p for p in parts if p.format_info.bar_ns is None and len(p) > 20 and len(parts) > 1]
    lengths = {commonest_gap_ns(p.stamp_ns): p for p in unstated if "close_ns" not in p.stated}
    if len(lengths) > 1:
        one, other, *_ = lengths.values()
        rows.warnings.append(DataWarning(UNLIKE_FILES, int(min(one, other, key=len).origins[0])))
    return rows


def _paired(bids: RawBars, asks: RawBars) -> RawBars:
    """The bids with the asks attached, at the times that both have."""
    if len(bids.symbols) > 1 or len(asks.symbols) > 1 or bids.stated or asks.stated:
        raise InputError(
            f"{bids.locate(0)}: a pair of bid and ask files holds one symbol's plain bars"
        )
    if not np.array_equal(bids.stamp_ns, asks.stamp_ns):
        _, *matched = np.intersect1d(bids.stamp_ns, asks.stamp_ns, return_indices=True)
        if not len(matched[0]):
            raise InputError(f"{bids.locate(0)}: these bids share no time with {asks.locate(0)}")
        for side, kept, other in zip((bids, asks), matched, ("ask", "bid"), strict=True):
            side.warn(
                ~np.isin(np.arange(len(side)), kept),
                f"have no {other} bar of their own and were skipped",
            )
        bids, asks = bids.take(matched[0]), asks.take(matched[1])
    return replace(bids, stated={"asks": asks.prices.T}, warnings=bids.warnings + asks.warnings)
