"""Works out what each column of a table is from its name."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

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
    "zuletzt schluss schlusskurs şimdi kapanış zamknięcie цена закрытие 收盘 收盘价 終値 "
    "settle settlement settleprice settlementprice pxlast pxsettle",
}
_DATE = "date tradedate dtyyyymmdd data fecha datum tarih дата 日期 日付"
_CLOCK = "time hora heure ora zeit uhrzeit czas время 时间 時刻"
_VOLUME = (
    "volumen volumi wolumen hacim объем 成交量 交易量 出来高 quantité quantidade quantità cantidad "
    "menge anzahl stück ilość miktar количество 数量"
)
# Pairs of columns that add up to a bar's volume.
_VOLUME_HALVES = (
    ("up upvol upvolume", "down downvol downvolume dnvol"),
    ("buyvolume buyvol volumebuy", "sellvolume sellvol volumesell"),
    ("bidvolume bidvol", "askvolume askvol"),
)
_QUOTE_WORDS = {"geld": "bid", "brief": "ask", "geldkurs": "bid", "briefkurs": "ask"}
_ROLES = {
    "volume": f"volume tickvolume tickvol vol v totalvolume tickqty realvolume {_VOLUME} "
    "totvol totalvol tradevolume tradedvolume volumetraded basevolume basevol pxvolume lastvolume "
    "tottrdqty totaltradedquantity totaltradequantity sharestraded noofshares qty quantity",
    "symbol": "symbol ticker contract instrument pair",
    "time": "tsevent opentime timestamp datetime gmttime localtime date time ts t dt unix "
    "tradedate starttime closetime endtime transacttime transactiontime tradetime "
    "fundingtime calctime "
    f"{_DATE} {_CLOCK}",
    "currency": "currency ccy",
    "rate": "rate fxrate exchangerate",
    "funding rate": "fundingrate lastfundingrate funding",
    "date": _DATE,
    "clock": f"{_CLOCK} timestamp opentime",
    # These two time an event more exactly than any other column beside them.
    "event time": "tsrecv timemsc",
    "trade price": "price tradeprice lastprice last px lastpx p preço precio prix preis цена "
    "prezzo cena fiyat kurs cours 价格 成交价 最新价 価格",
    # Beside a bid and an ask these are a trade's price, and alone they are a bar's close.
    "last price": "último dernier letzter zuletzt ostatni последняя",
    "trade size": "size amount quantity qty tradesize lastsize lastqty sz volume vol v q "
    f"lastvolume tradevolume taille tamaño tamanho größe {_VOLUME}",
    "side": "side aggressor aggressorside takerside buysell direction",
    "buyer is maker": "isbuyermaker buyermaker isbuyerthemaker m",
}
_SIZE = "size|sz|qty|quantity|amount|volume|vol|v|q"
# Tables that go beside market data.
SIDE_KINDS = ("rates", "funding", "universe")
_SYMBOL = r"(?=.*[A-Z])[A-Z0-9^][A-Z0-9._=/^&!: -]*(_\w+)?"
_LEVEL = re.compile(
    rf"(?:best|l(?:evel)?(\d+))?(bid|ask|offer|[ab](?=[pvq]\d))s?(\d*)(?:price|px|p|({_SIZE}))?(\d*)"
)


class UnknownTableError(InputError):
    """The columns of a table are of no kind that fxbt reads."""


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
    """The price columns of a table of bars: one set of four, a bid's and an ask's, or none.

    If there is only a close, it stands for all four.
    """
    plain, bid, ask, mid = (price_columns(names, of) for of in ("", "bid", "ask", "mid"))
    for sets in ([plain], [bid, ask], [mid], [bid], [ask]):
        if all(len(prices) == len(PRICES) for prices in sets):
            return sets
    is_event = level_columns(names)[0] or column(names, "trade price") is not None
    if plain.keys() == {"close"} and not (is_event and _first(names, "close") is None):
        return [] if level_columns(names)[0] else [dict.fromkeys(PRICES, plain["close"])]
    return []


def symbol_columns(names: Sequence[str]) -> list[int]:
    """The columns of a wide table, which has a time and then closes under each symbol. Or none."""
    times = {column(names, role) for role in ("time", "date", "clock")}
    others = [index for index, name in enumerate(names) if index not in times and name]
    others = [index for index in others if names[index] != "__index_level_0__"]
    # Tickers such as C, O and V are also the short names of a bar's columns.
    spelled = [name for name in names if len(name) > 1]
    has_roles = price_columns(spelled) or level_columns(spelled)[0]
    are_symbols = all(re.fullmatch(_SYMBOL, names[index]) for index in others)
    return others if len(others) > 1 and are_symbols and not has_roles else []


def level_columns(names: Sequence[str]) -> list[list[tuple[int, int | None]]]:
    """For bids and then asks, each level's price and size columns, best first."""
    found: dict[tuple[bool, int, bool], int] = {}
    for index, name in enumerate(names):
        if match := _LEVEL.fullmatch(_QUOTE_WORDS.get(plain := _plain(name), plain)):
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

    The answer is bars, wide, events, definitions, other or one of SIDE_KINDS, or else None.
    """
    sets = bar_columns(names)
    if side_kind := None if sets or level_columns(names)[0] else _side_kind(names):
        return side_kind
    if symbol_columns(names) and not (sets and len(set(sets[0].values())) > 1):
        return "wide"
    if sets:
        return "bars"
    if {"raw_symbol", "min_price_increment"} <= set(names):
        return "definitions"
    if "rtype" in names and {"stat_type", "is_trading", "ref_price"} & set(names):
        return "other"
    # Bars that lack a column must not pass for trades.
    if price_columns(names).keys() - {"close"}:
        return None
    return "events" if level_columns(names)[0] or column(names, "trade price") is not None else None


def _side_kind(names: Sequence[str]) -> str | None:
    def has(*roles: str) -> bool:
        return all(column(names, role) is not None for role in roles)

    if has("trade price") or "rtype" in names:
        return None
    if has("funding rate") or has("currency", "rate"):
        return "funding" if has("funding rate") else "rates"
    return "universe" if has("symbol") and not (has("time") or price_columns(names)) else None


def unknown_table(names: Sequence[str], where: str, shown: object) -> InputError:
    missing = [price for price in PRICES if price not in price_columns(names)]
    return UnknownTableError(
        f"{where}: found no {', '.join(missing)} column in {str(shown)[:120]!r}; beside a time, "
        "fxbt needs an open, high, low and close, a close alone, a price, a bid and an ask, "
        "or a column for each symbol, named in capitals"
    )


def volume_columns(names: Sequence[str]) -> list[int]:
    """The columns that may hold volume: the usual one first, then others such as Volume BTC."""
    first = column(names, "volume")
    others = [i for i, name in enumerate(names) if re.fullmatch("volume[a-z]{2,5}", _plain(name))]
    return others if first is None else [first, *others]


def volume_halves(names: Sequence[str]) -> list[int]:
    """Two columns whose sum is the volume, such as Up and Down, or none."""
    for words in _VOLUME_HALVES:
        found = [index for half in words if (index := _first(names, half)) is not None]
        if len(found) == 2:
            return found
    return []


def rival_closes(names: Sequence[str], chosen: int) -> list[str]:
    """The other columns that could have been taken for the close."""
    words = {"close", "last", "lastprice", "settle", "settlement", "settleprice", "settlementprice"}
    return [name for index, name in enumerate(names) if index != chosen and _plain(name) in words]


def may_be_volume(name: str, values: Floats) -> bool:
    """Whether a column that has no role is named like a volume, or holds what looks like one."""
    plain = _plain(name)
    if re.search("vol(?!at)|qty|quant|size|amount|turnover|shares|contracts|lots|umsatz", plain):
        return True
    is_other = re.search(
        r"^(oi|id|n|no|index|unnamed\d*)$|interest|openint|spread|time|date", plain
    )
    are_counts = np.all((values >= 0) & (values == np.rint(values))) and values.max() >= 10
    return bool(are_counts and not is_other and np.any(np.diff(values) < 0))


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
