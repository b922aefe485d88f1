"""Compares a finished run's bars with the calendar that its risk rules went by."""

from fxbt.core.arrays import Ints
from fxbt.core.long_arrays import count_where, release
from fxbt.data.calendars import YEAR_DAYS, calendar_of
from fxbt.data.sessions import DAY_NS, session_closes, session_ends
from fxbt.data.trading_year import FIRST_DAYS, TOLERANCE
from fxbt.engine.account import InstrumentContext


def calendar_warnings(context: InstrumentContext, open_ns: Ints) -> list[str]:
    """Where the bars that opened at `open_ns` show that a rule had the wrong days or hours."""
    risk, warnings = context.settings.risk, []
    if not len(open_ns):
        return []
    if (
        risk.target_volatility or risk.max_var or risk.portfolio_volatility
    ) and not risk.bars_per_year:
        days = (open_ns[-1] - open_ns[0] + context.info.bar_ns) / DAY_NS
        seen, used = len(open_ns) * YEAR_DAYS / days, context.year.bars
        if days >= 2 * FIRST_DAYS and abs(seen / used - 1) > 2 * TOLERANCE:
            warnings.append(
                f"{context.symbol} was sized for {used:,.0f} bars a year, but had {seen:,.0f}; "
                "set instrument.session or risk.bars_per_year"
            )
    if risk.flatten_minutes and risk.calendar:
        session = context.session
        if late := count_where(lambda own_ns: own_ns >= session_closes(session, own_ns), open_ns):
            warnings.append(
                f"{late:,} bars of {context.symbol} come after the close of {session}, "
                "and risk.flatten_minutes kept it flat in them"
            )
        dates = session_ends(session, open_ns)[0].tolist()
        release(open_ns)
        if not all(map(calendar_of(session).knows_holidays, dates)):
            warnings.append(
                f"the calendar of {session} lacks some of these years, "
                "so risk.flatten_minutes knew none of their early closes"
            )
    return warnings
