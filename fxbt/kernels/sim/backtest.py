"""Runs one account through bars on a device, and records its fills, decisions and equity.

A leg is one instrument of the account, and a row is one bar of one leg, in order of close.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fxbt.core.arrays import Buffer
from fxbt.core.errors import InputError
from fxbt.kernels.device import Device
from fxbt.kernels.records import (
    ACTION,
    BAD_INVERSE_PRICE,
    BOOK_DEPTH,
    DTYPES,
    FILL,
    OVERFLOWED,
    TOO_MANY_FILLS,
    Records,
    copied,
    record,
)
from fxbt.kernels.sim.decisions import Decisions, pack
from fxbt.kernels.sim.params import OVERFLOW_ADVICE
from fxbt.kernels.sim.specialisation import ScanFlag, account_flags, compiled_flags, is_portfolio

# A GPU thread takes about a microsecond a row, so the segments of a parallel scan are short.
SEGMENT_ROWS = 32
MAX_CLOSE_FILLS = 65_535  # which a journal's step can count
PORTFOLIO_LEG = DTYPES["PortfolioLeg"]
MARKS = {"position_lots": np.int64, "net_pnl": np.float64, "equity": np.float64}


@dataclass(frozen=True)
class BarBatch:
    """The next bars of each leg, joined end to end, and the order in which they close."""

    bars: Records
    books: Records  # of the legs that have them
    bar_counts: list[int]
    rows: Records
    facts: Records  # for each row of a portfolio, and otherwise empty
    # Which bar each row is, and which rows are the last of their close. For one leg, simply all.
    order: Records | slice
    closing: Records | slice

    def uploaded(self, device: Device) -> list[Buffer]:
        return [device.upload(part) for part in (self.bars, self.books, self.rows, self.facts)]


class LegStates(NamedTuple):
    """The state of one or more accounts' legs. Only a portfolio has any of the second kind."""

    legs: Records
    portfolio_legs: Records

    @classmethod
    def at_start(cls, count: int, is_portfolio: bool) -> "LegStates":
        return cls(np.zeros(count, DTYPES["Leg"]), np.zeros(count * is_portfolio, PORTFOLIO_LEG))

    def take(self, which: Records | list[int]) -> "LegStates":
        return LegStates(*(copied(part, which) if len(part) else part for part in self))


@dataclass(frozen=True)
class BatchResult:
    """What happened in one batch. `marks` and `chosen` have an entry for each row."""

    marks: dict[str, Records]  # position_lots and net_pnl of the leg, and equity of the account
    chosen: Records
    fills: Records
    fill_legs: Records
    interventions: Records


def fault_text(faults: Records) -> str:
    """Explains to the user why ledgers with these fault codes stopped."""
    if TOO_MANY_FILLS in faults:
        return f"the orders gave over {MAX_CLOSE_FILLS:,} fills or interventions"
    if BAD_INVERSE_PRICE in faults:
        return "an inverse contract has a price that is not above zero"
    return OVERFLOW_ADVICE if OVERFLOWED in faults else "the strategy gave no valid action"


def fault_error(batch: BarBatch, row: int, legs: Records) -> InputError:
    when = np.datetime64(int(batch.bars["open_ns"][batch.order][row]), "ns").astype("M8[s]")
    return InputError(f"at the bar of {when}Z, {fault_text(legs['ledger.fault'])}")


def with_risk_layer(limits: Records) -> Records:
    """Returns `limits` with the risk layer on even if no rule is.

    Paper trading needs this to impose a cause, such as the kill switch, from outside the account.
    """
    limits = limits.copy()
    limits["any_rule"] = 1
    return limits


class Backtester:
    """One account, whose state stays on the device from one batch of bars to the next.

    `terms` and `limits` have a record for each leg. With `takes_imposed`, a row may carry a cause
    from outside the account that restricts trading. `states` is theirs after a warm-up.
    """

    def __init__(
        self,
        device: Device,
        terms: Records,
        limits: Records,
        takes_imposed: bool = False,
        states: LegStates | None = None,
    ) -> None:
        self._device, self._leg_count = device, len(terms)
        self._takes_imposed = takes_imposed
        self.configure(terms, limits)
        states = states or LegStates.at_start(len(terms), is_portfolio(limits))
        self._legs, self._portfolio_legs = map(device.upload, states)
        self._account = device.upload(record("Account"))
        self.scans_in_parallel = device.name == "cuda"

    def configure(self, terms: Records, limits: Records) -> None:
        """Sets the terms and limits of the batches to come."""
        self._flags = account_flags(terms, limits, has_books=False)
        if self._takes_imposed:
            self._flags, limits = self._flags | ScanFlag.LIMITS, with_risk_layer(limits)
        self._settings = [self._device.upload(terms), self._device.upload(limits)]

    def legs(self) -> Records:
        """Downloads each leg's ledger, waiting order and profit."""
        return self._device.download(self._legs, DTYPES["Leg"])

    def states(self) -> LegStates:
        return LegStates(self.legs(), self._device.download(self._portfolio_legs, PORTFOLIO_LEG))

    def advance(
        self, batch: BarBatch, decisions: Sequence[Decisions | None], market: Sequence[Buffer] = ()
    ) -> BatchResult:
        """Runs the account through `batch`, following each leg's decisions.

        `market` is the result of `batch.uploaded`, if the batch is on this device already.
        """
        device, count = self._device, len(batch.rows)
        sources, arrays = pack(device, decisions, batch.bar_counts)
        flags = compiled_flags(
            device, self._flags | (ScanFlag.BOOKS if len(batch.books) else 0), sources
        )
        assert len(batch.facts) == count or not flags & ScanFlag.SEVERAL_LEGS
        settings = [*self._settings, device.upload(sources)]
        market = market or batch.uploaded(device)
        # Room for the most that the rows could give. What is not written costs nothing.
        fill_room = 4 * count + BOOK_DEPTH * len(batch.books) + self._leg_count
        marks = {name: device.empty(count, kind) for name, kind in MARKS.items()}
        chosen = device.empty(count, ACTION)
        fills, fill_legs = device.empty(fill_room, FILL), device.empty(fill_room, np.int32)
        records = [*marks.values(), chosen, fills, fill_legs]
        interventions = device.empty(0, DTYPES["Intervention"])
        done = None
        if self.scans_in_parallel and flags == ScanFlag.BY_TABLE:
            levels, (bars, _, rows, _) = int(sources["space.levels"][0]), market
            done = self._scan_segments(count, levels, [*settings, bars, rows, arrays[1]], records)
        # This also runs after a parallel scan met a fault, as only it can say where the first is.
        if done is None or done["rows"] < count:
            interventions = device.empty(5 * count + self._leg_count, DTYPES["Intervention"])
            counts = device.empty(1, DTYPES["Counts"])
            device.launch(
                "backtest_rows",
                *(flags, *settings, self._leg_count, *market, *arrays, count),
                *(self._legs, self._portfolio_legs, self._account, *records, interventions, counts),
                threads=1,
                block=1,
                constants=(("SCAN_FLAGS", flags),),
            )
            (done,) = device.download(counts, DTYPES["Counts"])
        if done["rows"] < count:
            raise fault_error(batch, int(done["rows"]), self.legs())

        def written(
            buffer: Buffer, length: Any, struct: np.dtype[np.void] | None = None
        ) -> Records:
            """Downloads the part that was written. The CPU copies it, to free the spare room."""
            part = buffer[:length]
            return device.download(part.copy() if device.name == "cpu" else part, struct)

        return BatchResult(
            {name: device.download(values) for name, values in marks.items()},
            device.download(chosen, ACTION),
            written(fills, done["fills"], FILL),
            written(fill_legs, done["fills"]),
            written(interventions, done["interventions"], DTYPES["Intervention"]),
        )

    def _scan_segments(
        self, rows: int, levels: int, inputs: list[Buffer], records: list[Buffer]
    ) -> Records:
        """Runs the parallel scan of parallel_scan.cu, and returns its Counts.

        After a fault, the count of rows is 0 and the account is as it was.
        """
        device, segments = self._device, -(-rows // SEGMENT_ROWS)
        group_segments = math.isqrt(segments)
        groups = -(-segments // group_segments)
        split = record(
            "Segmentation",
            rows=rows,
            levels=levels,
            segment_rows=SEGMENT_ROWS,
            segments=segments,
            group_segments=group_segments,
            groups=groups,
        ).tobytes()
        results = device.empty(segments * levels, DTYPES["SegmentResult"])
        by_group = device.empty(groups * levels, DTYPES["SegmentResult"])
        segment_ends = device.empty(segments, DTYPES["SegmentEnd"])
        counts, legs = device.upload(record("Counts", rows=rows)), self._legs

        def launch(kernel: str, threads: int, *arguments: Buffer) -> None:
            device.launch(kernel, split, *arguments, threads=threads, block=32)

        launch("survey_segments", len(results), *inputs, legs, results)
        launch("chain_segments", len(by_group), results, by_group)
        launch(
            "record_segments",
            segments,
            *inputs,
            legs,
            results,
            by_group,
            *records,
            segment_ends,
            counts,
        )
        launch("join_segments", segments, inputs[0], segment_ends, counts, records[-2], legs)
        return device.download(counts, DTYPES["Counts"])[0]
