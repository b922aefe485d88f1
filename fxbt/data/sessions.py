"""Sorts times into trading days. A session is one day of the calendar that is named."""

from collections.abc import Callable

import numpy as np

from fxbt.configs.settings import SessionName
from fxbt.core.arrays import Ints
from fxbt.data.calendars import SUNDAY, Calendar, calendar_of

SECOND_NS = 10**9
DAY_NS = 86_400 * SECOND_NS
_MONDAY = 4  # in days since 1970
# The furthest that a market's midnight is ahead of UTC's.
_AHEAD_NS = 13 * 3600 * SECOND_NS


def weekday_of(days: Ints) -> Ints:
    """Monday is 0."""
    return (days - _MONDAY) % 7


def _is_utc(calendar: Calendar) -> bool:
    return calendar.zone == "UTC" and not calendar.start_s


def _each_ns(time_s: Callable[[int], int], days: Ints) -> Ints:
    return np.array(list(map(time_s, days.tolist())), np.int64) * SECOND_NS


def _starts_ns(calendar: Calendar, days: Ints) -> Ints:
    return days * DAY_NS if _is_utc(calendar) else _each_ns(calendar.start_at_s, days)


def sessions(session: SessionName, time_ns: Ints) -> tuple[Ints, Ints]:
    """For each time, its session's date (in days since 1970) and the time that session began."""
    calendar = calendar_of(session)
    if _is_utc(calendar) or not len(time_ns):
        days = time_ns // DAY_NS
        return days, days * DAY_NS
    time_ns = np.ascontiguousarray(time_ns)
    first, last = int(time_ns.min()) // DAY_NS - 1, int(time_ns.max()) // DAY_NS + 2
    starts_ns = _starts_ns(calendar, np.arange(first, last + 1))
    if len(time_ns) > 16 * len(starts_ns) and np.all(time_ns[1:] >= time_ns[:-1]):
        counts = np.diff(np.r_[time_ns.searchsorted(starts_ns), len(time_ns)])
        return np.repeat(np.arange(first, last + 1), counts), np.repeat(starts_ns, counts)
    index = np.searchsorted(starts_ns, time_ns, "right") - 1
    return first + index, starts_ns[index]


def bar_dates(session: SessionName, open_ns: Ints, bar_ns: int) -> Ints:
    """The date that each bar belongs to.

    A daily bar may be stamped at midnight anywhere, or at its market's open, so it goes by the
    date on which most of it lies.
    """
    calendar = calendar_of(session)
    if bar_ns != DAY_NS:
        return sessions(session, open_ns)[0]
    if calendar.start_s or _is_utc(calendar):
        return (open_ns + _AHEAD_NS) // DAY_NS
    is_bare_date = open_ns % DAY_NS == 0
    return np.where(is_bare_date, open_ns // DAY_NS, sessions(session, open_ns + DAY_NS // 2)[0])


def trading_dates(session: SessionName, open_ns: Ints, bar_ns: int) -> Ints:
    """`bar_dates`, but a daily bar of the Sunday evening on which a week opens is Monday's."""
    calendar, days = calendar_of(session), bar_dates(session, open_ns, bar_ns)
    if bar_ns != DAY_NS or not calendar.start_s or SUNDAY in calendar.weekdays:
        return days
    # Sunday is a day of its own in a market that was open on Saturday.
    return days + ((weekday_of(days) == SUNDAY) & ~np.isin(days - 1, days))


def session_closes(session: SessionName, time_ns: Ints, early_closes: bool = True) -> Ints:
    """For each time, when its session closes. That may have passed."""
    calendar, days = calendar_of(session), sessions(session, time_ns)[0]
    if not len(days):
        return days
    close_at_s = calendar.close_at_s if early_closes else calendar.usual_close_at_s
    return _each_ns(close_at_s, np.arange(days.min(), days.max() + 1))[days - days.min()]


def open_spans(session: SessionName, first_day: int, last_day: int) -> tuple[Ints, Ints]:
    """When the market opens and when it shuts, on these days. A break makes two spans of a day."""
    edges_s = filter(None, map(calendar_of(session).edges_at_s, range(first_day, last_day + 1)))
    opens_ns, closes_ns = np.array(list(edges_s), np.int64).reshape(-1, 2).T * SECOND_NS
    return opens_ns[opens_ns < closes_ns], closes_ns[opens_ns < closes_ns]


class SessionClock:
    """`sessions` for one time after another, without the cost of an array for each."""

    def __init__(self, session: SessionName, early_closes: bool = True) -> None:
        self._session, self._found, self._until_ns = session, (0, 0), 0
        self._calendar = calendar = calendar_of(session)
        self._close_at_s = calendar.close_at_s if early_closes else calendar.usual_close_at_s
        self._close_ns: int | None = None

    def at(self, time_ns: int) -> tuple[int, int]:
        if not self._found[1] <= time_ns < self._until_ns:
            day, start_ns = (int(v[0]) for v in sessions(self._session, np.array([time_ns])))
            self._found, self._close_ns = (day, start_ns), None
            self._until_ns = self._calendar.start_at_s(day + 1) * SECOND_NS
        return self._found

    def close_ns(self, time_ns: int) -> int:
        """As `session_closes`."""
        day, _ = self.at(time_ns)
        if self._close_ns is None:
            self._close_ns = self._close_at_s(day) * SECOND_NS
        return self._close_ns


def session_ends(session: SessionName, time_ns: Ints) -> tuple[Ints, Ints]:
    """For ascending times: the date of each session that has any, and the index of its last."""
    starts_ns = period_starts(session, DAY_NS, time_ns[[0, -1]])
    lasts = np.unique(np.searchsorted(time_ns, starts_ns)) - 1
    lasts = lasts[lasts >= 0]
    return sessions(session, time_ns[lasts])[0], lasts


def period_bounds(session: SessionName, length_ns: int, days: Ints) -> tuple[Ints, Ints]:
    """The start and end of the bar of whole days that each day falls in."""
    calendar, step = calendar_of(session), length_ns // DAY_NS
    firsts, index = np.unique(_first_day(calendar, step, days), return_inverse=True)
    return _starts_ns(calendar, firsts)[index], _starts_ns(calendar, firsts + step)[index]


def period_starts(session: SessionName, length_ns: int, time_ns: Ints) -> Ints:
    """Where bars of this length must begin, from before the first time to after the last.

    Those of up to a day begin with each session. Longer ones count from the start of a week.
    """
    calendar, step = calendar_of(session), max(1, length_ns // DAY_NS)
    days = sessions(session, np.array([time_ns.min(), time_ns.max()]))[0]
    first, last = int(_first_day(calendar, step, days)[0]), int(days[1])
    starts_ns = _starts_ns(calendar, np.arange(first, last + step + 2, step))
    if calendar.cuts_bars and 0 < length_ns < DAY_NS:
        return np.unique(np.concatenate([starts_ns, *open_spans(session, first, last + 1)]))
    return starts_ns


def _first_day(calendar: Calendar, step: int, days: Ints) -> Ints:
    return days - (days - _MONDAY - calendar.first_weekday) % step


def session_length_ns(session: SessionName) -> int:
    """The time from a usual day's open to its close."""
    calendar = calendar_of(session)
    return (calendar.close_s - calendar.open_s) * SECOND_NS
