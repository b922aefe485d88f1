"""Compares bars with their session's regular hours, and keeps to them on request."""

import numpy as np

from fxbt.configs.settings import SessionName
from fxbt.core.arrays import Ints, Mask
from fxbt.core.clock import EARLIEST_NS, LATEST_NS
from fxbt.core.errors import InputError
from fxbt.data.calendars import DAY_S, EVERY_DAY, calendar_of
from fxbt.data.raw_bars import RawBars
from fxbt.data.sessions import DAY_NS, open_spans, sessions, trading_dates


def states_hours(session: SessionName) -> bool:
    """Whether the user named an exchange or hours, which the bars are then compared with."""
    return calendar_of(session).cuts_bars


def hour_flags(session: SessionName, open_ns: Ints, close_ns: Ints, bar_ns: int) -> dict[str, Mask]:
    """The text of each warning about bars that all stay, with the bars that it is about."""
    is_outside, _ = _outside(session, open_ns, close_ns, bar_ns)
    text = f"are outside the hours of {session}, and were kept; data.regular_hours skips them"
    return {text: is_outside} | _unknown_years(session, open_ns)


def regular_rows(
    rows: RawBars, session: SessionName, open_ns: Ints, close_ns: Ints, bar_ns: int, source: str
) -> Mask:
    """Which rows are in regular hours. It adds warnings that count the others."""
    calendar = calendar_of(session)
    if calendar.weekdays == EVERY_DAY and calendar.close_s - calendar.open_s == DAY_S:
        raise InputError(
            f"data.regular_hours needs hours, and the session {session} never closes; "
            "set instrument.session to an exchange, or like '09:30-16:00 America/New_York'"
        )
    if bar_ns > DAY_NS or (bar_ns == DAY_NS and rows.format_info.bar_spec.price):
        raise InputError(
            f"{source}: data.regular_hours cannot take hours out of bars of whole days; "
            "use shorter bars, or from events prepare shorter ones first"
        )
    is_outside, is_across = _outside(session, open_ns, close_ns, bar_ns)
    if is_outside.all():
        raise InputError(f"{source}: has no bar in the hours of {session}; check data.timezone")
    rows.warn(is_outside, f"are outside the regular hours of {session}, and were left out")
    rows.warn(is_across, f"lie partly outside the regular hours of {session}, and were kept whole")
    for text, flagged in _unknown_years(session, open_ns).items():
        rows.warn(flagged, text)
    return ~is_outside


def _outside(session: SessionName, open_ns: Ints, close_ns: Ints, bar_ns: int) -> tuple[Mask, Mask]:
    """Which bars lie wholly outside the hours, and which partly. A daily bar goes by its date."""
    none, days = np.zeros(len(open_ns), bool), trading_dates(session, open_ns, bar_ns)
    if bar_ns > DAY_NS:
        return none, none
    if bar_ns == DAY_NS:
        shut = [day for day in set(days.tolist()) if not calendar_of(session).edges_at_s(day)]
        return np.isin(days, shut), none
    opens_ns, closes_ns = open_spans(session, int(days.min()), int(days.max()) + 1)
    # The time for which the market has been open by each moment.
    opens_ns, closes_ns = np.r_[EARLIEST_NS, opens_ns], np.r_[EARLIEST_NS, closes_ns]
    before_ns = np.r_[0, np.cumsum(closes_ns - opens_ns)]

    def open_until_ns(time_ns: Ints) -> Ints:
        span = np.searchsorted(opens_ns, time_ns.clip(EARLIEST_NS, LATEST_NS), "right") - 1
        return before_ns[span] + np.minimum(time_ns, closes_ns[span]) - opens_ns[span]

    inside_ns = open_until_ns(close_ns) - open_until_ns(open_ns)
    return inside_ns == 0, (inside_ns > 0) & (inside_ns < close_ns - open_ns)


def _unknown_years(session: SessionName, open_ns: Ints) -> dict[str, Mask]:
    days, calendar = sessions(session, open_ns)[0], calendar_of(session)
    unknown = [day for day in np.unique(days).tolist() if not calendar.knows_holidays(day)]
    text = f"are in years for which the calendar of {session} has no holidays or early closes"
    return {text: np.isin(days, unknown)}
