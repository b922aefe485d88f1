"""A run's figures. Backtests and sweeps share these formulas. An undefined figure is NaN."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fxbt.core.arrays import Floats, Ints
from fxbt.core.long_arrays import each_block, picked, release
from fxbt.data.calendars import EVERY_DAY, YEAR_DAYS, calendar_of
from fxbt.data.sessions import DAY_NS, session_ends, trading_dates, weekday_of
from fxbt.engine.account import InstrumentContext, account_session
from fxbt.kernels.records import Records, record

# Dividing two equities leaves an error of about 2e-16, and a ratio over that is just noise.
ROUNDING = 1e-15
TAIL_SHARE = 0.05
RUN_CLOSES = 4096
# With more of its days at weekends than this, data does not have its calendar's year.
STRAY_DAYS_SHARE = 0.01


def drawdowns(equity: Floats) -> Floats:
    return 1 - equity / np.maximum.accumulate(equity)


def drawdowns_by_block(equity: Floats) -> Iterator[Floats]:
    peak = equity[0]
    for own in each_block(equity):
        peaks = np.maximum(np.maximum.accumulate(own), peak)
        peak = peaks[-1]
        yield 1 - own / peaks


def max_drawdown(equity: Floats) -> float:
    """The largest of `drawdowns`. Only runs of closes whose range allows it are looked into."""
    peak, largest = equity[0], 0.0
    for block in each_block(equity):
        firsts = np.arange(0, len(block), RUN_CLOSES)
        lows = np.minimum.reduceat(block, firsts)
        peaks = np.maximum.accumulate(np.r_[peak, np.maximum.reduceat(block, firsts)])
        peak, largest = peaks[-1], max(largest, float(np.max(1 - lows / peaks[:-1])))
        # A run that sets a new peak may also fall from it.
        for run in np.flatnonzero(1 - lows / peaks[1:] > largest):
            own = block[firsts[run] :][:RUN_CLOSES]
            largest = max(largest, float(drawdowns(np.r_[peaks[run], own]).max()))
    return largest


def is_ruined(equity: Floats) -> bool:
    return not all(own.min() > 0 for own in each_block(equity))


def period_ends(open_ns: Ints, contexts: Sequence[InstrumentContext]) -> tuple[Ints, float]:
    """Which closes end a period of returns, and how many periods make a year."""
    if (per_year := contexts[0].settings.report.periods_per_year) is not None:
        return np.arange(1, len(open_ns)), per_year
    bar_ns = min(context.info.bar_ns for context in contexts)
    session = account_session(contexts)
    calendar = calendar_of(session)
    has_weekend = calendar.weekdays != EVERY_DAY and bar_ns <= DAY_NS
    if bar_ns < DAY_NS:
        days, ends = session_ends(session, open_ns)
        release(open_ns)
    else:
        if bar_ns == DAY_NS and (has_weekend or len(contexts) > 1):
            days = np.maximum.accumulate(trading_dates(session, open_ns, bar_ns))
        else:
            # Counted from the first bar, so that the stamps' offset from UTC does not matter.
            days = (open_ns - open_ns[0] + DAY_NS // 2) // DAY_NS
        ends = np.r_[np.flatnonzero(np.diff(days)), len(days) - 1]
        days = days[ends]
    is_usual = np.isin(weekday_of(days), calendar.weekdays).mean() > 1 - STRAY_DAYS_SHARE
    if has_weekend and is_usual and not calendar.never_closes(days[0]):
        per_year = calendar.days_per_year
    else:
        per_year = len(ends) * YEAR_DAYS / (days[-1] - days[0] + max(1, bar_ns // DAY_NS))
    # The first bar cannot trade, so a period made of it alone has no return to count.
    return ends[ends > 0], float(per_year)


def period_returns(equity: Floats, ends: Ints) -> Floats:
    """The return of each period that `ends` marks.

    It is empty if the account was ever wiped out, since a return on nothing has no meaning.
    """
    points = equity[:1] if is_ruined(equity) else picked(equity, np.r_[0, ends])
    return points[1:] / points[:-1] - 1


def run_stats_of(equity: Floats, returns: Floats, trip_pnls: Floats, **counts: int) -> Records:
    """The RunStats that a sweep's kernel keeps as it goes, worked out from a whole history."""
    mean = returns.mean() if len(returns) else 0.0
    return record(
        "RunStats",
        **counts,
        trips=len(trip_pnls),
        winning_trips=np.count_nonzero(trip_pnls > 0),
        trip_gains=trip_pnls[trip_pnls > 0].sum(),
        trip_losses=-trip_pnls[trip_pnls < 0].sum(),
        max_drawdown=max_drawdown(equity),
        ruined=is_ruined(equity),
        periods=len(returns),
        mean=mean,
        **{f"m{power}": np.sum((returns - mean) ** power) for power in (2, 3, 4)},
        downside=np.sum(np.minimum(returns, 0) ** 2),
    )


def leg_money(
    legs: Records, portfolio_legs: Records, terms: Records, converted: Sequence[bool]
) -> dict[str, Floats]:
    """Profit and each kind of cost in the account's currency. The records are [..., legs]."""
    money = terms["money_per_halftick"]
    notional = legs["ledger.traded_notional"].astype(float)
    fees = legs["ledger.traded_lots"] * terms["fee_per_lot"] + notional * terms["fee_per_notional"]
    # Hidden rolls are paid with funding, and reported as the costs of fills that they stand for.
    roll_lots, rolls_paid = legs["ledger.hidden_roll_lots"], legs["ledger.hidden_rolls_paid"]
    roll_spread = roll_lots * terms["half_spread_halfticks"] * money
    roll_slippage = roll_lots * terms["slippage_halfticks"] * money
    has_fees = (terms["fee_per_lot"][..., 1] != 0) | (terms["fee_per_notional"][..., 1] != 0)
    found = {
        "spread_cost": legs["ledger.spread_paid_halfticks"] * money + roll_spread,
        "slippage_cost": legs["ledger.slippage_paid_halfticks"] * money + roll_slippage,
        "fees": fees.sum(-1) + np.where(has_fees, rolls_paid - roll_spread - roll_slippage, 0),
        "funding": legs["ledger.funding_paid"] - rolls_paid,
        "traded_notional": notional.sum(-1) * money,
    }
    if any(converted):
        found = {
            name: np.where(converted, portfolio_legs[f"converted.{name}"], values)
            for name, values in found.items()
        }
    traded_notional = found.pop("traded_notional")
    return {
        "gross_pnl": legs["net_pnl"] + sum(found.values()),
        **found,
        "net_pnl": legs["net_pnl"],
        "traded_notional": traded_notional,
    }


def period_sharpe(all_stats: Records) -> Floats:
    """Each run's Sharpe ratio per period, not annualised."""
    with np.errstate(all="ignore"):
        deviation = np.sqrt(all_stats["m2"] / (all_stats["periods"] - 1))
        defined = (all_stats["periods"] > 1) & (all_stats["ruined"] == 0) & (deviation > ROUNDING)
        return np.where(defined, all_stats["mean"] / deviation, np.nan)


def figures(
    all_stats: Records,
    legs: Records,
    by_leg: dict[str, Floats],
    cash: Floats,
    closes: int,
    per_year: float,
) -> dict[str, Records]:
    """A summary's figures, with one entry for each run. `by_leg` is from `leg_money`."""
    # Added in the kernel's order, so that the last bit matches the equity curve.
    money = {name: np.cumsum(values, 1)[:, -1] for name, values in by_leg.items()}
    notional, sharpe = money.pop("traded_notional"), period_sharpe(all_stats)
    final_equity, periods = cash + money["net_pnl"], all_stats["periods"]

    def ratio(top: Any, bottom: Any, least: float = 0) -> Floats:
        return np.where(np.isfinite(top) & (bottom > least), top / bottom, np.nan)

    with np.errstate(all="ignore"):
        downside = np.where(np.isnan(sharpe), np.nan, np.sqrt(all_stats["downside"] / periods))
        growth = np.where(
            np.isnan(sharpe), np.nan, (final_equity / cash) ** (per_year / periods) - 1
        )
        is_defined = (periods > 1) & (all_stats["ruined"] == 0)
        variance = np.where(is_defined, all_stats["m2"] / (periods - 1), np.nan)
        return {
            "fills": all_stats["fills"],
            **money,
            "final_equity": final_equity,
            "max_drawdown": all_stats["max_drawdown"],
            "sharpe": sharpe * math.sqrt(per_year),
            "sortino": ratio(all_stats["mean"], downside, ROUNDING) * math.sqrt(per_year),
            "calmar": ratio(growth, all_stats["max_drawdown"], ROUNDING),
            "turnover": notional / cash,
            "exposure": all_stats["closes_in_market"] / closes,
            "trades": all_stats["trips"],
            "hit_rate": ratio(all_stats["winning_trips"], all_stats["trips"]),
            "profit_factor": ratio(all_stats["trip_gains"], all_stats["trip_losses"]),
            "interventions": all_stats["interventions"],
            "ambiguous_bars": legs["ledger.ambiguous_bars"].sum(1),
            "annual_return": np.where(is_defined & (variance == 0), 0.0, growth),
            "annual_volatility": np.sqrt(variance * per_year),
        }


def tail_losses(returns: Floats) -> tuple[float, float]:
    """Historical 95% value at risk and expected shortfall, as positive fractions."""
    worst = np.sort(returns)[: int(len(returns) * TAIL_SHARE)]
    return (0 - float(worst[-1]), 0 - float(worst.mean())) if len(worst) else (math.nan, math.nan)


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python value for JSON, with None for NaN or infinity."""
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
