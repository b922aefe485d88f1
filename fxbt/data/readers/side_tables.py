"""Reads the tables that go beside market data: a universe, rates of exchange and funding rates."""

import re
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np
from msgspec import inspect

from fxbt.configs.layers import Layer, checked, setting_types
from fxbt.configs.settings import ACCOUNT_WIDE
from fxbt.core.arrays import Floats, Ints
from fxbt.core.errors import InputError
from fxbt.core.remarks import some_of
from fxbt.data.raw_bars import refuse
from fxbt.data.readers import columns
from fxbt.data.readers.numbers import decimal_mark, parse_numbers
from fxbt.data.readers.table_chunk import AmbiguousRowsError, Dialect, TableChunk
from fxbt.data.readers.times import chunk_times
from fxbt.data.sessions import DAY_NS, SECOND_NS, sessions
from fxbt.data.step_series import StepSeries
from fxbt.data.symbols import instrument_key

MAX_INSTRUMENTS = 20_000
_PER_INSTRUMENT = ("instrument.", "account.", "costs.", "risk.", "data.", "policy.")
# An empty cell among these is more likely missing than meant.
_TERMS = ("instrument.multiplier", "instrument.currency", "costs.", "risk.group")
_MINUTE_NS = 60 * SECOND_NS


def universe_rows(table: TableChunk, dialect: Dialect) -> dict[str, Layer]:
    """Each instrument's settings, by its symbol, in the table's order. An empty cell sets none."""
    if len(table) > MAX_INSTRUMENTS:
        raise InputError(f"{table.source}: has more than {MAX_INSTRUMENTS:,} instruments")
    named = columns.column(table.names, "symbol")
    keys = {i: _setting_of(table, i, dialect) for i in range(len(table.names)) if i != named}
    keys = {index: key for index, key in keys.items() if key}
    if len(set(keys.values())) < len(keys):
        repeated = max(keys.values(), key=list(keys.values()).count)
        raise InputError(f"{table.source}: has more than one column for {repeated}")
    numeric = [index for index, key in keys.items() if _is_numeric(key)]
    mark = decimal_mark([table.cells(index) for index in numeric], dialect, table.locate)

    def values(index: int | None) -> list[object]:
        if index is None or index not in numeric:
            codes, words = table.words(index)
            return [words[code] or None for code in codes]
        numbers = parse_numbers(table.cells(index), table.names[index], mark, table.locate)
        return [None if np.isnan(x) else x if x % 1 else int(x) for x in numbers.tolist()]

    rows: dict[str, Layer] = {}
    seen: dict[str, int] = {}
    groups: dict[str, object] = {}
    for row, (symbol, *cells) in enumerate(zip(*map(values, [named, *keys]), strict=True)):
        if not symbol:
            raise InputError(f"{table.locate(row)}: has no symbol")
        if (first := seen.setdefault(instrument_key(str(symbol)), row)) != row:
            raise InputError(
                f"{table.locate(row)}: {symbol} is listed at {table.locate(first)} too"
            )
        given = {k: v for k, v in zip(keys.values(), cells, strict=True) if v is not None}
        if group := given.get("risk.group"):
            # Bonds and bonds are one group, which keeps its first spelling.
            given["risk.group"] = groups.setdefault(_tidied(str(group)), group)
        rows[str(symbol)] = checked(given, table.locate(row))
    for key in (key for key in keys.values() if key.startswith(_TERMS)):
        if lacking := [symbol for symbol, own in rows.items() if key not in own]:
            table.warn(dialect, f"has no {key} for {some_of(lacking)}, so the default applies")
    return rows


def _tidied(name: str) -> str:
    """A name without the differences that typing it again may bring."""
    return unicodedata.normalize("NFKC", name).strip(" .").upper()


def _setting_of(table: TableChunk, index: int, dialect: Dialect) -> str:
    """The key of the setting that a column holds, or "" if it holds something else."""
    name = re.sub(r"[\s-]+", "_", table.names[index].strip().lower())
    known = [key for key in setting_types() if key.startswith(_PER_INSTRUMENT)]
    own = [key for key in known if name in (key, key.partition(".")[2]) and key not in ACCOUNT_WIDE]
    if own and own[0] != "instrument.symbol":
        return own[0]
    if "." in name:
        if name not in setting_types():
            checked({name: ""}, table.source)  # says what may have been meant
        raise InputError(f"{table.source}: {name} cannot be set for one instrument")
    if name and name != "__index_level_0__":
        table.warn(
            dialect, f"has the column {table.names[index]}, which is no setting, and is unused"
        )
    return ""


def _is_numeric(key: str) -> bool:
    kind = inspect.type_info(setting_types()[key])
    kind = kind.types[0] if isinstance(kind, inspect.UnionType) else kind
    return isinstance(kind, inspect.IntType | inspect.FloatType)


def exchange_rates(table: TableChunk, dialect: Dialect) -> dict[str, StepSeries]:
    """Each currency's rates, by the time at which they are known."""
    time_ns, rates = _times_and_numbers(table, dialect, "rate")
    refuse(rates <= 0, table.locate, lambda row: f"the rate {rates[row]:g} is not above zero")
    # A rate on a date is known at that date's close.
    zone = "utc" if not np.any(time_ns % DAY_NS) else dialect.timezone
    if np.array_equal(sessions(zone, time_ns)[1], time_ns):
        time_ns = sessions(zone, time_ns + DAY_NS * 3 // 2)[1]
    found = dict(_by_name(table, "currency", _tidied, time_ns, rates))
    if odd := [repr(name) for name in found if not re.fullmatch(r"[\w.]+", name, re.ASCII)]:
        table.warn(dialect, f"has rates of {some_of(odd)}, which is no currency's code")
    return found


def funding_sums(table: TableChunk, dialect: Dialect) -> dict[str, StepSeries]:
    """Each symbol's running sum of funding rates. The symbol is "" if the table names none."""
    time_ns, rates = _times_and_numbers(table, dialect, "funding rate")
    cause = "is no share of notional; write 0.01% as 0.0001"
    refuse(
        np.abs(rates) >= 0.5, table.locate, lambda row: f"the funding rate {rates[row]:g} {cause}"
    )
    # Exchanges stamp a payment some milliseconds after the hour that it is for.
    time_ns = time_ns // _MINUTE_NS * _MINUTE_NS
    found = _by_name(table, "symbol", lambda name: instrument_key(_tidied(name)), time_ns, rates)
    return {name: StepSeries(own.time_ns, own.values.cumsum()) for name, own in found}


def _times_and_numbers(table: TableChunk, dialect: Dialect, role: str) -> tuple[Ints, Floats]:
    index = columns.column(table.names, role)
    assert index is not None
    mark = decimal_mark([table.cells(index)], dialect, table.locate)
    try:
        _, time_ns = chunk_times(table, dialect)
    except AmbiguousRowsError as ambiguity:
        if not ambiguity.usual:
            raise
        dialect.date_order = ambiguity.usual
        table.warn(dialect, "was read with the day first, as dates with dots are written")
        _, time_ns = chunk_times(table, dialect)
    return time_ns, parse_numbers(table.cells(index), table.names[index], mark, table.locate)


def _by_name(
    table: TableChunk, role: str, key: Callable[[str], str], time_ns: Ints, values: Floats
) -> Iterator[tuple[str, StepSeries]]:
    """Splits a table by the `key` of the names in one column. Empty values are passed over."""
    codes, words = table.words(columns.column(table.names, role))
    names, merged = np.unique(list(map(key, words)), return_inverse=True)
    codes = merged[codes]
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.lexsort((time_ns[rows], codes[rows]))]
    is_repeat = np.r_[False, (np.diff(codes[rows]) == 0) & (np.diff(time_ns[rows]) == 0)][
        : len(rows)
    ]
    refuse(
        is_repeat & (values[rows] != np.roll(values[rows], 1)),
        lambda at: table.locate(rows[at]),
        lambda at: f"has the same time as {table.locate(rows[at - 1])}, but another rate",
    )
    rows = rows[~is_repeat]
    for own in filter(len, np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)):
        yield str(names[codes[own[0]]]), StepSeries(time_ns[own], values[own])
