"""What a value of `instrument.session` means: where a day begins, and when the market is open."""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fxbt.configs.contracts import cme_group
from fxbt.configs.settings import SessionName
from fxbt.core.errors import InputError
from fxbt.data import exchanges

HOUR_S, DAY_S = 3600, 86_400
YEAR_DAYS = 365.25
# What an exchange that closes at weekends and on holidays usually has.
WORKING_DAYS = 252.0
EVERY_DAY, MONDAY_TO_FRIDAY = tuple(range(7)), tuple(range(5))
SATURDAY, SUNDAY = 5, 6

_EPOCH = date(1970, 1, 1)
_DAY_NAMES = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_CLOCK, _DAY = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)", f"({'|'.join(_DAY_NAMES)})"
_HOURS = re.compile(rf"(?:{_CLOCK} *- *{_CLOCK} +)?(.+?)(?: +{_DAY}-{_DAY})?", re.IGNORECASE)


@dataclass(frozen=True)
class Calendar:
    """A market's days. Every moment belongs to one, whether or not the market is open then.

    A day is a count of days since 1970. Times of day are on the wall clock of `zone`, in seconds
    from midnight on the day's date, so an open on the evening before is negative.
    """

    zone: str
    open_s: int = 0
    close_s: int = DAY_S
    weekdays: tuple[int, ...] = EVERY_DAY  # Monday is 0
    days_per_year: float = YEAR_DAYS
    break_s: int = 0
    exchange: str = ""  # whose holidays and early closes apply
    has_own_hours: bool = False  # which the user gave, in place of the exchange's
    cuts_bars: bool = False  # whether bars of under a day begin anew at each open and close
    never_closed_from: int | None = None  # the day from which it trades around the clock

    @property
    def start_s(self) -> int:
        """A day begins at midnight, or at its open if that is on the evening before."""
        return min(self.open_s, 0)

    @property
    def first_weekday(self) -> int:
        """A week begins on Monday, or on Sunday if that follows the weekend."""
        return SUNDAY if SUNDAY in self.weekdays and SATURDAY not in self.weekdays else 0

    def never_closes(self, day: int) -> bool:
        return self.never_closed_from is not None and day >= self.never_closed_from

    def start_at_s(self, day: int) -> int:
        """When a day begins, in seconds since 1970."""
        return _instant_s(self.zone, day, self.start_s)

    def usual_close_at_s(self, day: int) -> int:
        """When a day closes unless it closes early, in seconds since 1970."""
        if self.open_s < 0:
            # Clocks change on Sunday mornings, when no overnight session is open.
            return self.start_at_s(day) + self.close_s - self.open_s
        return _instant_s(self.zone, day, self.close_s)

    def close_at_s(self, day: int) -> int:
        """When a day closes. One on which the market should be shut has the usual close."""
        edges_s = None if self.never_closes(day) else self.edges_at_s(day)
        return edges_s[-1] if edges_s else self.usual_close_at_s(day)

    def edges_at_s(self, day: int) -> tuple[int, int, int, int] | None:
        """A day's open, the start and end of its break, and its close. None if it is shut."""
        if self.never_closes(day):
            end_s = self.start_at_s(day + 1)
            return self.start_at_s(day), end_s, end_s, end_s
        listed = self._decade(day).edges_s.get(day) if self.exchange else None
        if self.exchange and not (listed and self.has_own_hours):
            return listed
        if (day + 3) % 7 not in self.weekdays:
            return None
        open_s, close_s = _instant_s(self.zone, day, self.open_s), self.usual_close_at_s(day)
        if listed and listed[-1] < _instant_s(self.zone, day, self._exchange_close_s):
            close_s = min(close_s, listed[-1])
        return (open_s, close_s, close_s, close_s) if open_s < close_s else None

    def knows_holidays(self, day: int) -> bool:
        return not self.exchange or _year_of(day) not in self._decade(day).unknown_years

    @property
    def _exchange_close_s(self) -> int:
        return exchanges.exchange(self.exchange).close_s

    def _decade(self, day: int) -> exchanges.Decade:
        return exchanges.decade(self.exchange, _year_of(day) // 10 * 10)


def _cme(exchange: str) -> Calendar:
    hours = -7 * HOUR_S, 16 * HOUR_S
    return Calendar("America/Chicago", *hours, MONDAY_TO_FRIDAY, WORKING_DAYS, exchange=exchange)


_FX = Calendar("America/New_York", -7 * HOUR_S, 17 * HOUR_S, MONDAY_TO_FRIDAY, 260.0)
_BUILT_IN = {
    "auto": Calendar("UTC"),
    "utc": Calendar("UTC"),
    "fx": _FX,
    "forex": _FX,  # the library's has a session on Sunday, before the market opens
    "cme": _cme("CME Globex Equity"),
    "cme-fx": _cme("CMEGlobex_FX"),
    "cme-rates": _cme("CME Globex Fixed Income"),
    "cme-commodities": _cme("CMEGlobex_EnergyAndMetals"),
    # Open around the clock since the afternoon of 2026-05-29, which the library does not have.
    "cme-crypto": replace(
        _cme("CME Globex Crypto"), never_closed_from=(date(2026, 5, 30) - _EPOCH).days
    ),
}


@cache
def calendar_of(session: SessionName) -> Calendar:
    """Parses a session. The library is loaded only for the name of one of its exchanges."""
    try:
        if not (parts := _HOURS.fullmatch(session)):
            raise InputError("it is empty")
        calendar = _place(parts[5])
        if parts[1]:
            open_s, close_s = (int(parts[i]) * HOUR_S + int(parts[i + 1]) * 60 for i in (1, 3))
            calendar = _with_hours(calendar, open_s % DAY_S, close_s or DAY_S)
        if parts[6]:
            if calendar.exchange:
                raise InputError("an exchange has its own days of the week")
            first, last = (_DAY_NAMES.index(name.lower()) for name in parts.group(6, 7))
            weekdays = tuple(sorted((first + n) % 7 for n in range((last - first) % 7 + 1)))
            calendar = replace(calendar, weekdays=weekdays, days_per_year=days_in_year(weekdays))
        return calendar
    except InputError as error:
        raise InputError(
            f"instrument.session cannot be {session!r}: {error} (write it like cme, fx, NYSE, "
            "Europe/Paris or '09:30-16:00 America/New_York')"
        ) from None


def for_contract(session: SessionName, contract: str) -> SessionName:
    """CME's groups of products share their days, but not their holidays. This picks the group."""
    group = cme_group(contract) if session == "cme" else ""
    return f"cme-{group}" if group else session


def days_in_year(weekdays: tuple[int, ...]) -> float:
    return WORKING_DAYS if len(weekdays) == 5 else YEAR_DAYS * len(weekdays) / 7


def _place(name: str) -> Calendar:
    """The calendar of a built-in session, a time zone or an exchange."""
    if built_in := _BUILT_IN.get(name.lower()):
        return built_in
    try:
        return Calendar(ZoneInfo(name).key)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        found = exchanges.exchange(name)
    return Calendar(
        found.zone,
        found.open_s,
        found.close_s,
        found.weekdays,
        found.days_per_year,
        found.break_s,
        found.name,
        cuts_bars=True,
    )


def _with_hours(place: Calendar, open_s: int, close_s: int) -> Calendar:
    """`place` with the user's hours. Those that pass midnight begin on the evening before."""
    if place.weekdays == EVERY_DAY and not place.exchange:
        place = replace(place, weekdays=MONDAY_TO_FRIDAY, days_per_year=WORKING_DAYS)
    open_s -= DAY_S * (close_s <= open_s)
    return replace(
        place, open_s=open_s, close_s=close_s, break_s=0, has_own_hours=True, cuts_bars=True
    )


@cache
def _instant_s(zone: str, day: int, wall_s: int) -> int:
    midnight = datetime(1970, 1, 1, tzinfo=ZoneInfo(zone))
    return int((midnight + timedelta(days=day, seconds=wall_s)).timestamp())


def _year_of(day: int) -> int:
    return (_EPOCH + timedelta(days=day)).year
