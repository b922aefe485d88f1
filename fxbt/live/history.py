"""What a journal says happened, in the form that a backtest gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fxbt.configs.settings import exact
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.data.ticks import scaled
from fxbt.engine.account import InstrumentContext
from fxbt.engine.alignment import batch_of, in_step
from fxbt.engine.backtest import History, LegHistory
from fxbt.engine.baseline import BuyAndHoldBaseline
from fxbt.feed.stream import protocol
from fxbt.kernels.records import (
    ACTION,
    BAR,
    BOOK,
    CAUSES,
    FILL,
    ORDER_KINDS,
    Records,
    packer,
)
from fxbt.kernels.sim.backtest import LegStates
from fxbt.live.journal import wal
from fxbt.live.journal.steps import FILL_LEG, INTERVENTION, STEP, split_steps
from fxbt.live.marketdata.feed_spec import FeedSpec
from fxbt.live.marketdata.handler_state import WARM_UP

_IMPOSED = packer(STEP, "imposed")


def row_record(feed_spec: FeedSpec) -> np.dtype[np.void]:
    """The layout of a leg's bar, with its columns and book, in the journal."""
    return protocol.bar_record(len(feed_spec.columns), feed_spec.context.info.bar_spec.has_books)


def chunk_of(rows: Records, feed_spec: FeedSpec) -> BarSeries:
    """Turns rows of `row_record` into a series."""
    extra = dict(zip(feed_spec.columns, np.ascontiguousarray(rows["columns"].T), strict=True))
    books = rows["book"].astype(BOOK) if feed_spec.context.info.bar_spec.has_books else None
    return BarSeries(rows["bar"].astype(BAR), extra, books)


@dataclass(frozen=True)
class SessionHistory:
    """A session's bars, steps and fills, as read from its journal.

    Only the instruments that have had a bar since their warm-up are in it.
    """

    legs: list[int]
    contexts: list[InstrumentContext]
    steps: list[Records]
    series: list[BarSeries]
    fills: Records
    fill_legs: Records
    interventions: Records
    earlier: list[BarSeries]  # the warm-up, if the baseline's sizing needs it
    imposed: Records  # for every bar, those of the warm-up too, in the order that they closed

    @classmethod
    def read(cls, folder: Path, feed_specs: Sequence[FeedSpec]) -> "SessionHistory":
        rows = list(map(row_record, feed_specs))
        sizes, heads = [row.itemsize for row in rows], [bytearray() for _ in feed_specs]
        fills, fill_legs, interventions, imposed = (bytearray() for _ in range(4))
        warming = [bytearray() for _ in feed_specs]
        is_sized = feed_specs[0].context.settings.risk.portfolio_volatility
        for record in wal.records(folder):
            for step in split_steps(record.steps, sizes):
                (cause,) = _IMPOSED.unpack_from(step.step_and_bar)
                imposed.append(cause)
                if cause != WARM_UP:
                    heads[step.leg] += step.step_and_bar
                elif is_sized:
                    warming[step.leg] += step.step_and_bar[STEP.itemsize :]
                fills += step.fills
                fill_legs += step.fill_legs
                interventions += step.interventions
        legs = [leg for leg, content in enumerate(heads) if content]
        steps = [np.frombuffer(heads[leg], [("step", STEP), ("row", rows[leg])]) for leg in legs]
        series = [
            chunk_of(own["row"], feed_specs[leg]) for leg, own in zip(legs, steps, strict=True)
        ]
        contexts = [
            _with_observed_bar_length(feed_specs[leg].context, own)
            for leg, own in zip(legs, series, strict=True)
        ]
        kept = np.frombuffer(interventions, INTERVENTION)
        # Nothing is held in the warm-up, so whatever a rule did there is of no account.
        opens_ns = np.full(len(feed_specs), np.iinfo(np.int64).max)
        opens_ns[legs] = [chunk.bars["open_ns"][0] for chunk in series]
        kept = kept[(kept["time_ns"] > opens_ns[kept["leg"]]) & (kept["cause"] != WARM_UP)]
        kept["leg"] = np.searchsorted(legs, kept["leg"])
        return cls(
            legs=legs,
            contexts=contexts,
            steps=[own["step"] for own in steps],
            series=series,
            fills=np.frombuffer(fills, FILL),
            fill_legs=np.searchsorted(legs, np.frombuffer(fill_legs, FILL_LEG)),
            interventions=kept,
            earlier=[
                chunk_of(np.frombuffer(warming[leg], rows[leg]), feed_specs[leg]) for leg in legs
            ],
            imposed=np.frombuffer(imposed, np.uint8),
        )

    def history(self, terms: Records, final: LegStates) -> History:
        """The session as a backtest's History. The arguments cover every leg of the account."""
        baseline = BuyAndHoldBaseline(self.contexts, max(map(len, self.series)), self.earlier)
        as_portfolio = bool(len(final.portfolio_legs))
        for chunks, ended in in_step([chunk.split(CHUNK_BARS) for chunk in self.series]):
            baseline.add(batch_of(self.contexts, chunks, False, as_portfolio, ended), chunks)
        final = final.take(self.legs)
        open_ns, close_ns = baseline.close_times()
        equity, legs = np.empty(len(close_ns)), []
        for leg, (steps, chunk) in enumerate(zip(self.steps, self.series, strict=True)):
            times = chunk.bars["open_ns"], chunk.bars["close_ns"]
            equity[np.searchsorted(close_ns, times[1])] = steps["equity"]
            marks = steps["position_lots"].copy(), steps["net_pnl"].copy()
            chosen, rolls = steps["chosen"].copy().view(ACTION), baseline.rolls[leg]
            legs.append(LegHistory(*times, *marks, chosen, rolls, ranges=baseline.ranges(leg)))
        return History(
            open_ns=open_ns,
            close_ns=close_ns,
            equity=equity,
            buy_and_hold_equity=baseline.closes["equity"],
            legs=legs,
            fills=self.fills,
            fill_legs=self.fill_legs,
            interventions=self.interventions,
            terms=terms[self.legs],
            final_legs=final.legs,
            final_portfolio_legs=final.portfolio_legs,
        )

    def decisions_table(self) -> pa.Table:
        tables = []
        for context, steps, chunk in zip(self.contexts, self.steps, self.series, strict=True):
            lot = exact(context.settings.instrument.lot_size)
            sends = steps["target_lots"] != steps["position_lots"]
            causes = steps["imposed"].copy()
            columns = {
                "timestamp": pa.array(chunk.bars["close_ns"].copy(), pa.timestamp("ns", "UTC")),
                "symbol": pa.array(context.info.contracts).take(chunk.bars["contract"].copy()),
                "position": scaled(steps["position_lots"], lot),
                "target": scaled(steps["target_lots"], lot),
                "order_type": pa.array(ORDER_KINDS).take(
                    pa.array(steps["kind"].copy(), mask=~sends)
                ),
                "q_gap": pa.array(steps["q_gap"].copy(), from_pandas=True),
                "late": steps["is_late"] != 0,
                "blocked": pa.array(CAUSES).take(pa.array(causes, mask=causes == 0)),
            }
            tables.append(pa.table(columns))
        return pa.concat_tables(tables).sort_by("timestamp")


def _with_observed_bar_length(context: InstrumentContext, series: BarSeries) -> InstrumentContext:
    """Sets the usual length of bars not cut by time, which is known only in hindsight."""
    if context.info.bar_spec.is_by_time:
        return context
    usual_ns = int(np.median(series.bars["close_ns"] - series.bars["open_ns"]))
    return replace(context, info=replace(context.info, bar_ns=usual_ns))
