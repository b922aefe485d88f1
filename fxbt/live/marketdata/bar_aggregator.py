"""Builds bars from live events, with the same builder that files go through."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from fxbt.configs.bar_rule import bar_rule
from fxbt.configs.settings import Instrument
from fxbt.core.clock import EARLIEST_NS
from fxbt.data.books import snap_books
from fxbt.data.events import EventCapabilities, Events
from fxbt.data.ingest.bar_builder import closed_bars, event_builders, raw_books
from fxbt.data.order_flow import measured
from fxbt.data.raw_bars import BarSpec
from fxbt.data.sessions import period_starts
from fxbt.data.ticks import floored, snap
from fxbt.kernels import _cpu
from fxbt.kernels.records import as_bytes, record
from fxbt.live.marketdata.bar_decoder import DecodedBar

_ROUTES = np.zeros(1, np.int32)


class AggregatorSnapshot(Struct):
    """A BarAggregator's state, including its unfinished bar."""

    builder: bytes
    place: bytes
    skipping: tuple[int, int] | None
    blind_until: int


class BarAggregator:
    """Takes one contract's events as they arrive, and returns each bar when it closes."""

    def __init__(
        self,
        contract: str,
        capabilities: EventCapabilities,
        bar_spec: BarSpec,
        instrument: Instrument,
        columns: Sequence[str],
    ) -> None:
        rule = bar_rule(bar_spec.bars)
        assert rule
        self.contract, self.capabilities, self._columns = contract, capabilities, columns
        self._instrument, self._length_ns = instrument, rule.length_ns
        self._tick, self._is_mid = instrument.tick, bar_spec.price == "mid"
        self._builders = event_builders(bar_spec, capabilities, instrument.multiplier)
        self._position = record("FeedPosition", time_ns=EARLIEST_NS, watermark_ns=EARLIEST_NS)
        self._position_bytes = as_bytes(self._position)
        self._starts_ns, self._covered = np.zeros(2, np.int64), range(0)
        self.now_ns, self.snapped = EARLIEST_NS, 0
        # While a restarted publisher repeats itself: its latest time, and how many more events
        # at our own latest time are repeats.
        self._skipping: tuple[int, int] | None = None
        self._blind_until = 0

    @property
    def late_events(self) -> int:
        return int(self._position["late"][0])

    @property
    def is_blind(self) -> bool:
        """Whether the book lacks changes that were lost, and has not been restated since."""
        return bool(self._position["restatements"][0] < self._blind_until)

    def lose_book(self) -> None:
        """Marks the book as unreliable until the feed next states it in full."""
        if self.capabilities.depth:
            self._blind_until = int(self._position["restatements"][0]) + 1

    def expect_repeats(self) -> None:
        """Makes `unseen` skip the events that a restarted publisher sends again."""
        self._skipping = EARLIEST_NS, int(self._position["events"][0])

    def unseen(self, events: Events) -> Events:
        """The events that are not repeats of ones already added."""
        if self._skipping is None or not len(events):
            return events
        (latest_ns, repeats), own_ns = self._skipping, self._position["time_ns"][0]
        so_far_ns = np.maximum.accumulate(np.maximum(events.time_ns, latest_ns))
        before, through = (int(so_far_ns.searchsorted(own_ns, side)) for side in ("left", "right"))
        repeated = min(through - before, repeats)
        rest = events.take(slice(before + repeated, None))
        self._skipping = None if len(rest) else (int(so_far_ns[-1]), repeats - repeated)
        return rest

    def add(self, events: Events) -> list[DecodedBar]:
        records = as_bytes(events.records)
        _cpu.advance_position(records, len(records), self._position_bytes)
        self._cover(int(events.time_ns[0]), int(events.time_ns[-1]))
        self._builders.add(records, events.levels, _ROUTES, self._starts_ns)
        return self._closed()

    def advance(self, time_ns: int) -> list[DecodedBar]:
        """Moves the clock to a watermark, and returns the bars that this closes."""
        if time_ns <= self.now_ns:
            return []
        self._position["watermark_ns"] = time_ns
        self._cover(time_ns, time_ns)
        self._builders.advance(0, time_ns, self._starts_ns)
        return self._closed()

    def finish(self) -> list[DecodedBar]:
        if self.now_ns > EARLIEST_NS:
            self._cover(self.now_ns, self.now_ns)
            self._builders.finish(0, self._starts_ns)
        return self._closed()

    def saved(self) -> AggregatorSnapshot:
        builder, place = self._builders.save(0), self._position.tobytes()
        return AggregatorSnapshot(builder, place, self._skipping, self._blind_until)

    def restore(self, saved: AggregatorSnapshot) -> None:
        self._builders.restore(0, saved.builder)
        self._position_bytes[0] = np.frombuffer(saved.place, np.uint8)
        self._skipping, self._blind_until = saved.skipping, saved.blind_until
        self.now_ns = int(max(self._position["time_ns"][0], self._position["watermark_ns"][0]))

    def _cover(self, first_ns: int, last_ns: int) -> None:
        """Moves `now_ns` on, and makes sure that the known session starts span these times."""
        # A change to a level is shown at its own time, once the next event has come.
        first_ns = first_ns if self.now_ns == EARLIEST_NS else self.now_ns
        self.now_ns = last_ns
        if first_ns not in self._covered or last_ns not in self._covered:
            span_ns = np.array([first_ns, last_ns])
            self._starts_ns = period_starts(self._instrument.session, self._length_ns, span_ns)
            self._covered = range(self._starts_ns[0], self._starts_ns[-1])

    def _closed(self) -> list[DecodedBar]:
        if not self._builders.closed(0):
            return []
        built, samples, _ = closed_bars(self._builders, 1)
        ticks, off_grid = (floored if self._is_mid else snap)(built["prices"], self._tick)
        self.snapped += 0 if self._is_mid else int(off_grid.any(axis=1).sum())
        found = measured(built, samples, self.capabilities)
        absent = np.full(len(built), np.nan)
        columns = np.array([found.get(name, absent) for name in self._columns])
        columns = columns.reshape(len(self._columns), len(built)).T
        kept, books = np.arange(len(built)), None
        if self.capabilities.depth:
            kept = np.flatnonzero(~np.isnan(samples["best"][:, 0]))
            books, _ = snap_books(raw_books(samples).copy(), self._tick, self.capabilities.depth)
        volumes = built["volume"] if self.capabilities.has_trade_sizes else np.zeros(len(built))
        bars = []
        for row in kept.tolist():
            open_ticks, high_ticks, low_ticks, close_ticks = map(int, ticks[row])
            bars.append(
                DecodedBar(
                    open_ns=int(built["open_ns"][row]),
                    close_ns=int(built["close_ns"][row]),
                    open_ticks=open_ticks,
                    high_ticks=high_ticks,
                    low_ticks=low_ticks,
                    close_ticks=close_ticks,
                    volume=float(volumes[row]),
                    adjust_ticks=0,
                    roll_open_ticks=0,
                    contract=self.contract,
                    columns=columns[row].tolist(),
                    book=b"" if books is None else books[row].tobytes(),
                )
            )
        return bars
