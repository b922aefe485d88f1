"""Runs an account one close at a time, so that an event strategy can answer each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from fxbt.core.arrays import Floats, Mask
from fxbt.data.market import BarSeries
from fxbt.data.order_flow import QUEUE_MEASURES
from fxbt.data.sessions import bar_dates
from fxbt.engine.account import InstrumentContext
from fxbt.kernels import _cpu
from fxbt.kernels.device import Cpu
from fxbt.kernels.records import ACTION, CAUSES, DTYPES, FILL, Records, as_bytes, record, stacked
from fxbt.kernels.sim.backtest import (
    MARKS,
    MAX_CLOSE_FILLS,
    Backtester,
    BarBatch,
    BatchResult,
    LegStates,
    fault_error,
    with_risk_layer,
)
from fxbt.kernels.sim.decisions import ORDERS_SOURCE, Decisions, pack
from fxbt.kernels.sim.orders import ORDER_FACTS, OrderTable
from fxbt.kernels.sim.specialisation import ScanFlag, is_portfolio

# Each is its leg, the id of the order that made it or 0, and its Fill.
CloseFills = Sequence[tuple[int, int, memoryview]]


class EventHandler(Protocol):
    """The event strategies of one account. At each close it sees the bars, and then reacts."""

    table: OrderTable
    traded: Sequence[int]  # the legs that have working orders

    def attach(self, legs: Records, account: Records) -> None:
        """Gives it the account's state, which the scan keeps up to date."""

    def running(self) -> AbstractContextManager[None]:
        """Must be entered around `react`."""

    def rows_of(self, leg: int, chunk: BarSeries) -> Floats:
        """A leg's next bars, in the form that `see` takes."""

    def see(self, leg: int, row: memoryview, open_ns: int, close_ns: int, is_history: bool) -> None:
        """Called before the scan takes this bar."""

    def react(self, fills: CloseFills) -> None:
        """Called once the scan has taken all the bars that close together."""

    def run_alone(self, chunk: BarSeries, is_history: Mask, steps: "ScanSteps") -> bool:
        """If it can, it takes the only leg through a chunk faster than `see` and `react` would."""

    def warnings(self, leg: int) -> list[str]: ...


def order_facts(context: InstrumentContext, chunk: BarSeries) -> Records:
    facts = np.zeros(len(chunk), ORDER_FACTS)
    facts["day"] = bar_dates(context.session, chunk.bars["open_ns"], context.info.bar_ns)
    for side, name in enumerate(QUEUE_MEASURES):
        if name in chunk.extra:
            facts["queue_traded"][:, side] = np.nan_to_num(chunk.extra[name])
    return facts


class EventRecords:
    """Where the scan writes fills and interventions, and how many rows it has done."""

    def __init__(self, room: int) -> None:
        self.room, self.counts = room, record("Counts")
        self.fills, self.fill_legs = np.zeros(room, FILL), np.empty(room, np.int32)
        self.fill_orders = np.empty(room, np.int64)
        self.interventions = np.zeros(room, DTYPES["Intervention"])
        self.written = self.fills, self.fill_legs, self.interventions, self.counts
        self._raw = (
            as_bytes(self.fills).reshape(-1).data,
            self.fill_legs.data,
            self.fill_orders.data,
        )

    def arguments(self, table: OrderTable, facts: Records) -> list[Records | int]:
        """The last arguments of `backtest_close`."""
        more = *table.arguments, as_bytes(facts), self.fill_orders, self.room
        return [*map(as_bytes, self.written), *more]

    def close_fills(self, first: int, end: int) -> CloseFills:
        fills, legs, orders = self._raw
        return [(legs[i], orders[i], fills[i * FILL.itemsize :]) for i in range(first, end)]

    def taken(self) -> tuple[Records, Records, Records]:
        """Copies what has been written, and makes room again."""
        fills, interventions = (int(self.counts[name][0]) for name in ("fills", "interventions"))
        self.counts["fills"] = self.counts["interventions"] = 0
        parts = self.fills[:fills], self.fill_legs[:fills], self.interventions[:interventions]
        return parts[0].copy(), parts[1].copy(), parts[2].copy()


class ScanSteps:
    """Takes a batch through the scan, a close at each call of `scan`."""

    def __init__(
        self, scan: Callable[[], None], records: EventRecords, batch: BarBatch, legs: Records
    ) -> None:
        self.scan, self.counts = scan, records.counts.view(np.int64).data
        self.seen_fills, self.parts = 0, list[tuple[Records, Records, Records]]()
        self._records, self._batch, self._legs = records, batch, legs

    def news(self, end: int) -> CloseFills:
        """The fills of the close whose rows stop at `end`. Raises if the scan met a fault."""
        done, fills, interventions = self.counts.tolist()
        if done != end:
            raise fault_error(self._batch, done, self._legs)
        found = self._records.close_fills(self.seen_fills, fills) if fills > self.seen_fills else ()
        self.seen_fills = fills
        if fills > MAX_CLOSE_FILLS or interventions > MAX_CLOSE_FILLS:
            self.seen_fills = 0
            self.parts.append(self._records.taken())
        return found


class EventBacktester:
    """A `Backtester` on the CPU for an account that has an event strategy."""

    def __init__(
        self,
        handler: EventHandler,
        contexts: Sequence[InstrumentContext],
        terms: Records,
        limits: Records,
        takes_imposed: bool = False,
        states: LegStates | None = None,
    ) -> None:
        self._handler, self._contexts, self._takes_imposed = handler, contexts, takes_imposed
        self.configure(terms, limits)
        self._states = states or LegStates.at_start(len(terms), is_portfolio(limits))
        self._account = record("Account")
        self._records = EventRecords(2 * MAX_CLOSE_FILLS)
        handler.attach(self._states.legs, self._account)

    def configure(self, terms: Records, limits: Records) -> None:
        self._terms = terms
        self._limits = with_risk_layer(limits) if self._takes_imposed else limits

    def states(self) -> LegStates:
        return self._states

    def advance(
        self, batch: BarBatch, decisions: Sequence[Decisions | None], chunks: Sequence[BarSeries]
    ) -> BatchResult:
        count, records = len(batch.rows), self._records
        sources, arrays = pack(Cpu(), decisions, batch.bar_counts)
        sources["kind"][self._handler.traded] = ORDERS_SOURCE
        if not len(batch.books):
            batch.rows["book"] = -1
        facts = stacked(list(map(order_facts, self._contexts, chunks)))[batch.order]
        marks = {name: np.empty(count, kind) for name, kind in MARKS.items()}
        chosen = np.empty(count, ACTION)
        records.counts["rows"] = 0
        scan = _cpu.bound_backtest_close(
            int(ScanFlag.SEVERAL_LEGS) * is_portfolio(self._limits),
            *map(as_bytes, (self._terms, self._limits, sources)),
            len(sources),
            *batch.uploaded(Cpu()),
            *map(as_bytes, (*arrays, *self._states, self._account, *marks.values(), chosen)),
            *records.arguments(self._handler.table, facts),
        )
        handler, steps = self._handler, ScanSteps(scan, records, batch, self._states.legs)
        is_history = batch.rows["imposed"] == CAUSES.index("warm_up")
        with handler.running():
            if not handler.run_alone(chunks[0], is_history, steps):
                for *bar, end in zip(*self._rows(batch, chunks, is_history), strict=True):
                    handler.see(*bar)
                    if end:
                        scan()
                        handler.react(steps.news(end))
        written = zip(*steps.parts, records.taken(), strict=True)
        return BatchResult(marks, chosen, *map(stacked, written))

    def _rows(
        self, batch: BarBatch, chunks: Sequence[BarSeries], is_history: Mask
    ) -> list[Iterable[Any]]:
        """The arguments of `see` for each row, and for the last of a close, the rows by then."""
        by_leg = [
            each_row(self._handler.rows_of(leg, chunk)) if chunk else iter(())
            for leg, chunk in enumerate(chunks)
        ]
        legs, ends = batch.rows["leg"].tolist(), np.zeros(len(batch.rows), np.int64)
        ends[batch.closing] = np.arange(1, len(ends) + 1)[batch.closing]
        times = (batch.bars[name][batch.order].tolist() for name in ("open_ns", "close_ns"))
        rows = map(next, map(by_leg.__getitem__, legs))
        return [legs, rows, *times, is_history.tolist(), ends.tolist()]


def advanced(
    account: Backtester | EventBacktester,
    batch: BarBatch,
    decisions: Sequence[Decisions | None],
    chunks: Sequence[BarSeries],
) -> BatchResult:
    """Runs either kind of account through the batch of these chunks."""
    if isinstance(account, Backtester):
        return account.advance(batch, decisions)
    return account.advance(batch, decisions, chunks)


def each_row(table: Floats) -> Iterator[memoryview]:
    values, width = table.reshape(-1).data, table.shape[1]
    firsts = range(0, len(values), width)
    return map(values.__getitem__, map(slice, firsts, range(width, len(values) + 1, width)))
