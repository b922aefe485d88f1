"""Backtests the feed that a journal recorded, and compares the two ledgers."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fxbt.core.arrays import Ints
from fxbt.core.clock import EARLIEST_NS, iso
from fxbt.core.errors import InputError
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.alignment import ends_ns
from fxbt.engine.backtest import History, LegHistory, Strategy, run_backtest
from fxbt.engine.results import Results
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.sim.backtest import LegStates
from fxbt.kernels.sim.decisions import Decisions
from fxbt.live.changes import Stage, Stages
from fxbt.live.history import SessionHistory, chunk_of, row_record
from fxbt.live.journal import wal
from fxbt.live.marketdata.feed_handler import FeedHandler
from fxbt.live.marketdata.handler_state import WARM_UP
from fxbt.live.shared_columns import cross_section_of
from fxbt.live.summary import AuditSummary
from fxbt.live.trader import ended_legs, next_closing, take_record
from fxbt.strategies.events.spec import connect, mandates
from fxbt.strategies.feature_code import FeatureCode
from fxbt.strategies.spec import StrategySpec


def audit(
    folder: Path, legs: Sequence[FeedHandler], stages: Stages, device: Device, code: FeatureCode
) -> AuditSummary:
    """Runs the audit of the session in `folder`.

    `legs` must be new, as it feeds them the journal. Any that are not traded are read by features.
    """
    specs, later = stages.all[0].specs, stages.all[1:]
    recorded = SessionHistory.read(folder, [leg.feed_spec for leg in legs[: len(specs)]])
    if not recorded.legs:
        raise InputError(f"{folder}: its journal has no bar yet")
    series, warm_until_ns, endings_ns = _rebuilt(folder, legs, len(specs), len(recorded.imposed))
    series = cross_section_of([leg.feed_spec for leg in legs], code).advance(series)[: len(specs)]
    fed = [leg for leg, chunk in enumerate(series) if len(chunk)]
    for spec, handler, own in zip(specs, legs, series, strict=False):
        spec.see(handler.feed_spec.context, own)
    contexts = [legs[leg].feed_spec.context for leg in fed]
    strategies = [
        _strategy(specs[leg], legs[leg], device, series[leg], warm_until_ns[leg]) for leg in fed
    ]
    for at, leg in enumerate(fed):
        if turns := [stage for stage in later if leg in stage.rebuilt_legs]:
            strategies[at] = _InTurn(strategies[at], turns, stages, leg, series[leg])
    connect(strategies, contexts, mandates([specs[leg] for leg in fed], {}))
    # Only the native runtime gives the same bits for one bar as for many.
    is_native = all(spec.runtime == "native" for stage in stages.all for spec in stage.specs)
    streams = [series[leg].split(CHUNK_BARS if is_native else 1) for leg in fed]
    imposed = recorded.imposed if recorded.imposed.any() or later else None
    changes = [(stage.after_ns, [stage.contexts[leg] for leg in fed]) for stage in later]
    whole = run_backtest(
        contexts, streams, strategies, Cpu(), imposed=imposed, ends_ns=endings_ns, changes=changes
    )
    kept = [fed.index(leg) for leg in recorded.legs]
    backtest = _after(whole, kept, [warm_until_ns[leg] for leg in recorded.legs])
    every_leg = np.searchsorted(fed, range(len(specs))).clip(max=len(fed) - 1)
    final = LegStates(whole.final_legs, whole.final_portfolio_legs).take(every_leg)
    paper = recorded.history(whole.terms[every_leg], final)
    digests = [Results(each, recorded.contexts).ledger_sha256() for each in (paper, backtest)]
    common = min(len(paper.equity), len(backtest.equity))
    apart = np.flatnonzero(paper.equity[:common] != backtest.equity[:common])
    return AuditSummary(
        equal=digests[0] == digests[1],
        bars=len(paper.equity),
        fills=len(paper.fills),
        blocked_bars=int(np.count_nonzero(recorded.imposed > WARM_UP)),
        ledger_sha256=digests[0],
        backtest_sha256=digests[1],
        first_difference=iso(paper.close_ns[apart[0]]) if len(apart) else None,
    )


class _InTurn(Strategy):
    """One instrument's strategies, each from the close after the change that brought it."""

    def __init__(
        self, first: Strategy, turns: list[Stage], stages: Stages, leg: int, series: BarSeries
    ) -> None:
        self._now, self._turns, self._stages = first, turns, stages
        self._leg, self._series = leg, series

    def decide(self, chunk: BarSeries) -> Decisions:
        while self._turns and self._turns[0].after_ns < chunk.bars["close_ns"][0]:
            stage = self._turns.pop(0)
            earlier = self._series[: bisect_right(self._series.bars["close_ns"], stage.after_ns)]
            self._now = self._stages.built(stage, self._leg, earlier)
        return self._now.decide(chunk)


def _rebuilt(
    folder: Path, legs: Sequence[FeedHandler], traded: int, bars: int
) -> tuple[list[BarSeries], list[int], Ints]:
    """Rebuilds the first `bars` bars of the first `traded` legs from the journal's messages.

    Returns each leg's series, the last close of each leg's warm-up, and for each bar when the
    session took it to be its market's last, or 0.
    """
    rows, warm_until_ns = [bytearray() for _ in legs], [EARLIEST_NS] * len(legs)
    endings_ns, last_rows = list[int](), dict[int, int]()
    for record in wal.records(folder):
        if bars <= 0:
            break  # a session that is still running has gone on since
        take_record(legs, *record[:4])
        while closing := next_closing(legs):
            for leg, last_close_ns in ended_legs(legs, closing):
                if leg in last_rows and (
                    from_ns := ends_ns(legs[leg].feed_spec.context, last_close_ns)
                ):
                    endings_ns[last_rows.pop(leg)] = max(from_ns, closing[0][1].close_ns)
            for leg, bar in closing:
                if leg < traded:
                    bars, last_rows[leg] = bars - 1, len(endings_ns)
                    endings_ns.append(0)
                rows[leg] += bar.row
                if bar.cause == WARM_UP:
                    warm_until_ns[leg] = bar.close_ns
    series = [
        chunk_of(np.frombuffer(content, row_record(leg.feed_spec)), leg.feed_spec)
        for content, leg in zip(rows, legs, strict=True)
    ]
    return series, warm_until_ns, np.array(endings_ns, np.int64)


def _strategy(
    spec: StrategySpec, leg: FeedHandler, device: Device, series: BarSeries, warm_until_ns: int
) -> Strategy:
    context = leg.feed_spec.context
    # A user's class can decide on the whole series at once if live trading showed it the same bars.
    saw_everything = not context.settings.paper.history_bars and warm_until_ns == EARLIEST_NS
    if spec.needs_history and saw_everything:
        return spec.build(context, device, series, {})
    live = spec.build_live(context, device)
    live.warm_up_until(warm_until_ns)
    return live


def _after(whole: History, kept: list[int], warm_until_ns: Sequence[int]) -> History:
    """Drops the warm-up from a history, in the fields that a ledger's hash covers."""
    legs = []
    for leg, until_ns in zip((whole.legs[index] for index in kept), warm_until_ns, strict=True):
        own = slice(np.searchsorted(leg.close_ns, until_ns, "right"), None)
        marks = leg.position_lots[own], leg.net_pnl[own], leg.chosen[own]
        legs.append(LegHistory(leg.open_ns[own], leg.close_ns[own], *marks, leg.rolls))
    is_live = np.isin(whole.close_ns, np.concatenate([leg.close_ns for leg in legs]))
    interventions = whole.interventions[np.isin(whole.interventions["leg"], kept)]
    interventions["leg"] = np.searchsorted(kept, interventions["leg"])
    return replace(
        whole,
        interventions=interventions,
        final_legs=whole.final_legs[kept],
        close_ns=whole.close_ns[is_live],
        equity=whole.equity[is_live],
        legs=legs,
        fill_legs=np.searchsorted(kept, whole.fill_legs),
    )
