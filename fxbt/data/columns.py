"""Works out what each column of a table is from its name."""

import re
from collections.abc import Sequence

from fxbt.data.rows import PRICES
from fxbt.errors import InputError, suggestion

# Each list is in order of preference. Names are compared as lower-case letters and digits.
_VOLUME = ("volume", "tickvolume", "tickvol", "vol", "v", "totalvolume", "tickqty", "realvolume")
_SYMBOL = ("symbol", "ticker", "contract", "instrument", "pair")
_TIME = (
    *("tsevent", "opentime", "timestamp", "datetime", "gmttime", "localtime", "date", "time"),
    *("ts", "t", "dt", "unix", "tradedate", "starttime", "closetime", "endtime"),
)


def _plain(name: str) -> str:
    return re.sub(r"\(.*?\)|\[.*?\]|[^a-z0-9]", "", name.lower()).removesuffix("utc")


def _first(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    plain = [_plain(name) for name in names]
    return next((plain.index(word) for word in wanted if word in plain), None)


def price_columns(names: Sequence[str]) -> dict[str, int]:
    found = {}
    for price in PRICES:
        words = [price, f"{price}price", f"price{price}", price[0]]
        index = _first(names, [*words, "last", "closelast", "price"] if price == "close" else words)
        if index is not None:
            found[price] = index
    return found


def repeated_name(names: Sequence[str], index: int) -> bool:
    return [_plain(name) for name in names].count(_plain(names[index])) > 1


def volume_column(names: Sequence[str]) -> int | None:
    return _first(names, _VOLUME)


def symbol_column(names: Sequence[str]) -> int | None:
    return _first(names, _SYMBOL)


def time_column(names: Sequence[str]) -> int | None:
    return _first(names, _TIME)


def date_and_clock_columns(names: Sequence[str]) -> tuple[int, int] | None:
    date, clock = _first(names, ("date", "tradedate", "dtyyyymmdd")), _first(names, ("time",))
    if clock is None:
        clock = _first(names, ("timestamp", "opentime"))
    return None if date is None or clock is None else (date, clock)


def names_the_close(name: str) -> bool:
    return _plain(name) in ("closetime", "endtime")


def extra_column(names: Sequence[str], wanted: str, source: str) -> int:
    """The column that the user named. Case matters only where two names differ by it."""
    matches = [i for i, name in enumerate(names) if name == wanted] or [
        i for i, name in enumerate(names) if name.strip().casefold() == wanted.casefold()
    ]
    if len(matches) > 1:
        raise InputError(f"{source}: has more than one column named {wanted}")
    if not matches:
        hint = suggestion(wanted, names) if names else "it has no extra columns"
        raise InputError(f"{source}: has no column {wanted}; {hint}")
    return matches[0]
