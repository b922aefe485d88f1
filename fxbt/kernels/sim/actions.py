"""The action space, and the kernel that picks actions from Q values."""

from dataclasses import dataclass

import numpy as np

from fxbt.configs.settings import Settings
from fxbt.core.arrays import Buffer
from fxbt.kernels.device import Device
from fxbt.kernels.records import ACTION, ORDER_KINDS, Records, record
from fxbt.kernels.shapes import require_shape


@dataclass(frozen=True)
class ActionSpace:
    """An agent's choices, in three branches: an exposure level, an order type and an urgency.

    Levels are evenly spaced from fully short to fully long. An urgency is one of the price offsets.
    """

    levels: int
    orders: tuple[str, ...]
    offsets_ticks: tuple[int, ...]

    @classmethod
    def of(cls, settings: Settings) -> "ActionSpace":
        actions = settings.actions
        return cls(
            # More levels than lots would be copies of each other.
            min(actions.levels, 2 * settings.max_lots + 1),
            actions.orders,
            # A market order has no price to offset.
            (0,) if actions.orders == ("market",) else actions.offsets_ticks,
        )

    @property
    def branches(self) -> tuple[int, int, int]:
        """How many Q values each branch has. One with a single choice needs none."""
        orders, urgencies = len(self.orders), len(self.offsets_ticks)
        return self.levels, orders if orders > 1 else 0, urgencies if urgencies > 1 else 0

    @property
    def size(self) -> int:
        return sum(self.branches)

    @property
    def exposures(self) -> list[float]:
        flat = self.levels // 2
        return [(level - flat) / flat for level in range(self.levels)]

    def record(self) -> Records:
        levels, orders, urgencies = self.branches
        space = record("ActionSpace", levels=levels, orders=orders, urgencies=urgencies)
        space["order_kinds"][0, : len(self.orders)] = [ORDER_KINDS.index(o) for o in self.orders]
        space["offsets_ticks"][0, : len(self.offsets_ticks)] = self.offsets_ticks
        return space


@dataclass(frozen=True)
class ActionTable:
    """What to do at each bar from each held level."""

    space: ActionSpace
    actions: Buffer  # Action [bars * levels]
    q_gaps: Buffer = None  # [bars, levels]: the value of the best exposure over holding


def select_actions(
    device: Device,
    space: ActionSpace,
    q: Buffer,
    min_q_gap: float = 0.0,
    hold_bars: int = 0,
    uploaded_space: Buffer = None,
) -> ActionTable:
    """Greedy actions from q [bars, levels, actions]. The first `hold_bars` bars always hold."""
    bars = len(q)
    if uploaded_space is None:
        uploaded_space = device.upload(space.record())
    require_shape("q", q, bars, space.levels, space.size)
    cells = bars * space.levels
    actions, q_gaps = device.empty(cells, ACTION), device.empty((bars, space.levels), np.float32)
    device.launch(
        "select_actions",
        uploaded_space,
        q,
        cells,
        hold_bars,
        min_q_gap,
        actions,
        q_gaps,
        threads=cells,
    )
    return ActionTable(space, actions, q_gaps)
