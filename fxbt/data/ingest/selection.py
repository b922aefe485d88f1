"""From sources that may hold many instruments to the raw bars of one."""

from collections.abc import Sequence
from dataclasses import replace

from fxbt.configs.layers import Layer
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.ingest import quality
from fxbt.data.ingest.cache import cached_rows
from fxbt.data.ingest.read_all import read_rows
from fxbt.data.order_flow import MEASURES, require_measures
from fxbt.data.raw_bars import RawBars
from fxbt.data.readers.columns import named_extras
from fxbt.data.readers.sources import Source, describe


class RowSelector:
    """Picks instruments out of sources. One serves all the instruments of a call."""

    def rows_of(
        self,
        sources: Sequence[Source],
        layer: Layer,
        extra: Sequence[str] | None,
        must_be_named: bool,
    ) -> RawBars:
        """The priced bars of the instrument that `layer` names, in the files' order."""
        rows, wanted = _with_columns(sources, layer, extra), layer.get("instrument.symbol", "")
        return quality.priced(
            symbols.select_instrument(rows, wanted, describe(sources), must_be_named)
        )


def _with_columns(sources: Sequence[Source], layer: Layer, extra: Sequence[str] | None) -> RawBars:
    """The sources' bars, with only the columns in `extra` and the order-flow measures."""
    rows, source = cached_rows(sources, layer), describe(sources)
    if extra is None or not len(rows):
        return rows
    to_come = ["book_bid", "book_ask"] if "asks" in rows.stated else []
    require_measures(extra, [*rows.extra, *to_come], source)
    extra = [name for name in extra if name not in to_come]
    try:
        named = named_extras(rows.extra, extra, source)
    except InputError:
        if rows.format_info.bar_spec.bars:
            raise
        # Only a reader that was asked for the column can say which line spoils it.
        rows, _ = read_rows(sources, layer, extra)
        named = {name: rows.extra[name] for name in extra}
    return replace(rows, extra={n: rows.extra[n] for n in MEASURES if n in rows.extra} | named)
