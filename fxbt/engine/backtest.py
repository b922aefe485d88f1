"""The engine's loop: for each chunk, decide and then step."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fxbt.configs.settings import Settings
from fxbt.data.market import Chunk
from fxbt.data.rows import Floats, Ints
from fxbt.errors import InputError
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.ledger import Decisions, Ledger
from fxbt.kernels.records import Records


class Strategy(Protocol):
    def decide(self, chunk: Chunk) -> Decisions:
        """Called once for each chunk, in order. A bar's decision may use no later bar."""


@dataclass(frozen=True)
class History:
    """A finished backtest in the ledger's units. All but `fills` have one entry a bar."""

    open_ns: Ints
    close_ns: Ints
    position_lots: Ints
    equity: Floats
    buy_and_hold_equity: Floats
    chosen: Records | None  # an agent's actions
    fills: Records
    rolls: int


def run_backtest(
    chunks: Iterable[Chunk], strategy: Strategy, device: Device, settings: Settings
) -> History:
    # The baseline pays the same costs and rolls, because it goes through the same step.
    ledger, baseline = Ledger(device, settings), Ledger(Cpu(), settings)
    steps, columns = [], []
    for chunk in chunks:
        bars = chunk.bars
        steps.append(ledger.advance(bars, strategy.decide(chunk)))
        held = baseline.advance(bars, np.full(len(bars), settings.max_lots))
        # Copies, so that the chunk itself is freed.
        columns.append(
            [bars[name].copy() for name in ("open_ns", "close_ns", "contract")]
            + [held.marks["equity"].copy()]
        )
    if not steps:
        raise InputError("the feed has no bar between --start and --end")
    open_ns, close_ns, contracts, held_equity = map(np.concatenate, zip(*columns, strict=True))
    chosen = [step.chosen for step in steps if step.chosen is not None]
    return History(
        open_ns,
        close_ns,
        np.concatenate([step.marks["position_lots"] for step in steps]),
        np.concatenate([step.marks["equity"] for step in steps]),
        held_equity,
        np.concatenate(chosen) if chosen else None,
        np.concatenate([step.fills for step in steps]),
        rolls=int(np.count_nonzero(np.diff(contracts))),
    )
