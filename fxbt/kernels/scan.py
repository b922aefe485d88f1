"""Accounts that live on a device: one that records all it does, or many that keep statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fxbt.errors import InputError
from fxbt.kernels.decisions import Decisions, pack
from fxbt.kernels.device import Buffer, Device
from fxbt.kernels.records import ACTION, BOOK_DEPTH, DTYPES, FILL, OVERFLOWED, Records, record
from fxbt.kernels.terms import OVERFLOW_ADVICE

# Rows for each launch of a sweep: they stay in cache across runs, and Ctrl-C is soon heard.
SWEEP_LAUNCH_ROWS = 4096


@dataclass(frozen=True)
class Batch:
    """The next bars of each leg, joined end to end, and the order in which they close."""

    bars: Records
    books: Records  # of the legs that have them
    bar_counts: list[int]
    rows: Records


@dataclass(frozen=True)
class Steps:
    """What happened in one batch. `marks` and `chosen` have an entry for each row."""

    marks: Records
    chosen: Records
    fills: Records
    fill_legs: Records
    notes: Records


def _fault_text(faults: Records) -> str:
    return OVERFLOW_ADVICE if OVERFLOWED in faults else "the strategy gave no valid action"


class Backtester:
    def __init__(self, device: Device, terms: Records, limits: Records) -> None:
        self._device, self._leg_count = device, len(terms)
        self._settings = [device.upload(terms), device.upload(limits)]
        self._legs = device.upload(np.zeros(len(terms), DTYPES["Leg"]))
        self._account = device.upload(record("Account"))

    def legs(self) -> Records:
        return self._device.download(self._legs, DTYPES["Leg"])

    def advance(self, batch: Batch, decisions: Sequence[Decisions | None]) -> Steps:
        device, count, contracts = self._device, len(batch.rows), batch.bars["contract"]
        plans, sources = pack(device, decisions, batch.bar_counts)
        rolls = self._leg_count + int(np.count_nonzero(contracts[1:] != contracts[:-1]))
        marks, chosen = device.empty(count, DTYPES["Mark"]), device.empty(count, ACTION)
        fills = device.empty(2 * (count + rolls) + BOOK_DEPTH * len(batch.books), FILL)
        fill_legs = device.empty(len(fills), np.int32)
        notes, counts = device.empty(5 * count, DTYPES["Note"]), device.empty(1, DTYPES["Counts"])
        device.launch(
            "backtest_rows",
            *(*self._settings, device.upload(plans), self._leg_count),
            *(device.upload(batch.bars), device.upload(batch.books), len(batch.books)),
            *(device.upload(batch.rows), *sources, count),
            *(self._legs, self._account, marks, chosen, fills, fill_legs, notes, counts),
            threads=1,
            block=1,
        )
        (done,) = device.download(counts, DTYPES["Counts"])
        if done["rows"] < count:
            open_ns = batch.bars["open_ns"][batch.rows["bar"][done["rows"]]]
            when = np.datetime64(int(open_ns), "ns").astype("M8[s]")
            raise InputError(f"at the bar of {when}Z, {_fault_text(self.legs()['ledger.fault'])}")
        return Steps(
            device.download(marks, DTYPES["Mark"]),
            device.download(chosen, ACTION),
            # Copies, so that the spare room is freed.
            device.download(fills[: done["fills"]], FILL).copy(),
            device.download(fill_legs[: done["fills"]]).copy(),
            device.download(notes[: done["notes"]], DTYPES["Note"]).copy(),
        )


class Sweeper:
    """Holds one batch on the device, for any number of sweeps over it."""

    def __init__(self, device: Device, batch: Batch, terms: Records, limits: Records) -> None:
        """`terms` and `limits` are [settings, legs]."""
        self._device = device
        self._setting_count, self._leg_count = terms.shape
        self._settings = [device.upload(terms), device.upload(limits)]
        books = [batch.books] if len(batch.books) else []
        self._kernel = "sweep_book_rows" if books else "sweep_rows"
        self._market = [device.upload(part) for part in (batch.bars, *books, batch.rows)]
        # Rows that close together must be in one launch.
        ends = np.flatnonzero(batch.rows["ends_time"]) + 1
        self._ends: list[int] = np.unique(np.r_[ends[::SWEEP_LAUNCH_ROWS], ends[-1]]).tolist()

    def run(self, plans: Records, sources: list[Buffer]) -> tuple[Records, Records]:
        """Each of plans [variants, legs] under each setting: tallies [runs], legs [runs, legs]."""
        device, runs = self._device, len(plans) * self._setting_count
        legs = device.upload(np.zeros(runs * self._leg_count, DTYPES["Leg"]))
        accounts, tallies = (device.upload(np.zeros(runs, DTYPES[s])) for s in ("Account", "Tally"))
        planned = device.upload(plans)
        for first, end in zip([0, *self._ends], self._ends, strict=False):
            device.launch(
                self._kernel,
                *(*self._settings, planned, self._leg_count, *self._market, *sources),
                *(first, end, runs, self._setting_count, device.workers, legs, accounts, tallies),
                threads=runs,
                block=64,
            )
        final = device.download(legs, DTYPES["Leg"])
        if final["ledger.fault"].any():
            raise InputError(f"in a run of the sweep, {_fault_text(final['ledger.fault'])}")
        return device.download(tallies, DTYPES["Tally"]), final.reshape(runs, self._leg_count)
