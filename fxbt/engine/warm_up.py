"""Warms an account up on the bars before its start, which it neither trades nor counts.

They go through the same scan as any others, so rules and sizing end in the state that paper
trading's warm-up leaves.
"""

from collections.abc import Sequence

import numpy as np

from fxbt.data.market import BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.alignment import batch_of
from fxbt.kernels.records import CAUSES, Records, copied
from fxbt.kernels.sim.backtest import BarBatch


def usable_history(history: BarSeries, column_limit: float | None) -> BarSeries:
    """The bars after the last one that has an empty column, or one as large as `column_limit`.

    A strategy could not have run on that bar, which may be why the user starts after it.
    """
    is_usable = np.ones(len(history), bool)
    for values in history.extra.values() if column_limit else ():
        is_usable &= np.abs(values) < column_limit
    return history[int(np.flatnonzero(~is_usable).max(initial=-1)) + 1 :]


def history_batch(contexts: Sequence[InstrumentContext], chunks: Sequence[BarSeries]) -> BarBatch:
    batch = batch_of(contexts, chunks, by_session=False)
    batch.rows["imposed"] = CAUSES.index("warm_up")
    return batch


def idle_terms(terms: Records, limits: Records) -> Records:
    """The terms under which history is scanned.

    A leg that is sized must keep its largest position, which caps its size, and the risk layer
    holds it flat. Any other gets no lots to trade, so that it can do without that slower layer.
    """
    terms = terms.copy()
    terms["max_lots"] *= (limits["bar_volatility_target"] != 0) | (limits["kelly_fraction"] != 0)
    return terms


def ready_to_trade(legs: Records) -> Records:
    """The legs after their history, with nothing reported yet as having held them back."""
    legs = copied(legs)
    legs["reported_cause"] = legs["reported_lots"] = 0
    return legs
