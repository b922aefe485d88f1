"""The engine's loop: for each chunk, decide and then step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fxbt.configs.layers import section_layer
from fxbt.configs.settings import Risk
from fxbt.data.market import Chunk
from fxbt.data.rows import Floats, Ints
from fxbt.engine.account import Holding, account_records
from fxbt.engine.schedule import batch_of, close_times, in_step
from fxbt.kernels.decisions import Decisions
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.records import Records, stacked
from fxbt.kernels.scan import Backtester


class Strategy(Protocol):
    def decide(self, chunk: Chunk) -> Decisions:
        """Called once for each chunk, in order. A bar's decision may use no later bar."""


@dataclass(frozen=True)
class LegHistory:
    """One entry for each of an instrument's bars."""

    open_ns: Ints
    close_ns: Ints
    contracts: Ints
    position_lots: Ints
    net_pnl: Floats
    chosen: Records  # meaningful for an agent only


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
    notes: Records
    terms: Records
    final_legs: Records


def run_backtest(
    holdings: Sequence[Holding],
    streams: Sequence[Iterable[Chunk]],
    strategies: Sequence[Strategy],
    device: Device,
) -> History:
    terms, limits = account_records(holdings)
    account = Backtester(device, terms, limits)
    # The baseline pays the same costs and rolls, because it goes through the same step.
    baseline = Backtester(Cpu(), *account_records(list(map(_unrestricted, holdings))))
    whole, events, has_volume = [], [], np.zeros(len(holdings), bool)
    by_leg: list[list[list[Records]]] = [[] for _ in holdings]
    for chunks in in_step(streams):
        batch = batch_of(holdings, chunks)
        decisions = [
            strategy.decide(chunk) if len(chunk) else None
            for strategy, chunk in zip(strategies, chunks, strict=True)
        ]
        steps = account.advance(batch, decisions)
        held = baseline.advance(batch, [np.ones(len(chunk)) for chunk in chunks])
        last = batch.rows["ends_time"] != 0
        whole.append([*close_times(batch), steps.marks["equity"][last], held.marks["equity"][last]])
        events.append([steps.fills, steps.fill_legs, steps.notes])
        for leg, chunk in enumerate(chunks):
            own = batch.rows["leg"] == leg
            has_volume[leg] |= chunk.bars["volume"].any()
            # Copies, so that the chunk itself is freed.
            by_leg[leg].append(
                [chunk.bars[name].copy() for name in ("open_ns", "close_ns", "contract")]
                + [steps.marks[name][own] for name in ("position_lots", "net_pnl")]
                + [steps.chosen[own]]
            )
    for holding, seen in zip(holdings, has_volume, strict=True):
        holding.require_volume(bool(seen))
    open_ns, close_ns, equity, held_equity = _joined(whole)
    legs = [LegHistory(*_joined(parts)) for parts in by_leg]
    fills, fill_legs, notes = _joined(events)
    return History(
        np.maximum.accumulate(open_ns),
        close_ns,
        equity,
        held_equity,
        legs,
        fills,
        fill_legs,
        notes,
        terms,
        account.legs(),
    )


def _joined(parts: list[list[Records]]) -> list[Records]:
    return [stacked(column) for column in zip(*parts, strict=True)]


def _unrestricted(holding: Holding) -> Holding:
    no_margin = {"account.margin_per_unit": 0, "account.margin_rate": 0}
    return holding.under(section_layer(risk=Risk()) | no_margin)
