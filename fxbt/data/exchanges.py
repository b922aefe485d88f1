"""Exchanges' hours and holidays, from pandas_market_calendars.

The library takes longer to import than a small backtest takes to run, so what it says is kept in
the cache folder, under its version.
"""

import hashlib
import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from fxbt.core.errors import InputError, suggestion
from fxbt.core.files import cache_folder, make_folder, write_bytes

_CACHE_VERSION = 1
_LIBRARIES = ("pandas_market_calendars", "exchange_calendars")
# An exchange's usual hours and year are those of fixed years, so that they do not move with today.
_USUAL_YEARS = (2023, 2025)
_EDGES = ("market_open", "break_start", "break_end", "market_close")

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)


class Exchange(Struct, frozen=True):
    """An exchange's usual day. Its times are on the wall clock, from midnight on its date."""

    name: str
    zone: str
    open_s: int
    close_s: int
    break_s: int  # how long it pauses
    weekdays: tuple[int, ...]  # Monday is 0
    days_per_year: float


class Decade(Struct, frozen=True):
    """Ten years of an exchange's trading days."""

    # By date, in days since 1970: the open, the start and end of the break, and the close.
    edges_s: dict[int, tuple[int, int, int, int]]
    unknown_years: list[int]  # for which the library has no holidays


@cache
def exchange(name: str) -> Exchange:
    """The exchange of this name, in any case. Raises InputError if the library has none."""
    return _remembered(Exchange, _read_exchange, name.casefold())


@cache
def decade(name: str, first_year: int) -> Decade:
    return _remembered(Decade, _read_decade, name, first_year)


def _remembered(kind: type[Answer], read: Callable[..., Answer], *arguments: object) -> Answer:
    """`read(*arguments)`, through the disk cache."""
    from importlib.metadata import version

    key = repr((_CACHE_VERSION, *map(version, _LIBRARIES), kind.__name__, arguments))
    path = cache_folder() / "calendars" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of breaks that an exchange has given up, and the like
        answer = read(*arguments)
    try:
        make_folder(path.parent)
        write_bytes(path, msgspec.json.encode(answer))
    except InputError as error:
        log.warning("the calendar was not cached (%s); FXBT_CACHE chooses another folder", error)
    return answer


def _read_exchange(folded_name: str) -> Exchange:
    import pandas_market_calendars as library

    names = {name.casefold(): name for name in library.get_calendar_names()}
    if folded_name not in names:
        hint = suggestion(folded_name, names)
        raise InputError(hint if hint.endswith("?") else "no such exchange or time zone")
    calendar, (first, last) = library.get_calendar(names[folded_name]), _USUAL_YEARS
    schedule = _schedule(calendar, first, last)
    latest = schedule.tail(40)
    open_s, pause_s, resume_s, close_s = (
        int(
            (latest[edge].dt.tz_convert(calendar.tz).dt.tz_localize(None) - latest.index)
            .mode()[0]
            .total_seconds()
        )
        for edge in _EDGES
    )
    counts = np.bincount(schedule.index.dayofweek, minlength=7)
    return Exchange(
        names[folded_name],
        str(calendar.tz),
        open_s,
        close_s,
        resume_s - pause_s,
        tuple(np.flatnonzero(counts > counts.max() / 2).tolist()),
        float(round(len(schedule) / (last - first + 1))),
    )


def _read_decade(name: str, first_year: int) -> Decade:
    import pandas_market_calendars as library

    calendar = library.get_calendar(name)
    schedule = _schedule(calendar, first_year, first_year + 9)
    days = schedule.index.to_numpy().astype("M8[D]").astype(np.int64).tolist()
    edges_s = [schedule[edge].to_numpy("M8[s]").astype(np.int64).tolist() for edge in _EDGES]
    known = {day.year for day in np.array(calendar.holidays().holidays, "M8[D]").tolist()}
    unknown = [year for year in range(first_year, first_year + 10) if known and year not in known]
    return Decade(dict(zip(days, zip(*edges_s, strict=True), strict=True)), unknown)


def _schedule(calendar: Any, first_year: int, last_year: int) -> Any:
    """The library's table of trading days. A day with no break has an empty one at its close."""
    schedule = calendar.schedule(date(first_year, 1, 1), date(last_year, 12, 31))
    opens, closes = schedule["market_open"], schedule["market_close"]
    for edge in ("break_start", "break_end"):
        schedule[edge] = schedule.get(edge, closes).fillna(closes).clip(opens, closes)
    return schedule
