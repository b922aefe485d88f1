"""Trading sessions. They group bars and never drop one, so there is no holiday list to go stale."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from fxbt.configs.settings import SessionName
from fxbt.core.arrays import Ints

SECOND_NS = 10**9
DAY_NS = 86_400 * SECOND_NS
_MONDAY = 4  # in days since 1970


@dataclass(frozen=True)
class Hours:
    """A session runs from `start_hour` on the eve of its date, for `length_h` hours."""

    zone: str
    start_hour: int
    length_h: int
    days_per_year: float


HOURS: dict[SessionName, Hours] = {
    "utc": Hours("UTC", 24, 24, 365.25),
    "cme": Hours("America/Chicago", 17, 23, 252),
    "fx": Hours("America/New_York", 17, 24, 260),
}


@cache
def _start_ns(session: SessionName, day: int) -> int:
    if session == "utc":
        return day * DAY_NS
    hours, eve = HOURS[session], date(1970, 1, 1) + timedelta(days=day - 1)
    start = datetime.combine(eve, time(hours.start_hour), ZoneInfo(hours.zone))
    return int(start.timestamp()) * SECOND_NS


def sessions(session: SessionName, time_ns: Ints) -> tuple[Ints, Ints]:
    """For each time, its session's date (in days since 1970) and the time that session began."""
    days = time_ns // DAY_NS
    if session == "utc" or not len(time_ns):
        return days, days * DAY_NS
    first = int(days.min())
    starts_ns = np.array([_start_ns(session, day) for day in range(first, int(days.max()) + 2)])
    # A session starts late on the UTC date before its own.
    index = days - first + (time_ns >= starts_ns[days - first + 1])
    return first + index, starts_ns[index]


class SessionClock:
    """`sessions` for one time after another, without the cost of an array for each."""

    def __init__(self, session: SessionName) -> None:
        self._session, self._found, self._until_ns = session, (0, 0), 0

    def at(self, time_ns: int) -> tuple[int, int]:
        if not self._found[1] <= time_ns < self._until_ns:
            day, start_ns = (int(v[0]) for v in sessions(self._session, np.array([time_ns])))
            self._found = (day, start_ns)
            self._until_ns = _start_ns(self._session, day + 1)
        return self._found


def session_ends(session: SessionName, time_ns: Ints) -> tuple[Ints, Ints]:
    """For ascending times: the date of each session that has any, and the index of its last."""
    starts_ns = period_starts(session, DAY_NS, time_ns[[0, -1]])
    lasts = np.unique(np.searchsorted(time_ns, starts_ns)) - 1
    lasts = lasts[lasts >= 0]
    return sessions(session, time_ns[lasts])[0], lasts


def period_starts(session: SessionName, length_ns: int, time_ns: Ints) -> Ints:
    """Where bars of this length must begin, from before the first time to after the last.

    Those of up to a day begin with each session. Longer ones count from a Monday's.
    """
    step = max(1, length_ns // DAY_NS)
    first, last = int(time_ns.min()) // DAY_NS, int(time_ns.max()) // DAY_NS
    days = np.arange(first - (first - _MONDAY) % step, last + step + 2, step)
    if session == "utc":
        return days * DAY_NS
    return np.array([_start_ns(session, day) for day in days.tolist()])


def session_length_ns(session: SessionName) -> int:
    """The length of a session, which never varies.

    Clocks change on Sunday mornings, when no session that follows them is open.
    """
    return HOURS[session].length_h * 3600 * SECOND_NS


def nominal_bars_per_year(session: SessionName, bar_ns: int) -> float:
    """How many bars a year has by the calendar.

    The data is not used, since sizing may not know how many bars are to come.
    """
    if bar_ns > DAY_NS:
        return HOURS["utc"].days_per_year * DAY_NS / bar_ns
    return HOURS[session].days_per_year * max(1, session_length_ns(session) / bar_ns)
