"""The backtest's scan, run for one close at a time on buffers that are made once."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data.sessions import SessionClock, session_length_ns
from fxbt.engine.account import InstrumentContext, account_records, account_session
from fxbt.engine.alignment import has_session_rules
from fxbt.engine.backtest import Strategy
from fxbt.kernels import _cpu
from fxbt.kernels.device import Cpu
from fxbt.kernels.records import (
    ACTION,
    BAR,
    BOOK,
    BOOK_DEPTH,
    DTYPES,
    FILL,
    ROW,
    Records,
    as_bytes,
    record,
    stacked,
)
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.kernels.sim.backtest import fault_text, guarded
from fxbt.kernels.sim.specialisation import ScanFlag, account_uses, compiled_uses
from fxbt.live.journal.steps import FILL_FORM, NOTE_BYTES, STEP_FORM
from fxbt.live.marketdata.feed_handler import WARM_UP, ClosedBar
from fxbt.live.strategy_runner import AgentRunner, StrategyRunner, plan_for
from fxbt.strategies.agent import Agent

_ROW = struct.Struct("=qiiiiBBB")  # as Row in scan.h
_ORDER = struct.Struct("=4q")  # as Order in fills.h
_COUNTS = struct.Struct("=3q")  # as Counts in backtest.h
_BAR = struct.Struct(f"{BAR.itemsize}s")

# The fields of a step in the journal, in the order of STEP.
Step = tuple[Any, ...]


def _raw(array: Records) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


@dataclass(slots=True)
class _LegBuffers:
    """A leg's part of the buffers."""

    runner: StrategyRunner
    bar: memoryview
    book: memoryview
    order: memoryview
    book_index: int
    clock: SessionClock
    session_ns: int  # less a bar
    cause: int = 0


class LiveAccount:
    def __init__(
        self,
        contexts: Sequence[InstrumentContext],
        strategies: Sequence[Strategy],
        spaces: Sequence[ActionSpace | None],
        columns: Sequence[Sequence[str]],
    ) -> None:
        count, (self.terms, limits) = len(contexts), account_records(contexts)
        bars, books, rows = (np.zeros(count, kind) for kind in (BAR, BOOK, ROW))
        plans, answers, sources = _laid_out(strategies, spaces)
        self.runners = [
            AgentRunner(strategy, bars[leg : leg + 1], columns[leg], answers[leg])
            if isinstance(strategy, Agent)
            else StrategyRunner(strategy, bars[leg : leg + 1], columns[leg], answers[leg])
            for leg, strategy in enumerate(strategies)
        ]
        self.legs, self._account = np.zeros(count, DTYPES["Leg"]), record("Account")
        has_books = any(context.info.bar_spec.has_books for context in contexts)
        of_account = account_uses(self.terms, limits, has_books) | ScanFlag.LIMITS
        marks = np.zeros(count, np.int64), np.zeros(count), np.zeros(count)
        room = (4 + BOOK_DEPTH) * count
        chosen, fills = np.zeros(count, ACTION), np.zeros(room, FILL)
        fill_legs, notes = np.zeros(room, np.int32), np.zeros(5 * count, DTYPES["Intervention"])
        counts = record("Counts")
        self._scans = [
            _cpu.bound_backtest_rows(
                compiled_uses(Cpu(), of_account, plans),
                *map(as_bytes, (self.terms, guarded(limits), plans)),
                count,
                *map(as_bytes, (bars, books, rows, *sources)),
                closing,
                *map(as_bytes, (self.legs, self._account, *marks, chosen, fills, fill_legs)),
                *map(as_bytes, (notes, counts)),
            )
            for closing in range(count + 1)
        ]
        self._rows = [_raw(rows[row : row + 1]) for row in range(count)]
        self._fills, self._notes, self._counts = map(_raw, (fills, notes, counts))
        self._chosen, self._fill_legs = chosen.view(np.uint32).data, fill_legs.data
        self._positions, self._pnls, self._equities = (mark.data for mark in marks)
        self._by_session = has_session_rules(limits)
        self._clock = SessionClock(account_session(contexts))
        waiting = self.legs.dtype.fields["waiting.target_lots"][1]  # type: ignore[index]
        self._seats = [
            _LegBuffers(
                self.runners[leg],
                _raw(bars[leg : leg + 1]),
                _raw(books[leg : leg + 1]),
                _raw(self.legs[leg : leg + 1])[waiting:],
                leg if context.info.bar_spec.has_books else -1,
                SessionClock(context.settings.instrument.session),
                session_length_ns(context.settings.instrument.session) - context.info.bar_ns,
            )
            for leg, context in enumerate(contexts)
        ]

    def close(
        self, closing: Sequence[tuple[int, ClosedBar]], imposed: int, is_late: bool
    ) -> tuple[list[Step], bytes, list[tuple[int, tuple[Any, ...]]]]:
        """Bars that close together, by leg. Returns their steps, those as bytes, and the fills."""
        last = len(closing) - 1
        for row, (leg, (close_ns, open_ns, content, values, cause, _)) in enumerate(closing):
            seat, slack_ns, session = self._seats[leg], 0, 0
            _BAR.pack_into(seat.bar, 0, content)
            if seat.book_index >= 0:
                seat.book[:] = content[-BOOK.itemsize :]
            if self._by_session:
                slack_ns = seat.clock.at(open_ns)[1] + seat.session_ns - close_ns
                session = self._clock.at(close_ns - 1)[0]
            seat.runner.decide(open_ns, values, cause == WARM_UP)
            seat.cause = cause = cause if cause == WARM_UP else imposed or cause
            _ROW.pack_into(
                self._rows[row],
                0,
                slack_ns,
                leg,
                leg,
                seat.book_index,
                session,
                row == last,
                0,
                cause,
            )
        self._scans[last + 1]()
        done, fill_count, note_count = _COUNTS.unpack(self._counts)
        if done <= last:
            raise InputError(
                f"at the bar of {iso(closing[done][1][1])}, {fault_text(self.legs['ledger.fault'])}"
            )
        steps, journaled = [], b""
        for row, (leg, closed) in enumerate(closing):
            seat, chosen = self._seats[leg], self._chosen[row]
            target, kind, offset, reason = _ORDER.unpack_from(seat.order)
            gaps = seat.runner.q_gaps
            step = (
                leg,
                is_late or closed[5],
                seat.cause,
                chosen,
                fill_count if row == last else 0,
                note_count if row == last else 0,
                gaps[chosen >> 24] if gaps else math.nan,  # the level held is its last byte
                self._positions[row],
                self._pnls[row],
                self._equities[row],
                target,
                offset,
                kind,
                reason,
            )
            steps.append(step)
            journaled += STEP_FORM.pack(*step) + closed[2]
        if not (fill_count or note_count):
            return steps, journaled, []
        made = []
        for fill in range(fill_count):
            made.append(
                (self._fill_legs[fill], FILL_FORM.unpack_from(self._fills, fill * FILL_FORM.size))
            )
        fills, notes = (
            self._fills[: fill_count * FILL_FORM.size],
            self._notes[: note_count * NOTE_BYTES],
        )
        return steps, b"".join((journaled, fills, self._fill_legs[:fill_count], notes)), made

    def saved(self) -> list[bytes]:
        return [_raw(self.legs).tobytes(), _raw(self._account).tobytes()]

    def restore(self, saved: Sequence[bytes]) -> None:
        _raw(self.legs)[:], _raw(self._account)[:] = saved


def _laid_out(
    strategies: Sequence[Strategy], spaces: Sequence[ActionSpace | None]
) -> tuple[Records, list[Records], list[Records]]:
    """The plans, each leg's part of the sources, and the exposures, table and trails."""
    plans, rooms = zip(*map(plan_for, strategies, spaces), strict=True)
    sources = [
        np.zeros(1 + sum(len(room) for room in rooms if room.dtype == kind), kind)
        for kind in (np.dtype(np.float64), ACTION, DTYPES["RollingStats"])
    ]
    answers, used = [], [0, 0, 0]
    for leg, (plan, room) in enumerate(zip(plans, rooms, strict=True)):
        kind = int(plan["kind"][0])
        plan["first_bar"] = leg
        plan["first_entry"] += used[kind]
        answers.append(sources[kind][used[kind] : used[kind] + len(room)])
        used[kind] += len(room)
    return stacked(plans), answers, sources
