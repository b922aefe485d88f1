"""Warnings about a finished run's currencies, funding, ended markets and whole lots."""

import numpy as np

from fxbt.core.clock import iso
from fxbt.core.remarks import some_of, summed_up
from fxbt.data.sessions import DAY_NS
from fxbt.data.step_series import StepSeries
from fxbt.engine.results import Results
from fxbt.engine.summary_types import LedgerSummary
from fxbt.kernels.records import CAUSES

STALE_RATE_DAYS = 7
NOTABLE_ROUNDING = 0.1


def portfolio_warnings(results: Results, figures: LedgerSummary) -> list[str]:
    noted, contexts, legs = results.interventions, results.contexts, results.history.legs
    ended = []
    for row in noted[noted["cause"] == CAUSES.index("data_end")]:
        closes_ns = legs[row["leg"]].close_ns
        last = iso(closes_ns[closes_ns.searchsorted(row["time_ns"]) - 1])
        text = f"its data ends at {last}, so its position was closed at its last price"
        ended.append((contexts[row["leg"]].symbol, [text]))
    warnings = summed_up(ended) + _rate_warnings(results) + _funding_warnings(results)
    if figures.fills and (lost := figures.risk_lost_to_rounding or 0) >= NOTABLE_ROUNDING:
        warnings.append(
            f"whole lots misplace {lost:.0%} of the wanted risk; "
            "use more cash, smaller contracts or fewer markets"
        )
    return warnings


def _rate_warnings(results: Results) -> list[str]:
    oldest_days: dict[str, float] = {}
    late: dict[str, list[str]] = {}
    for context, leg in zip(results.contexts, results.history.legs, strict=True):
        if isinstance(rate := context.rate, StepSeries):
            ages_ns, currency = rate.ages_ns(leg.close_ns), context.currency
            oldest_days[currency] = max(
                oldest_days.get(currency, 0), ages_ns.max(initial=0) / DAY_NS
            )
            if len(ages_ns) < len(leg.close_ns):
                late.setdefault(f"{currency} has no rate before {iso(rate.time_ns[0])}", []).append(
                    context.symbol
                )
    stale = [
        f"{name} ({days:,.0f} days)" for name, days in oldest_days.items() if days > STALE_RATE_DAYS
    ]
    warnings = [
        f"{text}, so {some_of(symbols)} took no position until then"
        for text, symbols in late.items()
    ]
    if stale:
        warnings.append(f"stale rates were used, at the oldest: {', '.join(stale)}")
    return warnings


def _funding_warnings(results: Results) -> list[str]:
    found = []
    for context, leg in zip(results.contexts, results.history.legs, strict=True):
        if funding := context.funding:
            held_ns = leg.close_ns[leg.position_lots != 0]
            if bars := len(held_ns) - np.count_nonzero(funding.ages_ns(held_ns) <= DAY_NS):
                text = f"{bars:,} bars with a position had no funding rate for a day, and paid none"
                found.append((context.symbol, [text]))
    return summed_up(found)
