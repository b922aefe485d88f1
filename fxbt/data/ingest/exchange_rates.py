"""Finds each currency's value in the account's, from tables of rates or from bars of pairs."""

from collections import deque
from collections.abc import Sequence

from fxbt.configs.layers import Layer, resolve_partial
from fxbt.core.errors import InputError
from fxbt.data.currencies import base_currency, quote_currency
from fxbt.data.ingest.loading import load_market
from fxbt.data.ingest.selection import RowSelector, symbol_in_name
from fxbt.data.locations import format_warnings
from fxbt.data.readers.reader import Reader
from fxbt.data.readers.side_tables import exchange_rates
from fxbt.data.readers.sources import Source
from fxbt.data.step_series import StepSeries
from fxbt.data.ticks import scaled

_PARSING = ("data.timezone", "data.stamp", "data.date_order", "data.decimal", "data.repeats")


class ExchangeRates:
    """Rates between pairs of currencies, which it chains to reach the account's."""

    def __init__(self, account_currency: str) -> None:
        self._account = account_currency
        # By currency and then by another: the value of one unit of the first in the second.
        self._direct: dict[str, dict[str, StepSeries]] = {}

    def read(self, sources: Sequence[Source], pair: str, layer: Layer) -> list[str]:
        """Adds some sources, and returns any warnings. `pair` names those that name none."""
        layer = {key: layer[key] for key in _PARSING if key in layer}
        reader, of_pairs = Reader(sources, resolve_partial(layer).data), dict[str, list[Source]]()
        for index, source in enumerate(sources):
            if not (table := reader.side_table(index, "rates")):
                names = [pair] if pair else RowSelector().instruments([source], layer)
                for name in names or [symbol_in_name(source)]:
                    of_pairs.setdefault(name, []).append(source)
                continue
            for currency, rates in exchange_rates(*table).items():
                if currency == self._account and (rates.values != 1).any():
                    raise InputError(
                        f"{source}: gives {currency} a rate other than 1, so its rates are not in "
                        f"{currency}, the account's currency"
                    )
                self._add(currency, self._account, rates, source)
        warnings = format_warnings(reader.warnings, reader.names)
        for name, own in of_pairs.items():
            warnings += (f"the rates of {name}: {t}" for t in self._read_pair(name, own, layer))
        return warnings

    @property
    def currencies(self) -> set[str]:
        return self._direct.keys() - {self._account}

    def of(self, currency: str) -> StepSeries | None:
        """A currency's rates by the shortest chain of pairs, or None if there is no chain."""
        waiting = deque(self._direct.get(currency, {}).items())
        seen = {currency}
        while waiting:
            reached, rates = waiting.popleft()
            if not len(rates.values):
                continue
            if reached == self._account:
                return rates
            if reached not in seen:
                seen.add(reached)
                waiting += ((name, rates.times(own)) for name, own in self._direct[reached].items())
        return None

    def _read_pair(self, name: str, sources: list[Source], layer: Layer) -> list[str]:
        if not (base := base_currency(name)):
            raise InputError(
                f"{sources[0]}: has neither date, currency and rate columns, nor bars of a pair "
                f"whose name gives its currencies ({name!r}); write it like EURUSD=FILE"
            )
        market = load_market(sources, layer | {"instrument.symbol": name})
        bars = market.series.bars
        closes = scaled(bars["close_ticks"], market.info.instrument.tick)
        if (closes <= 0).any():
            raise InputError(f"{sources[0]}: {name} has a price that is not above zero")
        self._add(
            base, quote_currency(name), StepSeries(bars["close_ns"].copy(), closes), sources[0]
        )
        return list(market.info.warnings)

    def _add(self, base: str, quote: str, rates: StepSeries, source: Source) -> None:
        if earlier := self._direct.get(base, {}).get(quote):
            earlier, rates = sorted((earlier, rates), key=lambda each: each.time_ns[0])
            if earlier.time_ns[-1] >= rates.time_ns[0]:
                raise InputError(f"{source}: its rates of {base} overlap another file's")
            earlier.extend(rates)
            rates = earlier
        self._direct.setdefault(base, {})[quote] = rates
        self._direct.setdefault(quote, {})[base] = StepSeries(rates.time_ns, 1 / rates.values)
