"""One instrument's bars as the engine takes them, and what is known about them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fxbt.configs.bar_rule import bar_rule
from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import Layer, changed, resolve, scoped, section_layer
from fxbt.configs.settings import Instrument, Settings, uncapped_units
from fxbt.core.arrays import Floats
from fxbt.core.clock import EARLIEST_NS, LATEST_NS
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.raw_bars import BarSpec
from fxbt.kernels.records import Records

# How many bars go through the simulator, or a network, at once.
CHUNK_BARS = 65_536


class EmptySpanError(InputError):
    """An instrument has data, but none within the span."""


@dataclass(frozen=True)
class Span:
    """A range of time. It selects the bars that open at or after the start and before the end."""

    start_ns: int = EARLIEST_NS
    end_ns: int = LATEST_NS

    def of(self, bars: Records) -> slice:
        # NumPy's search would first copy the whole field.
        open_ns = bars["open_ns"]
        return slice(bisect_left(open_ns, self.start_ns), bisect_left(open_ns, self.end_ns))


@dataclass(frozen=True)
class BarSeries:
    """Consecutive bars, with the user's extra columns and, if the data has them, their books."""

    bars: Records
    extra: dict[str, Floats]
    books: Records | None = None

    def __len__(self) -> int:
        return len(self.bars)

    def __getitem__(self, part: slice) -> "BarSeries":
        extra = {name: values[part] for name, values in self.extra.items()}
        return BarSeries(self.bars[part], extra, None if self.books is None else self.books[part])

    @property
    def arrays(self) -> list[Records]:
        return [self.bars, *self.extra.values(), *([] if self.books is None else [self.books])]

    def split(self, bars: int) -> list["BarSeries"]:
        return [self[first : first + bars] for first in range(0, len(self), bars)]

    @staticmethod
    def joined(chunks: Sequence["BarSeries"]) -> "BarSeries":
        if len(chunks := [chunk for chunk in chunks if chunk] or chunks[:1]) == 1:
            return chunks[0]
        extra = {name: np.concatenate([c.extra[name] for c in chunks]) for name in chunks[0].extra}
        books = [chunk.books for chunk in chunks if chunk.books is not None]
        bars = np.concatenate([chunk.bars for chunk in chunks])
        return BarSeries(bars, extra, np.concatenate(books) if books else None)


def bar_kind(rule: str, bar_ns: int) -> str:
    """A label for a kind of bar, which is the same whether a file gave it or fxbt built it."""
    return f"{bar_ns / 1e9:g} s" if BarSpec(rule).is_by_time else rule


def instrument_layer(instrument: Instrument) -> Layer:
    """The settings of an instrument that came with its bars.

    `utc` is what a market has when nobody named its session, so it gives way to `data.timezone`.
    """
    layer = section_layer(instrument=instrument)
    return layer | {"instrument.session": "auto"} if instrument.session == "utc" else layer


@dataclass(frozen=True)
class MarketInfo:
    """Describes a market's bars: their instrument, contracts and length. A feed sends it first."""

    instrument: Instrument
    known_contract: str  # whose typical costs apply; "" if none
    contracts: list[str]  # the names behind each bar's `contract`
    bar_ns: int
    warnings: list[str]
    bar_spec: BarSpec = field(default_factory=BarSpec)

    @property
    def bar_kind(self) -> str:
        return bar_kind(self.bar_spec.bars, self.bar_ns)

    def settings(self, layer: Layer) -> Settings:
        """Resolves the settings: those in `layer` override the contract's and the market's own."""
        symbol = layer.get("instrument.symbol") or self.instrument.symbol
        named = symbols.known_contract(layer.get("instrument.symbol", ""), "", layer)
        layers = (
            contract_layer(self.known_contract, layer),
            instrument_layer(self.instrument),
            scoped(layer, "contracts", self.known_contract),
            {} if self.known_contract else contract_layer(named, layer),
            layer,
            scoped(layer, "portfolio", symbol),
        )
        settings = resolve(*layers)
        is_capped = any("account.max_position" in each for each in layers)
        if settings.risk.portfolio_volatility and not is_capped:
            return changed(settings, {"account.max_position": uncapped_units(settings.instrument)})
        return settings

    def check_settings(self, layer: Layer, source: str) -> list[str]:
        """Checks that these bars are the ones that `layer` asks for.

        Another instrument, expiry or kind of bar is an error. It returns warnings of other data
        settings that the bars were not made with.
        """
        served, symbol = self.instrument.symbol, layer.get("instrument.symbol", "")
        if served and symbol and not symbols.same_instrument(served, symbol):
            raise InputError(f"{source}: has no bars of {symbol}, only of {served}")
        for name in self.contracts:
            if symbols.different_expiries(name, symbol):
                raise InputError(f"{source}: has bars of {name}, but only {symbol} was asked for")
        bar_spec, rule = self.bar_spec, bar_rule(layer.get("data.bars", "auto"))
        if (
            rule
            and str(rule) != bar_spec.bars
            and not (bar_spec.is_by_time and rule.length_ns == self.bar_ns)
        ):
            own = bar_spec.bars or f"{self.bar_ns / 1e9:g} s"
            raise InputError(
                f"{source}: has {own} bars, not {rule}; set data.bars where the data is read"
            )
        if layer.get("data.regular_hours") and not bar_spec.regular_hours:
            raise InputError(
                f"{source}: has bars of all hours; set data.regular_hours where the data is read"
            )
        warnings = []
        if layer.get("data.price") == "mid" and bar_spec.price != "mid":
            warnings.append("data.price = mid does not apply: these bars were made without it")
        if layer.get("data.latency_ms", bar_spec.latency_ms) != bar_spec.latency_ms:
            cause = (
                f"were made with {bar_spec.latency_ms:g} ms"
                if bar_spec.has_books
                else "have no book"
            )
            warnings.append(f"data.latency_ms does not apply: these bars {cause}")
        return warnings


@dataclass(frozen=True)
class Market:
    """One instrument's whole series of bars, with its description."""

    info: MarketInfo
    series: BarSeries
