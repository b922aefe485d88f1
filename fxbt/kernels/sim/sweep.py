"""Runs many accounts through the same bars on a device, keeping only statistics of each."""

from collections.abc import Callable

import numpy as np

from fxbt.core.arrays import Buffer
from fxbt.core.errors import InputError
from fxbt.kernels.device import Device
from fxbt.kernels.records import DTYPES, Records
from fxbt.kernels.sim.backtest import BarBatch, fault_text
from fxbt.kernels.sim.specialisation import account_flags, compiled_flags

# Rows for each launch: they stay in cache across runs, and Ctrl-C is soon heard.
LAUNCH_ROWS = 4096


class Sweeper:
    """Holds one batch on the device, for any number of sweeps over it."""

    def __init__(self, device: Device, batch: BarBatch, terms: Records, limits: Records) -> None:
        """`terms` and `limits` are [settings, legs]."""
        self._device, self._flags = device, account_flags(terms, limits, len(batch.books) > 0)
        self._setting_count, self._leg_count = terms.shape
        self._settings = [device.upload(terms), device.upload(limits)]
        self._market = batch.uploaded(device)
        # Rows that close together must be in one launch.
        ends = np.arange(len(batch.rows))[batch.closing] + 1
        self._ends: list[int] = np.unique(np.r_[ends[::LAUNCH_ROWS], ends[-1]]).tolist()

    def run(
        self,
        sources: Records,
        arrays: list[Buffer],
        on_steps: Callable[[int], None] = lambda _: None,
        first_legs: Records | None = None,
    ) -> tuple[Records, Records]:
        """Runs each variant in `sources` [variants, legs] under each setting.

        Returns the runs' statistics [runs] and their final legs [runs, legs]. `on_steps` is told
        how many steps, which are runs times rows, each launch takes. `first_legs` [runs, legs] is
        the runs' state after a warm-up.
        """
        device, runs = self._device, len(sources) * self._setting_count
        if first_legs is None:
            first_legs = np.zeros(runs * self._leg_count, DTYPES["Leg"])
        legs = device.upload(first_legs.reshape(-1))
        accounts = device.upload(np.zeros(runs, DTYPES["Account"]))
        all_stats = device.upload(np.zeros(runs, DTYPES["RunStats"]))
        uploaded = device.upload(sources)
        flags = compiled_flags(device, self._flags, sources)
        for first, end in zip([0, *self._ends], self._ends, strict=False):
            device.launch(
                "sweep_rows",
                *(flags, *self._settings, uploaded, self._leg_count, *self._market, *arrays),
                *(first, end, runs, self._setting_count, device.workers, legs, accounts, all_stats),
                threads=runs,
                block=64,
                constants=(("SCAN_FLAGS", flags),),
            )
            on_steps(runs * (end - first))
        final = device.download(legs, DTYPES["Leg"])
        if final["ledger.fault"].any():
            raise InputError(f"in a run of the sweep, {fault_text(final['ledger.fault'])}")
        return device.download(all_stats, DTYPES["RunStats"]), final.reshape(runs, self._leg_count)
