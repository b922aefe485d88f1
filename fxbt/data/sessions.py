"""Trading sessions. They group bars and never drop one, so there is no holiday list to go stale."""

from datetime import date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from fxbt.configs.settings import Session

SECOND_NS = 10**9
DAY_NS = 86_400 * SECOND_NS

Ints = NDArray[np.int64]


@cache
def _cme_start_ns(day: int) -> int:
    """A CME session starts at 17:00 in Chicago on the eve of its date."""
    eve = date(1970, 1, 1) + timedelta(days=day - 1)
    return int(datetime.combine(eve, time(17), ZoneInfo("America/Chicago")).timestamp()) * SECOND_NS


def sessions(session: Session, time_ns: Ints) -> tuple[Ints, Ints]:
    """For each time, its session's date (in days since 1970) and the time that session began."""
    days = time_ns // DAY_NS
    if session == "utc" or not len(time_ns):
        return days, days * DAY_NS
    first = int(days.min())
    starts_ns = np.array([_cme_start_ns(day) for day in range(first, int(days.max()) + 2)])
    # A session starts late on the UTC date before its own.
    index = days - first + (time_ns >= starts_ns[days - first + 1])
    return first + index, starts_ns[index]
