"""The backtest's loop: for each chunk of bars, ask the strategies and then step the account."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fxbt.configs.layers import section_layer
from fxbt.configs.settings import RiskSettings
from fxbt.core.arrays import Floats, Ints
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import InstrumentContext, account_records
from fxbt.engine.alignment import batch_of, close_times, has_session_rules, in_step, rows_by_leg
from fxbt.engine.column_buffer import ColumnBuffer
from fxbt.engine.warm_up import history_batch, idle_terms, ready_to_trade
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.records import ACTION, Records, stacked
from fxbt.kernels.sim.backtest import Backtester, BarBatch
from fxbt.kernels.sim.decisions import Decisions


class Strategy(Protocol):
    """Anything that turns bars into decisions."""

    def decide(self, chunk: BarSeries) -> Decisions:
        """Called once for each chunk, in order. A bar's decision may use no later bar."""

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


class BuyAndHoldBaseline:
    """The buy-and-hold equity, and the rest of a history that no strategy changes.

    A backtest updates it on a thread of its own.
    """

    def __init__(self, contexts: Sequence[InstrumentContext], expected_bars: int) -> None:
        # The baseline pays the same costs and rolls, because it goes through the same step.
        self._account = Backtester(Cpu(), *account_records(list(map(_unrestricted, contexts))))
        self.closes = ColumnBuffer(expected_bars)
        self.legs = [ColumnBuffer(expected_bars) for _ in contexts]
        self.has_volume, self.rolls = [False] * len(contexts), [0] * len(contexts)
        self._contracts = [np.zeros(0, np.int64)] * len(contexts)

    def add(self, batch: BarBatch, chunks: Sequence[BarSeries]) -> None:
        held = self._account.advance(batch, [np.ones(len(chunk)) for chunk in chunks])
        columns = {"equity": held.marks["equity"][batch.closing]}
        if len(chunks) > 1:
            columns["open_ns"], columns["close_ns"] = close_times(batch)
        self.closes.extend(columns)
        for leg, bars in enumerate(chunk.bars for chunk in chunks):
            self.legs[leg].extend({name: bars[name] for name in ("open_ns", "close_ns")})
            self.has_volume[leg] = self.has_volume[leg] or bool(bars["volume"].any())
            contracts = self._contracts[leg] = np.r_[self._contracts[leg][-1:], bars["contract"]]
            self.rolls[leg] += int(np.count_nonzero(contracts[1:] != contracts[:-1]))

    def close_times(self) -> tuple[Ints, Ints]:
        if len(self.legs) == 1:
            return self.legs[0]["open_ns"], self.legs[0]["close_ns"]
        return np.maximum.accumulate(self.closes["open_ns"]), self.closes["close_ns"]


def run_backtest(
    contexts: Sequence[InstrumentContext],
    streams: Sequence[Iterable[BarSeries]],
    strategies: Sequence[Strategy],
    device: Device,
    expected_bars: int = 0,
    imposed: Records | None = None,
    earlier: Sequence[BarSeries] = (),
) -> History:
    """Runs one strategy for each instrument over its stream of bars, on one account.

    `device` keeps the account. `expected_bars` is a guess that only saves time and memory.
    `imposed` repeats what blocked paper trading, such as the kill switch: it has a cause for each
    bar, in the order that they close. `earlier` has each instrument's bars to warm up on.
    """
    terms, limits = account_records(contexts)
    warmed = _warmed_legs(contexts, earlier, strategies) if any(earlier) else None
    account = Backtester(device, terms, limits, imposed is not None, warmed)
    sub_lot_bars = np.zeros(len(contexts), np.int64)
    baseline = BuyAndHoldBaseline(contexts, expected_bars)
    closes = ColumnBuffer(expected_bars)
    by_leg = [ColumnBuffer(expected_bars) for _ in contexts]
    events: list[list[Records]] = []
    by_session = has_session_rules(limits)
    with ThreadPoolExecutor(1) as helper:
        added = helper.submit(lambda: None)
        for chunks in in_step(streams):
            batch = batch_of(contexts, chunks, by_session)
            if imposed is not None:
                batch.rows["imposed"], imposed = np.split(imposed, [len(batch.rows)])
            adding, added = added, helper.submit(baseline.add, batch, chunks)
            decisions = [
                strategy.decide(chunk) if len(chunk) else None
                for strategy, chunk in zip(strategies, chunks, strict=True)
            ]
            steps = account.advance(batch, decisions)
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
            int(too_small),
        )
        for times, own, rolls, too_small in zip(
            baseline.legs, by_leg, baseline.rolls, sub_lot_bars, strict=True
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
        account.legs(),
    )


def _warmed_legs(
    contexts: Sequence[InstrumentContext],
    earlier: Sequence[BarSeries],
    strategies: Sequence[Strategy],
) -> Records:
    """Shows the strategies their history, and returns the legs' state after it."""
    terms, limits = account_records(contexts)
    account = Backtester(Cpu(), idle_terms(terms, limits), limits)
    # Kelly sizing learns from what the strategy would have earned.
    readers = [
        strategy.decide if context.settings.risk.kelly_fraction else strategy.observe
        for strategy, context in zip(strategies, contexts, strict=True)
    ]
    for chunks in in_step([bars.split(CHUNK_BARS) or [bars] for bars in earlier]):
        decisions = [
            read(chunk) if len(chunk) else None for read, chunk in zip(readers, chunks, strict=True)
        ]
        account.advance(history_batch(contexts, chunks), decisions)
    return ready_to_trade(account.legs())


def _sub_lot_bars(decided: Decisions | None, max_lots: int) -> int:
    if not isinstance(decided, np.ndarray):
        return 0
    # The margin is that of `whole_lots`.
    return int(np.count_nonzero((decided != 0) & (np.abs(decided) * max_lots < 1 - 2**-50)))


def _unrestricted(context: InstrumentContext) -> InstrumentContext:
    """The same instrument with no risk rules and no margin, for the baseline."""
    no_rules = RiskSettings(calendar=context.settings.risk.calendar)
    no_margin = {"account.margin_per_unit": 0, "account.margin_rate": 0}
    return context.with_settings(section_layer(risk=no_rules) | no_margin)
