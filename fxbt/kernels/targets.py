"""Counterfactual targets: one sampled bar teaches every action from every held level."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fxbt.configs.settings import Risk, Settings
from fxbt.errors import InputError
from fxbt.kernels.actions import ActionSpace
from fxbt.kernels.device import Buffer, Device
from fxbt.kernels.records import BOOK, Records, record
from fxbt.kernels.shapes import require_shape
from fxbt.kernels.terms import OVERFLOW_ADVICE, terms


class CounterfactualTargets:
    """Slot t is the decision at the close of bar t, so the last bar is not a slot."""

    def __init__(
        self,
        device: Device,
        settings: Settings,
        bars: Records,
        volatility_ticks: NDArray[np.float32],
        books: Records | None = None,
    ) -> None:
        if books is None:
            books = np.zeros(0, BOOK)
        else:
            require_shape("books", books, len(bars))
        require_shape("volatility", volatility_ticks, len(bars))
        self._device, self._space = device, ActionSpace.of(settings)
        self._atoms = settings.network.atoms
        support = record(
            "Support",
            atoms=self._atoms,
            value_range=settings.network.value_range,
            discount=settings.train.discount,
        )
        # A stop depends on the path, and a sampled bar has none.
        unguarded = terms(replace(settings, risk=Risk()))
        market = (unguarded, self._space.record(), support, bars, books)
        self._market = [*map(device.upload, market), len(books), device.upload(volatility_ticks)]
        self._fault = device.upload(np.zeros(1, np.int64))

    def build(
        self, slots: Buffer, q_t: Buffer, q_next: Buffer, probabilities_next: Buffer
    ) -> Buffer:
        """Target distributions [batch, levels, actions, atoms]. targets.h explains the inputs."""
        batch, levels, actions = len(slots), self._space.levels, self._space.size
        require_shape("q_t", q_t, batch, levels, actions)
        require_shape("q_next", q_next, batch, levels, levels)
        require_shape("probabilities_next", probabilities_next, batch, levels, levels, self._atoms)
        targets = self._device.empty((batch, levels, actions, self._atoms), np.float32)
        rows = batch * levels * actions
        self._device.launch(
            "counterfactual_targets",
            *(*self._market, slots, rows, q_t, q_next, probabilities_next),
            *(targets, self._fault),
            threads=rows,
        )
        return targets

    def raise_on_fault(self) -> None:
        """Separate from `build`, because reading the flag waits for the device."""
        if self._device.download(self._fault)[0]:
            raise InputError(OVERFLOW_ADVICE)
