"""Sorts the events of many instruments apart in one pass, so that each can be read by itself."""

import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from fxbt.configs.layers import Layer, plain_symbol, resolve_partial
from fxbt.data import symbols
from fxbt.data.events import Events
from fxbt.data.ingest.bar_builder import Recipe
from fxbt.data.ingest.event_merge import bars_of
from fxbt.data.ingest.read_all import survey
from fxbt.data.raw_bars import RawBars
from fxbt.data.readers.reader import Batch, Reader
from fxbt.data.readers.sources import Source

# For each source, the offset and size in bytes of each of an instrument's batches.
_Places = dict[int, list[tuple[int, int]]]


class EventSpool:
    """The sources' events by instrument, in a temporary file. Raises OSError if it does not fit."""

    def __init__(self, sources: Sequence[Source], layer: Layer, seen: list[str]) -> None:
        """`seen` are all the sources' symbols, in the order that a plain read meets them."""
        self._sources, self._seen = sources, seen
        self._positions = {symbol: at for at, symbol in enumerate(seen)}
        self._instruments = {s: plain_symbol(symbols.instrument_of(s)) for s in seen}
        self._places: dict[str, _Places] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        room_bytes = shutil.disk_usage(tempfile.gettempdir()).free // 2
        reader = Reader(sources, resolve_partial(layer).data)
        self._event_files = survey(reader, ()).event_files
        for file in self._event_files:
            with closing(reader.batches(file.index)) as batches:
                for events in (batch for batch in batches if isinstance(batch, Events)):
                    for instrument, own in self._by_instrument(events):
                        offset = self._file.tell()
                        place = offset, self._file.write(pickle.dumps(own))
                        places = self._places.setdefault(instrument, {})
                        places.setdefault(file.index, []).append(place)
                    if self._file.tell() > room_bytes:
                        raise OSError(f"they would take over half of {tempfile.gettempdir()}")
        self._file.flush()
        self._warnings = reader.warnings

    def bars(self, layer: Layer, recipe: Recipe) -> RawBars | None:
        """The recipe's bars, or None if they depend on more than one instrument's events."""
        instruments = {self._instruments[symbol] for symbol in recipe.symbols}
        places = self._places.get(instruments.pop(), {}) if len(instruments) == 1 else {}
        files = [file for file in self._event_files if file.index in places]
        if {f.capabilities for f in files} != {f.capabilities for f in self._event_files}:
            return None
        reader = _SpoolReader(self._sources, layer, self._file.fileno(), places)
        rows = bars_of(reader, files, lambda _: recipe)
        positions = np.array([self._positions[symbol] for symbol in rows.symbols])
        return replace(
            rows,
            symbols=self._seen,
            symbol_ids=positions[rows.symbol_ids],
            warnings=self._warnings + reader.warnings + rows.warnings,
        )

    def _by_instrument(self, events: Events) -> Iterator[tuple[str, Events]]:
        """Splits a batch. Each part names only its own symbols, and keeps the batch's order."""
        # A symbol that was not seen before is of a file that has grown since.
        names = [self._instruments.get(symbol, symbol) for symbol in events.symbols]
        instruments, of_symbol = np.unique(names, return_inverse=True)
        of_event = of_symbol[events.records["symbol"]]
        order = np.argsort(of_event, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(of_event[order])) + 1):
            own = events.take(rows)
            used, own.records["symbol"] = np.unique(own.records["symbol"], return_inverse=True)
            own = replace(own, symbols=[events.symbols[index] for index in used])
            yield str(instruments[of_event[rows[0]]]), own


class _SpoolReader(Reader):
    """Reads one instrument's part of each source back from the spool."""

    def __init__(
        self, sources: Sequence[Source], layer: Layer, descriptor: int, places: _Places
    ) -> None:
        super().__init__(sources, resolve_partial(layer).data)
        self._descriptor, self._places = descriptor, places

    def batches(self, index: int) -> Generator[Batch, None, None]:
        for offset, size_bytes in self._places[index]:
            yield pickle.loads(os.pread(self._descriptor, size_bytes, offset))
