"""Builds bars from events, a batch at a time. The rules are in kernels/csrc/data/bar_builder.h."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct

from fxbt.configs.bar_rule import BAR_KINDS, BarRule, bar_rule
from fxbt.configs.layers import Layer, resolve_partial
from fxbt.configs.settings import SessionName
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.books import RAW_BOOK
from fxbt.data.events import EventCapabilities, Events
from fxbt.data.locations import DataWarning, place
from fxbt.data.order_flow import measured
from fxbt.data.raw_bars import BarSpec, FormatInfo, RawBars
from fxbt.data.readers.sources import describe
from fxbt.data.sessions import DAY_NS, period_starts
from fxbt.kernels import _cpu
from fxbt.kernels.records import DTYPES, Records, as_bytes, record, stacked

DEFAULT_BARS = "1m"
# A BookSample ends with its book.
_SAMPLE_BOOK = np.dtype(
    [("measures", np.uint8, DTYPES["BookSample"].itemsize - RAW_BOOK.itemsize), ("book", RAW_BOOK)]
)
_ANOMALIES = {
    "late": "events up to a second older than the one before, which were taken as they came",
    "unfit_books": "crossed or one-sided books, which no order meets",
    "unknown_orders": "changes to an order that the book never held, as if it lacks its snapshot",
    "unpriced_trades": "trades with no price, which were skipped",
}


class Recipe(Struct, frozen=True):
    """The settings that shape bars built from events.

    It holds everything that matters but the events themselves, so the cache can compare it.
    """

    symbols: list[str]
    bars: str
    price: str
    latency_ms: float
    session: SessionName
    multiplier: float


class OutOfOrder(Exception):
    """An event is too far behind the one before it. `origin` says where it was read."""

    def __init__(self, origin: int) -> None:
        self.origin = origin


def recipe_for(layer: Layer, seen: Sequence[str], specs: Mapping[str, Layer]) -> Recipe:
    """The recipe for the user's settings, the symbols `seen` and the files' definitions."""
    wanted = layer.get("instrument.symbol", "")
    kept = [symbol for symbol in seen if symbols.may_be(symbol, wanted)]
    settings = resolve_partial(symbols.identified(layer, kept[0] if kept else "", specs)[1])
    data, instrument = settings.data, settings.instrument
    rule = bar_rule(data.bars) or bar_rule(DEFAULT_BARS)
    assert rule
    multiplier = instrument.multiplier if rule.kind == "dollar" else 1.0
    return Recipe(kept, str(rule), data.price, data.latency_ms, instrument.session, multiplier)


def bar_builders(rule: BarRule, multiplier: float, **fields: int) -> "_cpu.BarBuilders":
    """The C++ builders for `rule`, one for each contract. `fields` go into their Recipe."""
    recipe = record(
        "Recipe",
        kind=BAR_KINDS.index(rule.kind),
        size=rule.size / multiplier if rule.kind == "dollar" else rule.size,
        length_ns=rule.length_ns if rule.length_ns < DAY_NS else 0,
        **fields,
    )
    return _cpu.BarBuilders(as_bytes(recipe))


def bar_spec_of(recipe: Recipe, capabilities: EventCapabilities, source: str) -> BarSpec:
    """Describes the bars that `recipe` will give, or raises if these events cannot give them."""
    by_mid = recipe.price == "mid" or not capabilities.has_trades
    kind = recipe.bars.partition(":")[0]
    if by_mid and not capabilities.depth:
        raise InputError(f"{source}: has no quotes, which data.price = mid needs")
    if kind in ("volume", "dollar") and not capabilities.has_trade_sizes:
        raise InputError(f"{source}: has no trade sizes, which {kind} bars need")
    latency_ms = recipe.latency_ms if capabilities.depth else None
    return BarSpec(recipe.bars, "mid" if by_mid else "trade", latency_ms)


def event_builders(
    bar_spec: BarSpec, capabilities: EventCapabilities, multiplier: float
) -> "_cpu.BarBuilders":
    """The C++ builders that make bars of `bar_spec` from events of this kind."""
    rule = bar_rule(bar_spec.bars)
    assert rule
    return bar_builders(
        rule,
        multiplier,
        latency_ns=round((bar_spec.latency_ms or 0) * 1e6),
        depth=capabilities.depth,
        by_mid=bar_spec.price == "mid",
        counts_trades=capabilities.has_trades,
    )


def closed_bars(builders: "_cpu.BarBuilders", routes: int) -> list[Records]:
    """Takes the bars that the first `routes` builders have closed since the last call.

    Returns the bars, their samples of the book, and each builder's counts of anomalies.
    """
    columns = zip(*map(builders.take, range(routes)), strict=True)
    return [
        stacked([part.view(DTYPES[struct])[:, 0] for part in column])
        for struct, column in zip(("BuiltBar", "BookSample", "Anomalies"), columns, strict=True)
    ]


def raw_books(samples: Records) -> Records:
    """A view of the RAW_BOOK at the end of each BookSample."""
    return samples.view(_SAMPLE_BOOK)["book"]


def build_bars(
    batches: Iterable[Events],
    capabilities: EventCapabilities,
    sources: Sequence[str],
    make_recipe: Callable[[Sequence[str]], Recipe],
) -> RawBars:
    """Builds the bars of a whole stream of events.

    `make_recipe` gives the recipe for the symbols seen so far. The result is empty if no event was
    of a wanted symbol.
    """
    seen: dict[str, None] = {}
    recipe, builder = make_recipe([]), None
    for events in batches:
        if not seen.keys() >= set(events.symbols):
            seen |= dict.fromkeys(events.symbols)
            recipe = make_recipe(list(seen))
        if recipe.symbols and len(events):
            builder = builder or _EventBarBuilder(recipe, capabilities, sources)
            builder.add(events, recipe.symbols)
    if builder is None:
        none = np.zeros(0, np.int64)
        return RawBars(none, np.zeros((4, 0)), np.zeros(0), none, list(seen), {}, none, sources)
    return builder.finish(recipe.symbols, list(seen))


class _EventBarBuilder:
    """Routes each contract's events to its own C++ builder, and collects the bars."""

    def __init__(
        self, recipe: Recipe, capabilities: EventCapabilities, sources: Sequence[str]
    ) -> None:
        rule = bar_rule(recipe.bars)
        assert rule
        self._rule = rule
        self._session = recipe.session
        self._capabilities = capabilities
        self._sources = sources
        self._bar_spec = bar_spec_of(recipe, capabilities, describe(sources))
        self._starts_ns = np.zeros(0, np.int64)
        self._builders = event_builders(self._bar_spec, capabilities, recipe.multiplier)

    def add(self, events: Events, kept: list[str]) -> None:
        first_ns, last_ns = int(events.time_ns.min()), int(events.time_ns.max())
        known = self._starts_ns
        if not len(known) or first_ns < known[0] or last_ns >= known[-1]:
            span_ns = np.r_[first_ns, last_ns, known[:1], known[-2:-1]]
            self._starts_ns = period_starts(self._session, self._rule.length_ns, span_ns)
        routes = {symbol: route for route, symbol in enumerate(kept)}
        added = self._builders.add(
            as_bytes(np.ascontiguousarray(events.records)),
            np.ascontiguousarray(events.levels),
            np.array([routes.get(symbol, -1) for symbol in events.symbols], np.int32),
            self._starts_ns,
        )
        if added < len(events):
            raise OutOfOrder(int(events.records["origin"][added]))

    def finish(self, kept: list[str], seen: list[str]) -> RawBars:
        for route in range(len(kept)):
            self._builders.finish(route, self._starts_ns)
        counts = list(map(self._builders.closed, range(len(kept))))
        built, samples, anomalies = closed_bars(self._builders, len(kept))
        capabilities, stated = self._capabilities, {"close_ns": built["close_ns"]}
        if capabilities.depth:
            stated["books"] = raw_books(samples)
        # A symbol that is kept need not have had an event.
        seen = list(dict.fromkeys(seen + kept))
        rows = RawBars(
            built["open_ns"],
            built["prices"].T,
            built["volume"] if capabilities.has_trade_sizes else np.full(len(built), np.nan),
            np.repeat([seen.index(symbol) for symbol in kept], counts),
            seen,
            measured(built, samples, capabilities),
            built["origin"],
            self._sources,
            FormatInfo(self._rule.length_ns or None, "open", self._bar_spec, capabilities.depth),
            stated,
            warnings=self._warnings(anomalies),
        )
        if capabilities.depth:
            early = np.isnan(samples["best"][:, 0])
            rows.warn(early, "close before there is a book with two sides, and were skipped")
            rows = rows.take(~early)
        if not len(rows):
            if len(built) or self._bar_spec.price == "mid":
                cause = "never shows a book with a bid at or below an ask"
            else:
                cause = "has no trades"
                if capabilities.depth:
                    cause += "; set data.price to mid for bars of its quotes"
            raise InputError(f"{describe(self._sources)}: {cause}")
        return rows

    def _warnings(self, anomalies: Records) -> list[DataWarning]:
        """Turns the counts of anomalies into warnings. Events from a second venue are an error."""

        def first(name: str) -> int:
            return int(anomalies[f"{name}.origin"][anomalies[f"{name}.count"] > 0].min())

        if anomalies["other_venues.count"].any():
            raise InputError(
                f"{place(self._sources, first('other_venues'))}: is from a second venue, and "
                "their books do not add up to one; keep one publisher, or use a consolidated schema"
            )
        warnings = [
            DataWarning(f"{text}: {count:,}", first(name))
            for name, text in _ANOMALIES.items()
            if (count := anomalies[f"{name}.count"].sum())
        ]
        if count := anomalies["unsided_trades"].sum():
            by = "the mid" if self._capabilities.depth else "the last change in price"
            warnings.append(
                DataWarning(f"trades that name no aggressor, and were sided by {by}: {count:,}")
            )
        return warnings
