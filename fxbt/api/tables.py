"""The tables that a call takes beside its data: --universe, --rates and --funding."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from fxbt.api.notices import warn
from fxbt.configs.layers import Layer, resolve_partial
from fxbt.core.errors import InputError
from fxbt.core.remarks import some_of
from fxbt.data.ingest.exchange_rates import ExchangeRates
from fxbt.data.locations import format_warnings
from fxbt.data.readers.columns import UnknownTableError
from fxbt.data.readers.reader import Reader
from fxbt.data.readers.side_tables import funding_sums, universe_rows
from fxbt.data.readers.sources import find_files, find_sources, is_table
from fxbt.data.readers.table_chunk import Dialect, TableChunk
from fxbt.data.symbols import instrument_key
from fxbt.engine.account import InstrumentContext
from fxbt.engine.conversions import Conversions
from fxbt.strategies.assignment import BySymbol

_COLUMNS = {
    "universe": "a symbol column, and no times or prices",
    "funding": "a time and a funding_rate column",
}


def listed(given: Any) -> list[Any]:
    """An argument that may be None, one item or several, as a list."""
    if given is None:
        return []
    is_one = isinstance(given, str | PathLike) or is_table(given) or not isinstance(given, Sequence)
    return [given] if is_one else list(given)


def by_symbol(given: Any) -> BySymbol:
    """An argument that may be a dict by symbol, as lists by symbol. "" stands for any symbol."""
    items = given.items() if isinstance(given, Mapping) else [("", given)]
    return {symbol: listed(value) for symbol, value in items if listed(value)}


@dataclass(frozen=True)
class Tables:
    """Each as the user gave it: None, or files or tables, perhaps in a dict by symbol."""

    universe: Any = None
    rates: Any = None
    funding: Any = None
    warnings: list[str] = field(default_factory=list, compare=False)  # given so far

    def _warn(self, texts: Sequence[str]) -> None:
        """A paper session reads its tables again and again, so each warning is given once."""
        self.warnings.extend(warn([text for text in texts if text not in self.warnings]))

    def paths(self) -> list[Path]:
        given = (by_symbol(each).values() for each in (self.universe, self.rates, self.funding))
        names = [item for own in given for items in own for item in items if not is_table(item)]
        return find_files(names) if names else []

    def instruments(self, layer: Layer) -> dict[str, Layer]:
        """The universe's settings by symbol, which is empty if there is no universe."""
        tables = list(_side_tables(listed(self.universe), "universe", layer))
        if len(tables) > 1:
            raise InputError("give one --universe")
        rows = universe_rows(*tables[0]) if tables else {}
        for table, dialect in tables:
            self._warn(format_warnings(dialect.warnings, table.sources))
        if replaced := sorted({key for row in rows.values() for key in row} & layer.keys()):
            self._warn([f"your settings replace the universe's {', '.join(replaced)}"])
        return rows

    def conversions(self, contexts: Sequence[InstrumentContext], layer: Layer) -> Conversions:
        """Reads the rates and the funding that these instruments can use."""
        found, account = Conversions(), contexts[0].settings.account.currency.upper()
        if given := by_symbol(self.rates):
            if not account:
                raise InputError("--rates needs account.currency, the currency that they lead to")
            rates = ExchangeRates(account)
            for pair, items in given.items():
                self._warn(rates.read(find_sources(items), pair, layer))
            found.rates.update({name: own for name in rates.currencies if (own := rates.of(name))})
        for symbol, items in by_symbol(self.funding).items():
            for table, dialect in _side_tables(items, "funding", layer):
                for name, sums in funding_sums(table, dialect).items():
                    if not (name or symbol) and len(contexts) > 1:
                        raise InputError(
                            f"{table.source}: names no symbol; write it as SYMBOL=FILE"
                        )
                    key = instrument_key(symbol or name or contexts[0].symbol)
                    if found.funding.setdefault(key, sums) is not sums:
                        raise InputError(
                            f"{table.source}: has funding of {key} again; join the files"
                        )
                self._warn(format_warnings(dialect.warnings, table.sources))
        lacking = [c.symbol for c in contexts if instrument_key(c.symbol) not in found.funding]
        if by_symbol(self.funding) and lacking:
            if len(lacking) == len(contexts):
                raise InputError(f"--funding has rates of {some_of(list(found.funding))} alone")
            self._warn([f"--funding has no rates of {some_of(lacking)}"])
        return found


def _side_tables(
    items: Sequence[Any], kind: str, layer: Layer
) -> Iterator[tuple[TableChunk, Dialect]]:
    sources = find_sources(items) if items else []
    reader = Reader(sources, resolve_partial(layer).data)
    for index, source in enumerate(sources):
        try:
            table = reader.side_table(index, kind)
        except UnknownTableError:
            table = None
        if not table:
            raise InputError(f"{source}: is no table for --{kind}, which has {_COLUMNS[kind]}")
        yield table
