"""The training environment: one or more instruments' bars on the device, and the reward."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fxbt.configs.settings import Settings
from fxbt.core.arrays import Buffer
from fxbt.core.errors import InputError
from fxbt.kernels.device import Device
from fxbt.kernels.records import DTYPES, Records, joined_books, record, stacked
from fxbt.kernels.shapes import require_shape
from fxbt.kernels.signatures import Constants
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.kernels.sim.params import OVERFLOW_ADVICE, terms

# Gains are in bar volatilities, so a full position has a variance near 1.
VARIANCE_FLOOR = 0.1


class EnvLeg(NamedTuple):
    """One instrument's training data. The arrays have an entry for each bar."""

    settings: Settings
    bars: Records
    volatility_ticks: NDArray[np.float32]
    books: Records | None = None


class TrainingEnv:
    """Holds on the device all that the training kernels need to simulate an action.

    The legs' bars are joined end to end, and slot t is the decision at the close of bar t of those.
    """

    def __init__(self, device: Device, legs: Sequence[EnvLeg]) -> None:
        self.device, self.settings = device, legs[0].settings
        self.space = ActionSpace.of(self.settings)
        counts = [len(leg.bars) for leg in legs]
        for leg, count in zip(legs, counts, strict=True):
            require_shape("volatility", leg.volatility_ticks, count)
            require_shape("books", leg.bars if leg.books is None else leg.books, count)
        bar_slots = np.empty(sum(counts), DTYPES["BarSlot"])
        bar_slots["leg"] = np.repeat(np.arange(len(legs)), counts)
        books, bar_slots["book"] = joined_books([leg.books for leg in legs], counts)
        bar_slots["bars_left"] = np.concatenate([np.arange(count)[::-1] for count in counts])
        self.bars_left, self.has_books = bar_slots["bars_left"], len(books) > 0
        arrays = (
            stacked([terms(leg.settings) for leg in legs]),
            self.space.record(),
            stacked([leg.bars for leg in legs]),
            books,
            bar_slots,
            np.concatenate([leg.volatility_ticks for leg in legs]),
            np.zeros(1, np.int64),
        )
        # The fields of TrainingEnv in rewards.h, which come first in a kernel's arguments.
        self.arguments = [device.upload(array) for array in arrays]
        self.space_record, self.fault = self.arguments[1], self.arguments[-1]
        self._set_objective(1, 0.0, device.upload(np.zeros(1, np.float32)))

    def taught(
        self, settings: Settings, stride_bars: int, forecast_share: float, forecasts: Buffer
    ) -> "TrainingEnv":
        """The same bars under another reward, for counterfactual targets.

        Each step lasts `stride_bars`. `forecasts` has each slot's move over one step, in bar
        volatilities, and stands in for `forecast_share` of the move that came.
        """
        require_shape("forecasts", forecasts, len(self.bars_left))
        other = copy.copy(self)
        other.settings = settings
        other._set_objective(stride_bars, forecast_share, forecasts)
        return other

    def _set_objective(self, stride_bars: int, forecast_share: float, forecasts: Buffer) -> None:
        network, train = self.settings.network, self.settings.train
        self.stride_bars, self.forecasts = stride_bars, forecasts
        self.step_discount = train.bar_discount**stride_bars
        objective = record(
            "Objective",
            atoms=network.atoms,
            steps=train.steps,
            stride_bars=stride_bars,
            value_range=network.support_limit,
            discount=self.step_discount,
            sharpe_weight=train.sharpe_weight,
            idle_weight=train.idle_weight * stride_bars,
            inventory_weight=(train.inventory_weight or 0) * stride_bars,
            variance_floor=VARIANCE_FLOOR,
            forecast_share=forecast_share,
        )
        self.objective = self.device.upload(objective)
        # The averages of the gain and of its square that the differential Sharpe ratio uses.
        self.moments = self.device.upload(np.array([0, 1], np.float32))

    @property
    def constants(self) -> Constants:
        """What CUDA compiles into the kernel that simulates every action."""
        levels, orders, urgencies = self.space.branches
        return (
            *(("KNOWN_LEVELS", levels), ("KNOWN_ORDERS", orders), ("KNOWN_URGENCIES", urgencies)),
            *(("KNOWN_STEPS", self.settings.train.steps), ("HAS_BOOKS", int(self.has_books))),
        )

    def first_slots(self) -> NDArray[np.int64]:
        """For each slot, the first of its own instrument."""
        firsts = np.r_[0, np.flatnonzero(self.bars_left[:-1] == 0) + 1]
        return np.repeat(firsts, np.diff(firsts, append=len(self.bars_left)))

    def raise_on_fault(self) -> None:
        """Raises if a kernel's ledger has overflowed.

        Launches do not check this themselves, because reading the flag waits for the device.
        """
        if self.device.download(self.fault)[0]:
            raise InputError(OVERFLOW_ADVICE)
