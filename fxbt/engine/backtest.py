"""The backtest's loop: for each chunk of bars, ask the strategies and then step the account."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fxbt.core.arrays import Floats, Ints, Singles
from fxbt.core.long_arrays import each_block
from fxbt.data.market import BarSeries
from fxbt.engine.account import InstrumentContext, account_records
from fxbt.engine.alignment import Step, batch_of, cut_at, has_session_rules, in_step, rows_by_leg
from fxbt.engine.baseline import BuyAndHoldBaseline, PriceRanges
from fxbt.engine.column_buffer import ColumnBuffer
from fxbt.engine.events import EventBacktester, EventHandler, advanced
from fxbt.engine.warm_up import learns_from_decisions, warmed_states
from fxbt.kernels.device import Device
from fxbt.kernels.records import ACTION, Records, stacked
from fxbt.kernels.sim.backtest import Backtester
from fxbt.kernels.sim.decisions import Decisions
from fxbt.kernels.sim.specialisation import is_portfolio


class Strategy(Protocol):
    """Anything that turns bars into decisions."""

    events: EventHandler | None = None  # which then trades its instrument, by working orders

    def decide(self, chunk: BarSeries) -> Decisions:
        """Called once for each chunk, in order. A bar's decision may use no later bar."""

    def foresee(self, chunk: BarSeries, helper: Executor) -> None:
        """Tells it of a chunk that `decide` will get, so that `helper` may do some of the work."""
        return

    def show_features(self, watcher: Callable[[Singles], None]) -> bool:
        """Has `decide` pass its first model's features to `watcher`. Returns whether it will."""
        return False

    def observe(self, chunk: BarSeries) -> Decisions:
        """`decide` for a chunk of history. A strategy whose state needs less work may say flat."""
        return self.decide(chunk)


@dataclass(frozen=True)
class LegHistory:
    """The history of one leg, which is one instrument of the account. Arrays go by its bars."""

    open_ns: Ints
    close_ns: Ints
    position_lots: Ints
    net_pnl: Floats
    chosen: Records  # meaningful for an agent only
    rolls: int
    sub_lot_bars: int = 0  # on which the strategy asked for something, but less than one lot
    ranges: PriceRanges | None = None
    order_warnings: Sequence[str] = ()  # from an event strategy

    def side_shares(self) -> dict[str, float]:
        """The share of its bars on which each side was held."""
        short = long = 0
        for lots in each_block(self.position_lots):
            short += int(np.count_nonzero(lots < 0))
            long += int(np.count_nonzero(lots > 0))
        bars = len(self.position_lots)
        counts = {"short": short, "flat": bars - short - long, "long": long}
        return {side: count / bars for side, count in counts.items()}


@dataclass(frozen=True)
class History:
    """A finished backtest in the ledger's units. The first four have an entry for each close."""

    open_ns: Ints
    close_ns: Ints
    equity: Floats
    buy_and_hold_equity: Floats
    legs: list[LegHistory]
    fills: Records
    fill_legs: Records
    interventions: Records
    terms: Records
    final_legs: Records
    final_portfolio_legs: Records  # empty unless it took the scan of a portfolio


def run_backtest(
    contexts: Sequence[InstrumentContext],
    streams: Sequence[Iterable[BarSeries]],
    strategies: Sequence[Strategy],
    device: Device,
    expected_bars: int = 0,
    imposed: Records | None = None,
    earlier: Sequence[BarSeries] = (),
    ends_ns: Ints | None = None,
    changes: Sequence[tuple[int, Sequence[InstrumentContext]]] = (),
) -> History:
    """Runs one strategy for each instrument over its stream of bars, on one account.

    `device` keeps the account. `expected_bars` is a guess that only saves time and memory.
    `imposed` repeats what blocked paper trading, such as the kill switch: it has a cause for each
    bar, in the order that they close. `ends_ns` likewise repeats when it learned that a market had
    ended. `earlier` has each instrument's bars to warm up on. `changes` repeats changes of limits:
    each has the last close before it, and the new contexts. No chunk that is decided spans one.
    """
    terms, limits = account_records(contexts)
    readers = [
        strategy.decide if learns_from_decisions(context.settings.risk) else strategy.observe
        for strategy, context in zip(strategies, contexts, strict=True)
    ]
    sub_lot_bars = np.zeros(len(contexts), np.int64)
    closes = ColumnBuffer(expected_bars)
    by_leg = [ColumnBuffer(expected_bars) for _ in contexts]
    events: list[list[Records]] = []
    by_session = has_session_rules(limits)
    with ThreadPoolExecutor(1) as helper, ThreadPoolExecutor(1) as foreseer:
        warming = helper.submit(BuyAndHoldBaseline, contexts, expected_bars, earlier)
        handler = next((strategy.events for strategy in strategies if strategy.events), None)
        start = (
            terms,
            limits,
            imposed is not None,
            warmed_states(contexts, earlier, readers, handler),
        )
        account = (
            EventBacktester(handler, contexts, *start) if handler else Backtester(device, *start)
        )
        baseline, added = warming.result(), helper.submit(lambda: None)
        in_order = cut_at(in_step(streams), [after_ns for after_ns, _ in changes])
        for chunks, ended in _foreseen(in_order, strategies, foreseer):
            first_ns = min(chunk.bars["close_ns"][0] for chunk in chunks if chunk) if changes else 0
            while changes and changes[0][0] < first_ns:
                (_, contexts), *changes = changes
                terms, limits = account_records(contexts)
                account.configure(terms, limits)
                by_session = has_session_rules(limits)
            batch = batch_of(contexts, chunks, by_session, is_portfolio(limits), ended)
            if ends_ns is not None and len(batch.facts):
                batch.facts["ends_ns"], ends_ns = np.split(ends_ns, [len(batch.rows)])
            if imposed is not None:
                batch.rows["imposed"], imposed = np.split(imposed, [len(batch.rows)])
            adding, added = added, helper.submit(baseline.add, batch, chunks)
            decisions = [
                strategy.decide(chunk) if len(chunk) else None
                for strategy, chunk in zip(strategies, chunks, strict=True)
            ]
            steps = advanced(account, batch, decisions, chunks)
            closes.extend({"equity": steps.marks.pop("equity")[batch.closing]})
            events.append([steps.fills, steps.fill_legs, steps.interventions])
            marks = steps.marks | {"chosen": steps.chosen.view(np.uint32)}
            for columns, own in zip(by_leg, rows_by_leg(batch), strict=True):
                columns.extend({name: values[own] for name, values in marks.items()})
            sub_lot_bars += list(map(_sub_lot_bars, decisions, terms["max_lots"]))
            adding.result()
        added.result()
    for context, seen in zip(contexts, baseline.has_volume, strict=True):
        context.require_volume(seen)
    legs = [
        LegHistory(
            times["open_ns"],
            times["close_ns"],
            own["position_lots"],
            own["net_pnl"],
            own["chosen"].view(ACTION),
            rolls,
            int(sub_lot_bars[leg]),
            baseline.ranges(leg),
            handler.warnings(leg) if handler else (),
        )
        for leg, (times, own, rolls) in enumerate(
            zip(baseline.legs, by_leg, baseline.rolls, strict=True)
        )
    ]
    fills, fill_legs, interventions = (stacked(parts) for parts in zip(*events, strict=True))
    return History(
        *baseline.close_times(),
        closes["equity"],
        baseline.closes["equity"],
        legs,
        fills,
        fill_legs,
        interventions,
        terms,
        *account.states(),
    )


def _foreseen(
    steps: Iterator[Step],
    strategies: Sequence[Strategy],
    helper: Executor,
) -> Iterator[Step]:
    """The same steps, each of which the strategies are told of before they decide the last."""
    waiting: list[Step] = []
    for step in steps:
        for strategy, chunk in zip(strategies, step[0], strict=True):
            if chunk:
                strategy.foresee(chunk, helper)
        yield from waiting
        waiting = [step]
    yield from waiting


def _sub_lot_bars(decided: Decisions | None, max_lots: int) -> int:
    if not isinstance(decided, np.ndarray):
        return 0
    # The margin is that of `whole_lots`.
    return int(np.count_nonzero((decided != 0) & (np.abs(decided) * max_lots < 1 - 2**-50)))
