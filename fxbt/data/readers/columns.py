"""Works out what each column of a table is from its name."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from fxbt.core.arrays import Floats
from fxbt.core.errors import InputError, suggestion
from fxbt.data.raw_bars import PRICES

# Each list is in order of preference, and is compared without case, accents or punctuation.
_PRICE_WORDS = {
    "open": "abertura apertura ouverture ouv eröffn eröffnung erster açılış otwarcie откр "
    "открытие 开盘 开盘价 始値",
    "high": "máxima máximo massimo haut plushaut hoch yüksek najwyższy max макс максимум 高 最高 "
    "最高价 高値",
    "low": "mínima mínimo bas plusbas tief düşük najniższy min мин минимум 低 最低 最低价 安値",
    "close": "last closelast lastprice price último fechamento cierre chiusura dernier clôture "
    "zuletzt schluss schlusskurs şimdi kapanış zamknięcie цена закрытие 收盘 收盘价 終値",
}
_DATE = "date tradedate dtyyyymmdd data fecha datum tarih дата 日期 日付"
_CLOCK = "time hora heure ora zeit uhrzeit czas время 时间 時刻"
_ROLES = {
    "volume": "volume tickvolume tickvol vol v totalvolume tickqty realvolume volumen wolumen "
    "hacim объем 成交量 交易量 出来高",
    "symbol": "symbol ticker contract instrument pair",
    "time": "tsevent opentime timestamp datetime gmttime localtime date time ts t dt unix "
    "tradedate starttime closetime endtime transacttime transactiontime tradetime "
    f"{_DATE} {_CLOCK}",
    "date": _DATE,
    "clock": f"{_CLOCK} timestamp opentime",
    # These two time an event more exactly than any other column beside them.
    "event time": "tsrecv timemsc",
    "trade price": "price tradeprice lastprice last px lastpx p preço precio prix preis цена",
    "trade size": "size amount quantity qty tradesize lastsize lastqty sz volume vol v q",
    "side": "side aggressor aggressorside takerside buysell direction",
    "buyer is maker": "isbuyermaker buyermaker isbuyerthemaker m",
}
_SIZE = "size|sz|qty|quantity|amount|volume|vol|v|q"
_LEVEL = re.compile(
    rf"(?:best|l(?:evel)?(\d+))?(bid|ask|offer|[ab](?=[pvq]\d))s?(\d*)(?:price|px|p|({_SIZE}))?(\d*)"
)


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    """A name without case, accents, punctuation, bracketed units or a trailing UTC."""
    bare = re.sub(r"\(.*?\)|\[\D*?\]", "", name[:200].casefold())
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", bare)).removesuffix("utc")


def _first(names: Sequence[str], wanted: str) -> int | None:
    plain = list(map(_plain, names))
    return next((plain.index(word) for word in map(_plain, wanted.split()) if word in plain), None)


def column(names: Sequence[str], role: str) -> int | None:
    """The index of the column that best fits `role`, a key of _ROLES, or None."""
    return _first(names, _ROLES[role])


def price_columns(names: Sequence[str], of: str = "") -> dict[str, int]:
    """The open, high, low and close that are there: plain ones, or those `of` bid, ask or mid."""
    found = {}
    for price in PRICES:
        words = f"{price} {price}price price{price} {price[0]} {_PRICE_WORDS[price]}"
        if of:
            words = f"{of}{price} {price}{of} {of}{price[0]} {price[0]}{of} {of}{price}price"
        if (index := _first(names, words)) is not None:
            found[price] = index
    return found


def bar_columns(names: Sequence[str]) -> list[dict[str, int]]:
    """The price columns of a table of bars: one set of four, a bid's and an ask's, or none."""
    plain, bid, ask, mid = (price_columns(names, of) for of in ("", "bid", "ask", "mid"))
    for sets in ([plain], [bid, ask], [mid], [bid], [ask]):
        if all(len(prices) == len(PRICES) for prices in sets):
            return sets
    return []


def level_columns(names: Sequence[str]) -> list[list[tuple[int, int | None]]]:
    """For bids and then asks, each level's price and size columns, best first."""
    found: dict[tuple[bool, int, bool], int] = {}
    for index, name in enumerate(names):
        if match := _LEVEL.fullmatch(_plain(name)):
            number = int(match[1] or match[3] or match[5] or 0)
            found.setdefault((match[2][0] != "b", number, bool(match[4])), index)
    numbers = sorted(n for is_ask, n, is_size in found if is_ask and not is_size)
    numbers = [number for number in numbers if (False, number, False) in found]
    return [
        [(found[is_ask, n, False], found.get((is_ask, n, True))) for n in numbers]
        for is_ask in (False, True)
    ]


def table_kind(names: Sequence[str]) -> str | None:
    """Classifies a table by its columns' names.

    The answer is bars, events, definitions or other, or None if they are not of market data.
    """
    if bar_columns(names):
        return "bars"
    if {"raw_symbol", "min_price_increment"} <= set(names):
        return "definitions"
    if "rtype" in names and {"stat_type", "is_trading", "ref_price"} & set(names):
        return "other"
    # Bars that lack a column must not pass for trades.
    if price_columns(names).keys() - {"close"}:
        return None
    return "events" if level_columns(names)[0] or column(names, "trade price") is not None else None


def unknown_table(names: Sequence[str], where: str, shown: object) -> InputError:
    missing = [price for price in PRICES if price not in price_columns(names)]
    return InputError(
        f"{where}: found no {', '.join(missing)} column in {str(shown)[:120]!r}; beside a time, "
        "fxbt needs an open, high, low and close, or a price, or a bid and an ask"
    )


def volume_columns(names: Sequence[str]) -> list[int]:
    """The columns that may hold volume: the usual one first, then others such as Volume BTC."""
    first = column(names, "volume")
    others = [i for i, name in enumerate(names) if re.fullmatch("volume[a-z]{2,5}", _plain(name))]
    return others if first is None else [first, *others]


def repeated_name(names: Sequence[str], index: int) -> bool:
    return list(map(_plain, names)).count(_plain(names[index])) > 1


def names_the_close(name: str) -> bool:
    """Whether a time column's name says that it holds each bar's close."""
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


def named_extras(
    extra: Mapping[str, Floats], wanted: Sequence[str], source: str
) -> dict[str, Floats]:
    """The columns that the user named, under the user's spelling."""
    available = list(extra)
    return {name: extra[available[extra_column(available, name, source)]] for name in wanted}
