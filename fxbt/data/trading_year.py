"""How many days and bars make a year, which scales volatility and value at risk.

Sizing needs the count before the first trade, so it never comes from the length of a run. It comes
from the calendar, unless the times of the first bars show that the data keeps other hours.
"""

import math

import numpy as np

from fxbt.configs.settings import SessionName
from fxbt.core.arrays import Ints
from fxbt.data.calendars import DAY_S, YEAR_DAYS, calendar_of, days_in_year
from fxbt.data.raw_bars import TradingYear
from fxbt.data.sessions import DAY_NS, SECOND_NS, bar_dates, weekday_of

# Sizing waits for 20 moves, so with daily bars these days are over before it allows a position.
FIRST_DAYS = 21
# A count that is off by this share puts volatility off by half of it.
TOLERANCE = 0.1


def calendar_year(session: SessionName, bar_ns: int, day: int | None = None) -> TradingYear:
    """The year by the calendar's usual hours, as they were on `day` or else as they are now."""
    calendar = calendar_of(session)
    days, open_s = calendar.days_per_year, calendar.close_s - calendar.open_s - calendar.break_s
    if calendar.never_closed_from is not None and (day is None or calendar.never_closes(day)):
        days, open_s = YEAR_DAYS, DAY_S
    if bar_ns > DAY_NS:
        return TradingYear(days, YEAR_DAYS * DAY_NS / bar_ns)
    per_day = max(1, open_s * SECOND_NS / bar_ns)
    return TradingYear(days, days * (math.ceil(per_day) if calendar.cuts_bars else per_day))


def year_of_bars(
    session: SessionName, open_ns: Ints, bar_ns: int, by_calendar_only: bool
) -> TradingYear:
    """The year of a whole file's bars. It is the same for every span of them."""
    calendar, day = calendar_of(session), int(bar_dates(session, open_ns[:1], bar_ns)[0])
    expected = calendar_year(session, bar_ns, day)
    if by_calendar_only or bar_ns > DAY_NS:
        return expected
    # Half a bar less, so that a change of the clocks does not let another one in.
    until_ns = open_ns[0] + FIRST_DAYS * DAY_NS - bar_ns // 2
    days = bar_dates(session, open_ns[: np.searchsorted(open_ns, until_ns)], bar_ns)
    if days[-1] - days[0] < 7:
        return expected
    # The fullest of each day of the week, since any one may be a holiday.
    dates, counts = np.unique(days, return_counts=True)
    fullest = np.zeros(7, np.int64)
    np.maximum.at(fullest, weekday_of(dates), counts)
    weekdays = tuple(np.flatnonzero(fullest).tolist())
    per_year = days_in_year(weekdays)
    if len(weekdays) == len(calendar.weekdays):
        per_year = calendar.days_per_year
    seen = TradingYear(per_year, per_year * int(fullest.sum()) / len(weekdays))
    return expected if abs(seen.bars / expected.bars - 1) <= TOLERANCE else seen
