"""Figures from an equity curve. One that is undefined is None, never a guess."""

import math

import numpy as np

from fxbt.configs.settings import Settings
from fxbt.data.rows import Floats, Ints
from fxbt.data.sessions import DAY_NS, sessions

CME_SESSIONS_PER_YEAR = 252.0
DAYS_PER_YEAR = 365.25
# Dividing two equities leaves an error of about 2e-16, and a ratio over that is just noise.
ROUNDING = 1e-15


def drawdowns(equity: Floats) -> Floats:
    return 1 - equity / np.maximum.accumulate(equity)


def period_ends(
    open_ns: Ints, bar_ns: int, equity: Floats, settings: Settings
) -> tuple[Floats, float]:
    """Equity at the start and after each period, and how many periods make a year."""
    if settings.report.periods_per_year is not None:
        return equity, settings.report.periods_per_year
    session = settings.instrument.session
    days, _ = sessions(session, open_ns)
    is_cme = session == "cme" and bar_ns <= DAY_NS
    if is_cme and bar_ns == DAY_NS:
        # Daily bars cut at midnight UTC make Sunday evening a sixth day. It belongs to Monday.
        days = days + ((days + 3) % 7 == 6)
    ends = np.r_[np.flatnonzero(np.diff(days)), len(days) - 1]
    spanned_days = days[-1] - days[0] + max(1, bar_ns // DAY_NS)
    per_year = CME_SESSIONS_PER_YEAR if is_cme else len(ends) * DAYS_PER_YEAR / spanned_days
    # The first bar cannot trade, so a period made of it alone has no return to count.
    return equity[np.unique(np.r_[0, ends])], float(per_year)


def ratios(equity: Floats, periods_per_year: float) -> tuple[float | None, float | None]:
    """Sharpe and Sortino from simple returns, with no risk-free rate."""
    if len(equity) < 3 or equity.min() <= 0:
        return None, None
    returns = equity[1:] / equity[:-1] - 1
    annual_mean = float(returns.mean()) * math.sqrt(periods_per_year)
    deviation = float(returns.std(ddof=1))
    downside = math.sqrt(np.mean(np.minimum(returns, 0) ** 2))
    if deviation <= ROUNDING:
        return None, None
    return annual_mean / deviation, annual_mean / downside if downside > ROUNDING else None
