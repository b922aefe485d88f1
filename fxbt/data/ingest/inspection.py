"""Describes files as they were read, before rolls or resampling. Events are streamed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from fxbt.configs.layers import Layer, resolve_partial
from fxbt.core.arrays import Floats, Ints, Mask
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.events import TRADE, Events
from fxbt.data.ingest import quality
from fxbt.data.ingest.bad_ticks import suspects
from fxbt.data.ingest.corporate_actions import adjusted
from fxbt.data.ingest.ordering import bar_times
from fxbt.data.ingest.price_scale import scale_warnings
from fxbt.data.ingest.read_all import joined_files
from fxbt.data.locations import DataWarning, format_warnings
from fxbt.data.raw_bars import RawBars, joined
from fxbt.data.readers.reader import Reader
from fxbt.data.readers.sources import Source, describe
from fxbt.data.ticks import infer_tick

KINDS = ("book", "quotes", "trades", "bars", "other")
# The tick is inferred from this many distinct prices at most, which bounds the memory.
TICK_SAMPLE = 100_000
_MOST_SUSPECT_WARNINGS = 10
_EVENT_ANOMALIES = {
    "out_of_order": "events earlier than the one before",
    "missing_prices": "trades with no price",
    "crossed": "quotes with a bid above their ask",
}


class InspectionSummary(Struct, frozen=True, kw_only=True):
    """The summary of `fxbt data inspect`. Field names and their order are public."""

    kind: str  # the first of KINDS that the files hold
    rows: int
    first_ts: str | None
    last_ts: str | None
    first_price: float | None
    last_price: float | None
    volume: float | None
    symbols: list[str]
    tick_size: float | None
    counts: dict[str, int]  # of each kind of anomaly; which kinds depends on the data
    warnings: list[str]


def inspect_files(sources: Sequence[Source], layer: Layer) -> InspectionSummary:
    """Reads the sources once, and summarises what they hold and what is wrong with it."""
    reader = Reader(sources, resolve_partial(layer).data, needs_touch_only=True)
    wanted = layer.get("instrument.symbol", "")
    totals, bar_files, source = _Totals(layer), {}, describe(sources)
    for index in range(len(sources)):
        parts = []
        for batch in reader.batches(index):
            if isinstance(batch, RawBars):
                parts.append(batch)
            elif isinstance(batch, Events):
                totals.add_events(batch, wanted)
            else:
                totals.add("other", batch.time_ns, list(batch.specs))
                totals.specs |= batch.specs
        if parts:
            bar_files[index] = joined(parts)
        totals.last_event_ns = None
    if bar_files:
        rows = joined_files(bar_files, sources)
        totals.add_bars(symbols.select_instrument(rows, wanted, source) if wanted else rows, source)
    elif totals.skipped and not totals.rows:
        symbols.chosen_symbols(sorted(totals.skipped), wanted, source)
    elif not totals.rows and reader.empty_kind is None:
        raise InputError(f"{source}: has no bars, trades or quotes")

    kinds = [kind for kind in KINDS if kind in totals.kinds] or [reader.empty_kind or "other"]
    warnings = reader.warnings + totals.warnings + totals.price_warnings()
    warnings += [
        DataWarning(f"{_EVENT_ANOMALIES[name]}: {totals.counts[name]:,}", origin)
        for name, origin in totals.first_origins.items()
    ]
    if len(kinds) > 1:
        warnings.append(DataWarning(f"the files are of several kinds: {', '.join(kinds)}"))
    first, last = totals.times_ns or (None, None)
    return InspectionSummary(
        kind=kinds[0],
        rows=totals.rows,
        first_ts=None if first is None else iso(first),
        last_ts=None if last is None else iso(last),
        first_price=totals.first[1] if totals.first else None,
        last_price=totals.last[1] if totals.last else None,
        volume=totals.volume,
        symbols=sorted(totals.symbols - {""}),
        tick_size=totals.tick_size(),
        counts=dict(totals.counts),
        warnings=format_warnings(warnings, reader.names),
    )


def _groups(order: Ints, keys: Ints) -> list[Ints]:
    """Cuts `order`, which lists rows, wherever their key changes."""
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []


class _Totals:
    """The running totals of an inspection."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.rows, self.prices = 0, np.zeros(0)
        self.kinds: set[str] = set()
        self.symbols: set[str] = set()
        self.skipped: set[str] = set()
        self.times_ns: tuple[int, int] | None = None
        self.first: tuple[int, float] | None = None
        self.last: tuple[int, float] | None = None
        self.volume: float | None = None
        self.last_event_ns: int | None = None
        self.counts: Counter[str] = Counter()
        self.first_origins: dict[str, int] = {}
        self.specs: dict[str, Layer] = {}
        self.warnings: list[DataWarning] = []
        self.suspect_warnings: list[DataWarning] = []
        self.price_samples: dict[str, list[Floats]] = {}  # by symbol

    def add(self, kind: str, time_ns: Ints, names: Sequence[str]) -> None:
        ends_ns = [int(time_ns.min()), int(time_ns.max()), *(self.times_ns or ())]
        self.rows, self.times_ns = self.rows + len(time_ns), (min(ends_ns), max(ends_ns))
        self.kinds.add(kind)
        self.symbols.update(names)

    def add_bars(self, whole: RawBars, source: str) -> None:
        rows = quality.priced(whole)
        self.add("bars", rows.stamp_ns, [rows.symbols[i] for i in np.unique(rows.symbol_ids)])
        self.rows += len(whole) - len(rows)
        self.specs |= rows.specs
        self._add_prices(rows.stamp_ns, rows.prices[3])
        self.prices = np.r_[self.prices, rows.prices.ravel()]
        self._add_volume(rows.volume)
        order = np.lexsort((rows.stamp_ns, rows.symbol_ids))
        repeats = np.zeros(len(rows), bool)
        repeats[order[1:]] = (np.diff(rows.stamp_ns[order]) == 0) & (
            np.diff(rows.symbol_ids[order]) == 0
        )
        self.counts.update(
            repeated_times=rows.warn(repeats, "repeat an earlier time"),
            fillers=rows.warn(quality.fillers(rows), quality.FILLERS),
            inconsistent=rows.warn(quality.inconsistent(rows), quality.INCONSISTENT),
            missing_prices=len(whole) - len(rows),
            missing_volume=rows.warn(quality.lacks_volume(rows), "have no volume"),
            gaps=0,
            bad_ticks=0,
        )
        for own in _groups(order[~repeats[order]], rows.symbol_ids):
            self._examine_bars(replace(rows.take(own), warnings=[]))
        self.warnings += rows.warnings
        _, once = np.unique(rows.stamp_ns, return_index=True)
        if len(once) > 1 and rows.format_info.bar_spec.is_by_time:
            self.counts["gaps"], pauses = quality.gaps(*bar_times(rows.take(once), source))
            self.warnings += pauses

    def add_events(self, events: Events, wanted: str) -> None:
        if wanted:
            is_wanted = np.array([symbols.may_be(symbol, wanted) for symbol in events.symbols])
            self.skipped.update(np.array(events.symbols)[~is_wanted].tolist())
            if not (events := events.take(is_wanted[events.records["symbol"]])):
                return
        records, time_ns = events.records, events.time_ns
        self.add(
            events.capabilities.kind,
            time_ns,
            [events.symbols[i] for i in np.unique(records["symbol"])],
        )
        if events.capabilities.kind == "other":
            return
        is_trade = records["action"] == TRADE
        prices = np.where(is_trade, records["price"], np.nan)
        steps_ns = np.diff(time_ns, prepend=self.last_event_ns or time_ns[0] - 1)
        self.last_event_ns = int(time_ns[-1])
        self.counts["repeated_times"] += int(np.count_nonzero(steps_ns == 0))
        self._count("out_of_order", steps_ns < 0, events)
        self._count("missing_prices", is_trade & np.isnan(prices), events)
        if events.capabilities.has_trade_sizes:
            self._add_volume(records["size"][is_trade])
        # Trades can print between ticks, so quotes show the tick better.
        on_grid = prices
        if events.levels.shape[2]:
            on_grid = events.levels[:, :, 0, 0]
            prices = on_grid.mean(axis=1)
            self._count("crossed", on_grid[:, 0] > on_grid[:, 1], events)
            if events.capabilities.has_trade_sizes:
                self.volume = self.volume or 0.0
        elif events.capabilities.depth:
            on_grid = records["price"][~is_trade]
        self._add_prices(time_ns, prices)
        self._examine_events(events, np.where(is_trade, records["price"], np.nan), prices)
        if len(self.prices) < TICK_SAMPLE:
            self.prices = np.union1d(self.prices, on_grid[~np.isnan(on_grid)])

    def price_warnings(self) -> list[DataWarning]:
        """Warns of bad ticks, and of each known contract whose prices are on another scale."""
        warnings = self.suspect_warnings[:_MOST_SUSPECT_WARNINGS]
        if rest := self.suspect_warnings[_MOST_SUSPECT_WARNINGS:]:
            text = f"{len(rest):,} more warnings of bad ticks or jumps; --instrument shows fewer"
            warnings.append(DataWarning(text))
        by_contract: dict[tuple[str, float], list[Floats]] = {}
        for symbol, samples in self.price_samples.items():
            known, settled = symbols.identified(self.layer, symbol, self.specs)
            multiplier = settled.get("instrument.multiplier", 1.0)
            by_contract.setdefault((known, multiplier), []).extend(samples)
        for contract, samples in by_contract.items():
            warnings += scale_warnings(*contract, np.concatenate(samples))
        return warnings

    def tick_size(self) -> float | None:
        """The tick from the settings, a known contract or definitions, or else from the prices."""
        tradable = [name for name in sorted(self.symbols) if not symbols.is_spread(name)]
        is_one = len(set(map(symbols.instrument_of, tradable))) == 1
        _, settled = symbols.identified(self.layer, tradable[0] if is_one else "", self.specs)
        defined = {spec.get("instrument.tick_size") for spec in self.specs.values()}
        stated = settled.get("instrument.tick_size") or (
            defined.pop() if len(defined) == 1 else None
        )
        return stated or (infer_tick(self.prices) if len(self.prices) else None)

    def _examine_bars(self, rows: RawBars) -> None:
        """Looks for bad ticks in one symbol's bars, which are in time order, as a run sees them."""
        symbol = rows.symbols[rows.symbol_ids[0]]
        if symbols.is_spread(symbol):
            return
        rows = adjusted(rows, self.layer)
        self.warnings += rows.warnings
        self._sample(symbol, rows.prices[3])
        expiries = np.zeros(len(rows), np.int64)
        if symbols.is_outright(symbol):
            expiries = symbols.expiry_months(symbol, rows.stamp_ns)
        for own in _groups(np.arange(len(rows)), expiries):
            contract = replace(rows.take(own), warnings=self.suspect_warnings)
            found = suspects(contract.prices)
            self.counts["bad_ticks"] += len(found.bad)
            for text, flagged in found.warnings(contract.prices, contract.stamp_ns).items():
                contract.warn(flagged, f"of {symbol} {text}" if symbol else text)

    def _examine_events(self, events: Events, trade_prices: Floats, mids: Floats) -> None:
        """Looks for bad ticks in a batch's trades or, where it shows a book, in its mids too."""
        ids, origins = events.records["symbol"], events.records["origin"]
        prices = np.where(np.isnan(trade_prices), mids, trade_prices)
        priced = np.flatnonzero(~np.isnan(prices))
        self.counts["bad_ticks"] += 0
        for own in _groups(priced[np.argsort(ids[priced], kind="stable")], ids):
            if symbols.is_spread(symbol := events.symbols[ids[own[0]]]):
                continue
            self._sample(symbol, prices[own])
            found = suspects(np.broadcast_to(prices[own], (4, len(own))))
            self.counts["bad_ticks"] += len(found.bad)
            if len(found.bad):
                first = found.described(0, events.time_ns[own])
                text = f"events that look like a bad tick, such as {first}: {len(found.bad):,}"
                self.suspect_warnings.append(DataWarning(text, int(origins[own[found.bad[0]]])))

    def _sample(self, symbol: str, prices: Floats) -> None:
        self.price_samples.setdefault(symbol, []).append(prices[:: len(prices) // 64 + 1].copy())

    def _count(self, name: str, flagged: Mask, events: Events) -> None:
        self.counts[name] += int(np.count_nonzero(flagged))
        if flagged.any():
            self.first_origins.setdefault(name, int(events.records["origin"][flagged.argmax()]))

    def _add_prices(self, time_ns: Ints, prices: Floats) -> None:
        """Updates the first and last price. Among equal times, the file's order decides."""
        time_ns, prices = time_ns[~np.isnan(prices)], prices[~np.isnan(prices)]
        if len(prices):
            first, last = time_ns.argmin(), len(prices) - 1 - time_ns[::-1].argmax()
            if self.first is None or time_ns[first] < self.first[0]:
                self.first = int(time_ns[first]), float(prices[first])
            if self.last is None or time_ns[last] >= self.last[0]:
                self.last = int(time_ns[last]), float(prices[last])

    def _add_volume(self, sizes: Floats) -> None:
        if (sizes >= 0).any():
            self.volume = (self.volume or 0.0) + float(sizes[sizes >= 0].sum())
