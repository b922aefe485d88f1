"""What a symbol says about its instrument, and which rows belong to the one that is wanted."""

import re

import numpy as np

from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import Layer, plain_symbol, scoped
from fxbt.data.rows import Ints, Rows
from fxbt.errors import InputError

MONTH_CODES = "FGHJKMNQUVXZ"

_OUTRIGHT = rf"([A-Z0-9]{{1,4}}?)([{MONTH_CODES}])(\d{{1,2}}|20\d\d)"
_CONTINUOUS = r"([A-Z0-9]+)\.[cnv]\.\d+(#\d+)?"
# How Yahoo, TradingView, Databento and some brokers write "the front contract".
_FRONT = r"([A-Z0-9]+)(?:=F|\.FUT)|([A-Z0-9]+)\d!|[/@]([A-Z0-9]+)"


def is_outright(symbol: str) -> bool:
    return re.fullmatch(_OUTRIGHT, symbol) is not None


def is_continuous(symbol: str) -> bool:
    return re.fullmatch(_CONTINUOUS, symbol) is not None


def is_spread(symbol: str) -> bool:
    return re.match(rf"{_OUTRIGHT}-{_OUTRIGHT}|UD:|[A-Z0-9]+:[A-Z0-9]{{1,2}} ", symbol) is not None


def futures_root(symbol: str) -> str | None:
    """NQ for NQH3, NQ.v.0 or NQ=F. None for a bare name: CL may be crude oil or a stock."""
    for pattern in (_OUTRIGHT, _CONTINUOUS, _FRONT):
        if match := re.fullmatch(pattern, symbol):
            return next(group for group in match.groups() if group)
    return None


def instrument_of(symbol: str) -> str:
    return futures_root(symbol) or symbol


def same_symbol(first: str, second: str) -> bool:
    return plain_symbol(first) == plain_symbol(second)


def same_instrument(first: str, second: str) -> bool:
    return same_symbol(instrument_of(first.upper()), instrument_of(second.upper()))


def different_expiries(first: str, second: str) -> bool:
    """NQ may mean NQH3, but NQM3 does not."""
    both = is_outright(first.upper()) and is_outright(second.upper())
    return both and same_instrument(first, second) and not same_symbol(first, second)


def known_contract(wanted: str, found: str, user: Layer) -> str:
    """The contract meant by the user's name for a market and the file's, or "" if none is."""
    name = instrument_of(wanted.upper() or found)
    if futures_root(wanted.upper()) or futures_root(found):
        candidates = [f"{name}.FUT", name]  # BTC futures are not spot BTC
    elif wanted or len(plain_symbol(found)) >= 6 or scoped(user, "contracts", name):
        candidates = [name]
    else:
        candidates = []  # a short bare name in a file may be a stock
    return next((candidate for candidate in candidates if contract_layer(candidate, user)), "")


def expiry_months(symbol: str, time_ns: Ints) -> Ints:
    """Months since 1970. NQH3 is the next March that ends in 3, so the name recurs each decade."""
    match = re.fullmatch(_OUTRIGHT, symbol)
    assert match
    years = time_ns.astype("M8[ns]").astype("M8[Y]").astype(np.int64) + 1970
    years += (int(match[3]) - years) % 10 ** len(match[3])
    return (years - 1970) * 12 + MONTH_CODES.index(match[2])


def select_instrument(rows: Rows, wanted: str, source: str, must_be_named: bool = False) -> Rows:
    """The rows of `wanted`, or of the only instrument there is. Spreads are dropped."""
    names = {symbol: instrument_of(symbol) for symbol in rows.symbols if not is_spread(symbol)}
    found = sorted(set(names.values()))
    listed = ", ".join(repr(name) for name in found[:8]) + ", ..." * (len(found) > 8)
    if not found:
        raise InputError(f"{source}: holds only spreads, which fxbt does not trade")
    kept = [
        symbol
        for symbol, name in names.items()
        if same_symbol(wanted, name) or same_symbol(wanted, symbol)
    ]
    if not (wanted and kept):
        if must_be_named and found[0] == "":
            raise InputError(f"{source}: names no symbol; say whose it is, as in {wanted}=FILE")
        # A file that names no symbol, or only Databento's id, is taken to be what the user says.
        if wanted and not (len(found) == 1 and found[0][:1] in ("", "#")):
            raise InputError(f"{source}: has no bars of {wanted}, only of {listed}")
        if len(found) > 1 and found[0].startswith("#"):
            raise InputError(f"{source}: has several instrument ids but no symbols for them")
        if len(found) > 1:
            raise InputError(f"{source}: holds {listed}; choose one with --instrument")
        kept = list(names)
    return rows.take(np.isin(rows.symbols, kept)[rows.symbol_ids])
