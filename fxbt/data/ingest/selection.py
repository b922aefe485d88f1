"""From sources that may hold many instruments to the raw bars of one."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fxbt.configs.layers import Layer
from fxbt.core.errors import InputError
from fxbt.data.ingest import quality
from fxbt.data.ingest.bar_builder import recipe_for
from fxbt.data.ingest.cache import CachedSources, parsing_settings
from fxbt.data.ingest.corporate_actions import adjusted
from fxbt.data.ingest.event_spool import EventSpool
from fxbt.data.ingest.read_all import read_rows
from fxbt.data.order_flow import MEASURES, require_measures
from fxbt.data.raw_bars import RawBars
from fxbt.data.readers.columns import named_extras
from fxbt.data.readers.sources import Source, describe
from fxbt.data.symbols import SymbolIndex, instrument_of, is_spread, select_instrument

# Spooling costs a pass and room on disk, so this many instruments first have a pass of their own.
_PLAIN_EVENT_READS = 2

log = logging.getLogger(__name__)


class RowSelector:
    """Picks instruments out of sources. One serves all the instruments of a call.

    Instruments that are given the same list of sources share the work of reading it.
    """

    def __init__(self) -> None:
        # By the identity of the list, which each value keeps alive.
        self._shared: dict[tuple[int, tuple[str, ...]], _SharedBars | _SharedEvents] = {}

    def rows_of(
        self,
        sources: Sequence[Source],
        layer: Layer,
        extra: Sequence[str] | None,
        must_be_named: bool,
    ) -> RawBars:
        """The priced bars of the instrument that `layer` names, in the files' order.

        A stock's prices are adjusted for its splits and dividends.
        """
        rows = adjusted(self._selected(sources, layer, must_be_named), layer)
        return quality.priced(_with_columns(rows, sources, layer, extra))

    def _selected(self, sources: Sequence[Source], layer: Layer, must_be_named: bool) -> RawBars:
        if (key := (id(sources), parsing_settings(layer))) in self._shared:
            return self._shared[key].rows_of(layer, must_be_named)
        cache = CachedSources(sources, layer)
        rows, recipe = cache.rows(layer)
        # One instrument's rows are not kept, so that their memory is freed once they are bars.
        if len({instrument_of(symbol) for symbol in rows.symbols if not is_spread(symbol)}) > 1:
            if recipe is None:
                self._shared[key] = _SharedBars(sources, rows)
                return self._shared[key].rows_of(layer, must_be_named)
            self._shared[key] = _SharedEvents(sources, cache, rows.symbols, rows.specs)
        return select_instrument(rows, _wanted(layer), describe(sources), must_be_named)


class _SharedBars:
    """The bars of several instruments, indexed by symbol."""

    def __init__(self, sources: Sequence[Source], rows: RawBars) -> None:
        self._sources, self._rows, self._index = sources, rows, SymbolIndex(rows.symbols)
        counts = np.bincount(rows.symbol_ids, minlength=len(rows.symbols))
        order = np.argsort(rows.symbol_ids, kind="stable")
        self._rows_by_symbol = np.split(order, counts.cumsum()[:-1])

    def rows_of(self, layer: Layer, must_be_named: bool) -> RawBars:
        """A copy of an instrument's rows, since later steps add warnings and reuse the memory."""
        source = describe(self._sources)
        chosen = self._index.chosen(_wanted(layer), source, must_be_named)
        own = np.sort(np.concatenate([self._rows_by_symbol[at] for at in chosen]), kind="stable")
        if not len(own):
            raise InputError(f"{source}: has no trades of {self._rows.symbols[chosen[0]]}")
        return replace(self._rows.take(own), warnings=list(self._rows.warnings))


class _SharedEvents:
    """The events of several instruments, each of which has its own recipe for bars."""

    def __init__(
        self,
        sources: Sequence[Source],
        cache: CachedSources,
        seen: list[str],
        specs: dict[str, Layer],
    ) -> None:
        self._sources, self._cache, self._specs = sources, cache, specs
        self._index = SymbolIndex(seen)
        self._builds = 1
        self._spool: EventSpool | None = None

    def rows_of(self, layer: Layer, must_be_named: bool) -> RawBars:
        wanted, source = _wanted(layer), describe(self._sources)
        chosen = [
            self._index.symbols[at] for at in self._index.chosen(wanted, source, must_be_named)
        ]
        rows = self._built(layer)
        if not len(rows := rows.take(np.isin(rows.symbols, chosen)[rows.symbol_ids])):
            raise InputError(f"{source}: has no trades of {chosen[0]}")
        return rows

    def _built(self, layer: Layer) -> RawBars:
        """The instrument's bars: from the cache, or else the spool, or else the sources."""
        recipe = recipe_for(layer, self._index.candidates(_wanted(layer)), self._specs)
        if (rows := self._cache.stored(recipe)) is not None:
            return rows
        if self._builds == _PLAIN_EVENT_READS:
            try:
                self._spool = EventSpool(self._sources, layer, self._index.symbols)
            except OSError as error:
                log.warning(
                    "the events cannot be put aside (%s), so they are read again for each "
                    "instrument; TMPDIR chooses another folder",
                    error,
                )
        self._builds += 1
        if not self._spool or (rows := self._spool.bars(layer, recipe)) is None:
            return self._cache.read(layer)[0]
        rows = replace(rows, specs=self._specs)
        self._cache.store(rows, recipe)
        return rows


def _wanted(layer: Layer) -> str:
    return str(layer.get("instrument.symbol", ""))


def _with_columns(
    rows: RawBars, sources: Sequence[Source], layer: Layer, extra: Sequence[str] | None
) -> RawBars:
    """The rows with only the columns in `extra` and the order-flow measures."""
    if extra is None:
        return rows
    source = describe(sources)
    to_come = ["book_bid", "book_ask"] if "asks" in rows.stated else []
    require_measures(extra, [*rows.extra, *to_come], source)
    extra = [name for name in extra if name not in to_come]
    try:
        named = named_extras(rows.extra, extra, source)
    except InputError:
        if rows.format_info.bar_spec.bars:
            raise
        # Only a reader that was asked for the column can say which line spoils it.
        asked = select_instrument(read_rows(sources, layer, extra)[0], _wanted(layer), source)
        named = {name: asked.extra[name] for name in extra}
    return replace(rows, extra={n: rows.extra[n] for n in MEASURES if n in rows.extra} | named)
