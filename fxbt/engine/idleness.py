"""Explains why a strategy that asked for a position held none."""

import numpy as np

from fxbt.core.clock import iso
from fxbt.core.long_arrays import blocks
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import LegHistory
from fxbt.kernels.records import CAUSES, Records
from fxbt.kernels.sim.params import SIZING_BARS

# Being kept out for a smaller share of the bars than this is not worth a word.
NOTABLE_SHARE = 0.1
_REASONS = {
    CAUSES.index("volatility"): "risk.target_volatility allows less than one lot at its equity",
    CAUSES.index("kelly"): "risk.kelly_fraction sees too little edge or equity for one lot",
    CAUSES.index("var"): "risk.max_var allows less than one lot at its equity",
    CAUSES.index("margin"): "its equity does not cover the margin of one lot",
}


def idle_reason(context: InstrumentContext, leg: LegHistory, interventions: Records) -> str | None:
    """Why one leg was kept flat up to its end or on many bars. `interventions` are its own."""
    if not len(interventions) and not leg.sub_lot_bars:
        return None
    bars, lots = len(leg.close_ns), leg.position_lots
    # The last bar with a position in each block.
    held = np.concatenate([part.start + np.flatnonzero(lots[part])[-1:] for part in blocks(lots)])
    since_ns = leg.close_ns[held[-1] if len(held) else 0]
    is_refusal = (interventions["allowed_lots"] == 0) & (interventions["time_ns"] >= since_ns)
    refusals = interventions[is_refusal & np.isin(interventions["cause"], list(_REASONS))]
    if len(refusals):
        first_ns, cause = refusals["time_ns"][0], int(refusals["cause"][-1])
        if not len(held):
            is_early = bars <= SIZING_BARS and CAUSES[cause] != "margin"
            reason = f"sizing first needs {SIZING_BARS} bars" if is_early else _REASONS[cause]
            return f"{context.symbol} never took a position, as {reason}"
        if bars - leg.close_ns.searchsorted(first_ns, "right") >= NOTABLE_SHARE * bars:
            return f"{context.symbol} stopped trading at {iso(first_ns)}, as {_REASONS[cause]}"
    if leg.sub_lot_bars and (leg.sub_lot_bars >= NOTABLE_SHARE * bars or not len(held)):
        return (
            f"{context.symbol} was asked for less than one lot on {leg.sub_lot_bars:,} of "
            f"{bars:,} bars, which rounds to none; raise account.max_position"
        )
    return None
