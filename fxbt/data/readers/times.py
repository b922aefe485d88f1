"""Parses timestamps, as people and spreadsheets write them, into UTC nanoseconds."""

from collections.abc import Callable
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fxbt.core.arrays import Ints, Mask
from fxbt.core.clock import EARLIEST_NS, FIRST_YEAR, LAST_YEAR, LATEST_NS
from fxbt.core.errors import InputError
from fxbt.data.raw_bars import Locate, refuse
from fxbt.data.readers.columns import column as role_column
from fxbt.data.readers.numbers import is_text, matches
from fxbt.data.readers.table_chunk import AmbiguousRowsError, Dialect, NeedsMoreRows, TableChunk
from fxbt.data.sessions import DAY_NS, SECOND_NS

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_UNIT_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SPREADSHEET_DAY_OF_1970 = 25_569
_TIME = (
    r"^(?P<a>\d{1,4}|[a-z]{3,9})[-/. ]+(?P<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?P<c>\d{1,4})"
    r"(?:(?:t|,? +)(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,:](?P<fraction>\d{1,9}))?)?)?[ -]?(?P<half>[ap]m)?)?"
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<ahead_h>\d\d?):?(?P<ahead_m>\d\d)?)?$"
)

# Raises for the first flagged row, quoting its cell before the given words.
Refuse = Callable[[Mask, str], None]


def chunk_times(chunk: TableChunk, dialect: Dialect, of_events: bool = False) -> tuple[str, Ints]:
    """Finds and parses a chunk's time column. Returns its name and the times."""
    index = role_column(chunk.names, "event time") if of_events else None
    name, cells = _time_cells(chunk) if index is None else (chunk.names[index], chunk.cells(index))
    return name, _parse_times(cells, dialect, chunk.locate, of_events)


def _time_cells(chunk: TableChunk) -> tuple[str, pa.Array]:
    """The time column's name and cells. Separate date and clock columns are joined."""
    names = chunk.names
    dated, clocked = role_column(names, "date"), role_column(names, "clock")
    if dated is not None and clocked is not None:
        date, clock = chunk.text(dated), chunk.text(clocked)
        if matches(clock[:1].fill_null(""), r"^\d\d?:|^\d{1,6}$")[0]:
            # A clock stored as a number has lost its leading zeros: 930 or 93000.
            width = 4 if pc.max(pc.utf8_length(clock)).as_py() <= 4 else 6
            clock = pc.if_else(pc.utf8_is_digit(clock), pc.utf8_lpad(clock, width, "0"), clock)
            date = pc.replace_substring_regex(date, r"[ T]00:00:00(\.0*)?$", "")
            return names[dated], pc.binary_join_element_wise(date, clock, " ")
        if not matches(date[:1].fill_null(""), ":")[0]:
            return names[clocked], chunk.cells(clocked)
    if (index := role_column(names, "time")) is not None:
        return names[index], chunk.cells(index)
    # pandas saves its index under no name, or after the other columns.
    cells = [chunk.cells(index) for index in range(len(names))]
    spelled = r"^\s*\d{1,4}[-/]\d\d?[-/]\d|^\s*\d+\.\d\d\.\d"
    for found in (
        [pa.types.is_timestamp(cell.type) for cell in cells],
        [is_text(cell) and bool(matches(cell[:1], spelled)[0]) for cell in cells],
    ):
        if any(found):
            return names[found.index(True)], cells[found.index(True)]
    raise InputError(f"{chunk.source}: found no time column among {names[:20]}")


def _parse_times(column: pa.Array, dialect: Dialect, locate: Locate, of_events: bool) -> Ints:
    def bad(flagged: Mask, cause: str) -> None:
        refuse(flagged, locate, lambda row: f"the time {str(column[row])[:40]!r} {cause}")

    refuse(column.is_null().to_numpy(zero_copy_only=False), locate, lambda _: "the time is missing")
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        zone = getattr(column.type, "tz", None)
        unit = getattr(column.type, "unit", "ms")
        counts = pc.cast(pc.cast(column, pa.timestamp(unit, zone)), pa.int64()).to_numpy()
        time_ns = _to_ns(counts, _UNIT_NS[unit], bad)
        naive = np.full(len(column), zone is None)
    elif (
        pa.types.is_integer(column.type)
        and pc.min(column).as_py() > 3e8
        and not _spells_dates(column)
    ):
        time_ns, naive = _from_count(column, bad)
    elif is_text(column) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        time_ns, naive = _from_text(
            pc.utf8_trim_whitespace(pc.cast(column, pa.string())), dialect, bad
        )
    else:
        raise InputError(f"{locate(0)}: the time column holds {column.type} values")
    _to_ns(time_ns, 1, bad)
    if dialect.timezone == "UTC" or not naive.any():
        return time_ns
    bad(naive != naive[0], "differs from the first row in whether it has a UTC offset")
    return _from_local(time_ns, dialect, bad, of_events)


def parse_span(start: str | None, end: str | None, timezone: str) -> tuple[int, int]:
    """Parses --start and --end, in the same time zone as the files."""
    return (
        EARLIEST_NS if start is None else instant(start, "--start", timezone),
        LATEST_NS if end is None else instant(end, "--end", timezone),
    )


def instant(text: str, flag: str, timezone: str) -> int:
    try:
        time = datetime.fromisoformat(str(text))
    except ValueError:
        raise InputError(f"{flag} {text!r} is not like 2023-06-01 or 2023-06-01T14:30") from None
    if time.tzinfo is None:
        time = time.replace(tzinfo=ZoneInfo(timezone))
    seconds = int(time.replace(microsecond=0).timestamp())
    return min(max(seconds * SECOND_NS + time.microsecond * 1000, EARLIEST_NS), LATEST_NS)


def _to_ns(counts: Ints, unit_ns: int, bad: Refuse) -> Ints:
    outside = (counts < EARLIEST_NS // unit_ns) | (counts >= LATEST_NS // unit_ns)
    bad(outside, f"is outside the years {FIRST_YEAR} to {LAST_YEAR}")
    return counts * unit_ns


def _spells_dates(numbers: pa.Array) -> bool:
    """Whether these numbers are dates of 8, 12 or 14 digits. As epochs they are out of range."""
    compact_date = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?$"
    return bool(matches(pc.cast(numbers[:1000], pa.string()), compact_date).mean() > 0.5)


def _from_text(text: pa.Array, dialect: Dialect, bad: Refuse) -> tuple[Ints, Mask]:
    """Parses text into nanoseconds, and says which of them are still local wall-clock time."""
    if matches(text[:1000], r"^\d+(\.\d+)?(e\+?\d+)?$").mean() > 0.5:
        if not _spells_dates(text):
            return _from_count(text, bad)
    else:
        for zone in ("UTC", None):
            try:
                stamps = pc.cast(text, pa.timestamp("ns", zone))
            except pa.ArrowInvalid:
                continue  # not all ISO 8601 of this kind
            return pc.cast(stamps, pa.int64()).to_numpy(), np.full(len(text), zone is None)
    return _from_fields(text, dialect, bad)


def _from_count(text: pa.Array, bad: Refuse) -> tuple[Ints, Mask]:
    """As `_from_text`, for epoch times in any unit and for spreadsheets' day numbers."""
    if is_text(text) and not pc.all(pc.ascii_is_decimal(text)).as_py():
        is_number = matches(text, r"^\d{1,19}(\.\d+)?(e\+?\d+)?$")
        bad(~is_number, "is not a number, as the other times are")
    values = pc.cast(text, pa.float64(), safe=False).to_numpy()
    if 10_000 < np.median(values) < 100_000:
        bad((values < 10_000) | (values > 100_000), "is not a spreadsheet date, as the others are")
        seconds = np.rint((values - _SPREADSHEET_DAY_OF_1970) * 86_400).astype(np.int64)
        return seconds * SECOND_NS, np.ones(len(text), bool)
    # From 1980 to 2099 the four units do not overlap. Binance changes unit between its files.
    units_ns = np.select([values < 1e11, values < 1e14, values < 1e17], [10**9, 10**6, 10**3], 1)
    seconds_f = values / (SECOND_NS / units_ns)
    bad((seconds_f < 315_532_800) | (seconds_f > 4_102_444_800), "is not a date or an epoch time")
    try:
        time_ns = pc.cast(text, pa.int64()).to_numpy() * units_ns
    except pa.ArrowInvalid:
        time_ns = np.rint(seconds_f * 1e6).astype(np.int64) * 1000
    return time_ns, np.zeros(len(text), bool)


def _from_fields(text: pa.Array, dialect: Dialect, bad: Refuse) -> tuple[Ints, Mask]:
    """As `_from_text`, for dates and times that are spelled out but are not ISO 8601."""
    text = pc.utf8_lower(text)
    for compact, spelled in (
        (r"^(\d{4})(\d\d)(\d\d)[ t]?", r"\1-\2-\3 "),
        (r"^([\d./-]{8,10})[ t]+(\d\d)(\d\d)(\d\d)$", r"\1 \2:\3:\4"),
        (r"^([\d./-]{8,10})[ t]+(\d\d)(\d\d)(\d\d)[ .]?(\d{3,9})$", r"\1 \2:\3:\4.\5"),
        (r"^([\d./-]{8,10})[ t]+(\d\d)(\d\d)$", r"\1 \2:\3"),
    ):
        text = pc.replace_substring_regex(text, compact, spelled)
    fields = pc.extract_regex(text, _TIME)
    bad(fields.is_null().to_numpy(zero_copy_only=False), "is not in a form that fxbt reads")

    def number(values: pa.Array) -> Ints:
        return pc.cast(pc.utf8_lpad(values, 1, "0"), pa.int64()).to_numpy()

    def date_part(name: str) -> tuple[Ints, Mask]:
        """Its value, and whether it was the name of a month."""
        named = matches(fields.field(name), "^[a-z]")
        month = pc.index_in(
            pc.utf8_slice_codeunits(fields.field(name), 0, 3), pa.array(_MONTHS.split())
        )
        digits = number(pc.if_else(pa.array(named), "0", fields.field(name)))
        return np.where(named, month.fill_null(-1).to_numpy() + 1, digits), named

    a, a_named = date_part("a")
    b, b_named = date_part("b")
    c = number(fields.field("c"))
    year_first = matches(fields.field("a"), r"^\d{3,4}$")
    short_year = ~year_first & matches(fields.field("c"), r"^\d\d?$")
    unsure = ~year_first & ~a_named & ~b_named
    if dialect.date_order == "auto":
        advice = "set data.date_order to dmy or mdy"
        bad(unsure & short_year, f"could be read in more than one order; {advice}")
        days_first, months_first = np.sum(unsure & (a > 12)), np.sum(unsure & (b > 12))
        if days_first or months_first:
            dialect.date_order = "dmy" if days_first > months_first else "mdy"
        else:
            try:
                bad(unsure & (a != b), f"could have the day or the month first; {advice}")
            except InputError as error:
                # Those who put the month first write slashes or dashes, not dots.
                usual = "dmy" if matches(text, r"^\d\d?\.\d\d?\.").all() else None
                raise AmbiguousRowsError(str(error), "date_order", usual) from None
    month_first = a_named | (unsure & (dialect.date_order == "mdy"))
    year = np.where(year_first, a, c + short_year * np.where(c < 69, 2000, 1900))
    month = np.where(month_first, a, b)
    day = np.where(year_first, c, np.where(month_first, b, a))

    hour, minute, second = (number(fields.field(name)) for name in ("hour", "minute", "second"))
    twelve_hour = matches(fields.field("half"), "m")
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1)
    wrong_date = (month < 1) | (month > 12) | (dates.astype("M8[M]") != months)
    wrong_clock = (hour > np.where(twelve_hour, 12, 23)) | (minute > 59) | (second > 59)
    bad(wrong_date | wrong_clock, "is not a real date and time")

    hour = np.where(twelve_hour, hour % 12 + 12 * matches(fields.field("half"), "p"), hour)
    ahead_minutes = 60 * number(fields.field("ahead_h")) + number(fields.field("ahead_m"))
    ahead_minutes *= np.where(matches(fields.field("sign"), "-"), -1, 1)
    seconds = (hour * 60 + minute - ahead_minutes) * 60 + second
    time_ns = _to_ns(dates.astype(np.int64), DAY_NS, bad) + seconds * SECOND_NS
    time_ns += number(pc.utf8_rpad(fields.field("fraction"), 9, "0"))
    return time_ns, ~matches(fields.field("utc"), ".") & ~matches(fields.field("sign"), ".")


def _from_local(wall_ns: Ints, dialect: Dialect, bad: Refuse, of_events: bool) -> Ints:
    """Converts wall-clock times in the dialect's zone to UTC, across changes of the clocks."""
    import pandas as pd

    def localised(times_ns: Ints, in_summer: bool) -> Ints:
        wall = pd.DatetimeIndex(times_ns.astype("M8[ns]"))
        flags = np.full(len(wall), in_summer)
        return wall.tz_localize(timezone, ambiguous=flags, nonexistent="NaT").asi8.copy()

    timezone, never = dialect.timezone, np.iinfo(np.int64).min
    summer_ns, winter_ns = localised(wall_ns, True), localised(wall_ns, False)
    # The moment that the clocks jump can still end a bar, or start a day.
    edge = (summer_ns == never) & ((dialect.stamp == "close") | (wall_ns % DAY_NS == 0))
    before_ns = localised(wall_ns[edge] - 1, False)
    summer_ns[edge] = winter_ns[edge] = before_ns + (before_ns != never)
    bad(summer_ns == never, f"does not exist in {timezone}: the clocks skipped it")
    time_ns, late_ns = np.minimum(summer_ns, winter_ns), np.maximum(summer_ns, winter_ns)
    if dialect.more_may_follow and time_ns[-1] != late_ns[-1]:
        raise NeedsMoreRows
    # The hour when the clocks go back comes twice. Its second pass starts where time steps back.
    twice = np.flatnonzero(time_ns != late_ns)
    if wall_ns[0] > wall_ns[-1]:
        twice = twice[::-1]
    for day in np.unique(wall_ns[twice] // DAY_NS):
        rows = twice[wall_ns[twice] // DAY_NS == day]
        steps = np.diff(wall_ns[rows])
        back = np.flatnonzero(steps < 0 if of_events or (steps < 0).any() else steps == 0)
        bad(
            np.isin(np.arange(len(wall_ns)), rows) & (len(back) != 1),
            f"occurs twice in {timezone} and the file does not show which; save it with offsets",
        )
        time_ns[rows[back[0] + 1 :]] = late_ns[rows[back[0] + 1 :]]
    return time_ns
