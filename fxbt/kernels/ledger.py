"""An account that lives on a device and is stepped through chunks of bars."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fxbt.configs.settings import Settings, exact
from fxbt.errors import InputError
from fxbt.kernels.actions import ActionTable
from fxbt.kernels.device import Device
from fxbt.kernels.records import ACTION, DTYPES, FILL, MARK, OVERFLOWED, Records, record
from fxbt.kernels.shapes import require_shape

# The most that lots x price may be in one fill. A bar adds under 32 times this to a total.
MAX_FILL_NOTIONAL = 2**56
OVERFLOW_ADVICE = (
    "the ledger's 64-bit totals would overflow; "
    "use a larger instrument.lot_size or instrument.tick_size"
)

# An agent gives a table. A rule gives the lots to hold after each bar.
Decisions = ActionTable | NDArray[np.int64]


def terms(settings: Settings) -> Records:
    instrument, costs = settings.instrument, settings.costs
    lot = exact(instrument.lot_size)
    money_per_halftick = instrument.tick / 2 * exact(instrument.multiplier) * lot
    return record(
        "Terms",
        max_lots=settings.max_lots,
        half_spread_halfticks=costs.spread_ticks,
        slippage_halfticks=int(2 * costs.slippage_ticks),
        max_price_halfticks=MAX_FILL_NOTIONAL // (2 * settings.max_lots),
        cash=settings.account.cash,
        money_per_halftick=float(money_per_halftick),
        fee_per_lot=float(exact(costs.fee_per_unit) * lot),
        fee_per_notional=float(exact(costs.fee_rate) * money_per_halftick),
    )


@dataclass(frozen=True)
class Steps:
    """What happened in one chunk."""

    marks: Records  # one for each bar
    fills: Records
    chosen: Records | None  # the agent's action at each bar


class Ledger:
    def __init__(self, device: Device, settings: Settings) -> None:
        self._device = device
        self._terms = device.upload(terms(settings))
        self._walk = device.upload(record("Walk"))

    def advance(self, bars: Records, decisions: Decisions) -> Steps:
        device, count = self._device, len(bars)
        rolls = 1 + np.count_nonzero(bars["contract"][1:] != bars["contract"][:-1])
        marks, fills = device.empty(count, MARK), device.empty(count + 2 * int(rolls), FILL)
        chosen = None
        if isinstance(decisions, ActionTable):
            space = decisions.space
            require_shape("the table", decisions.actions, count * space.levels, ACTION.itemsize)
            chosen = device.empty(count, ACTION)
            device.launch(
                "walk_table",
                *(self._terms, device.upload(space.record()), device.upload(bars), count),
                *(decisions.actions, self._walk, marks, fills, chosen),
                threads=1,
                block=1,
            )
        else:
            require_shape("target lots", decisions, count)
            device.launch(
                "walk_targets",
                *(self._terms, device.upload(bars), count, device.upload(decisions)),
                *(self._walk, marks, fills),
                threads=1,
                block=1,
            )
        walk = device.download(self._walk, DTYPES["Walk"])[0]
        if fault := walk["ledger.fault"]:
            when = np.datetime64(int(bars["open_ns"][walk["chunk_bars"]]), "ns").astype("M8[s]")
            cause = OVERFLOW_ADVICE if fault == OVERFLOWED else "the strategy gave no valid action"
            raise InputError(f"at the bar of {when}Z, {cause}")
        return Steps(
            device.download(marks, MARK),
            # A copy, so that the spare room is freed.
            device.download(fills[: walk["chunk_fills"]], FILL).copy(),
            None if chosen is None else device.download(chosen, ACTION),
        )
