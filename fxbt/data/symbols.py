"""What a symbol says about its instrument, and which rows belong to the one that is wanted."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import Layer, plain_symbol, scoped
from fxbt.core.arrays import Ints
from fxbt.core.errors import InputError
from fxbt.data.raw_bars import RawBars

MONTH_CODES = "FGHJKMNQUVXZ"
# With a number after it, one of the contracts of a rolled series that has lost their names.
UNNAMED_CONTRACT = "#contract"
_LATE_TRADING_MONTHS = 6

_OUTRIGHT = rf"([A-Z0-9]{{1,4}}?)([{MONTH_CODES}])(\d{{1,2}}|20\d\d)"
_CONTINUOUS = r"([A-Z0-9]+)\.[cnv]\.\d+(#\d+)?"
# How Yahoo, TradingView, Databento and some brokers write "the front contract".
_FRONT = r"([A-Z0-9]+)(?:=F|\.FUT)|([A-Z0-9]+)\d!|[/@]([A-Z0-9]+)"


def is_outright(symbol: str) -> bool:
    """Whether a symbol names one expiry of a future, as NQH3 does."""
    return re.fullmatch(_OUTRIGHT, symbol) is not None


def is_continuous(symbol: str) -> bool:
    """Whether a symbol is one of Databento's continuous contracts, such as NQ.v.0."""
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
    return "" if symbol.lower().startswith(UNNAMED_CONTRACT) else futures_root(symbol) or symbol


def same_symbol(first: str, second: str) -> bool:
    return plain_symbol(first) == plain_symbol(second)


@lru_cache(1 << 16)
def instrument_key(symbol: str) -> str:
    """A name that is the same for every symbol of one instrument, however it is written."""
    return plain_symbol(instrument_of(symbol.upper()))


def same_instrument(first: str, second: str) -> bool:
    return instrument_key(first) == instrument_key(second)


def different_expiries(first: str, second: str) -> bool:
    """Whether two symbols are different expiries of one future. NQ may mean NQH3, but NQM3 not."""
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


def spec_of(symbol: str, specs: Mapping[str, Layer]) -> Layer:
    """The settings that the files' definitions give this contract, or else another expiry of it."""
    alike = (spec for name, spec in specs.items() if symbol and same_instrument(name, symbol))
    return specs.get(symbol) or next(alike, {})


def identified(
    user: Layer, found: str, specs: Mapping[str, Layer], otherwise: str = ""
) -> tuple[str, Layer]:
    """Identifies the market that a file calls `found`. Returns its known contract and settings.

    The user's settings override the known contract's, which override the files' definitions.
    `otherwise` is the known contract to use if the names suggest none.
    """
    wanted = user.get("instrument.symbol", "")
    known = known_contract(wanted, found, user) or otherwise
    layer = spec_of(found, specs) | contract_layer(known, user) | user
    return known, layer | {"instrument.symbol": wanted or instrument_of(found)}


def expiry_months(symbol: str, time_ns: Ints) -> Ints:
    """The expiry that a symbol means at each time, in months since 1970.

    NQH3 is the next March of a year that ends in 3, so the name recurs each decade. Some
    contracts trade after the month that they are named for, as SR3Z3 did until March 2024.
    """
    match = re.fullmatch(_OUTRIGHT, symbol)
    assert match
    months = time_ns.astype("M8[ns]").astype("M8[M]").astype(np.int64)
    years = (months - (_LATE_TRADING_MONTHS if len(match[3]) == 1 else 120)) // 12 + 1970
    years += (int(match[3]) - years) % 10 ** len(match[3])
    return (years - 1970) * 12 + MONTH_CODES.index(match[2])


def may_be(symbol: str, wanted: str) -> bool:
    """Whether a contract could turn out to be of the instrument that is wanted."""
    is_unnamed = not wanted or symbol[:1] in ("", "#")
    is_named = same_symbol(wanted, symbol) or same_symbol(wanted, instrument_of(symbol))
    return not is_spread(symbol) and (is_unnamed or is_named)


class SymbolIndex:
    """Finds an instrument's symbols among many, without a pass over them all."""

    def __init__(self, symbols: list[str]) -> None:
        self.symbols = symbols
        self._unnamed = [at for at, symbol in enumerate(symbols) if symbol[:1] in ("", "#")]
        self._named: dict[str, list[int]] = {}
        for at, symbol in enumerate(symbols):
            if not is_spread(symbol):
                for name in {plain_symbol(symbol), plain_symbol(instrument_of(symbol))}:
                    self._named.setdefault(name, []).append(at)

    def chosen(self, wanted: str, source: str, must_be_named: bool) -> list[int]:
        """The positions of `chosen_symbols`."""
        if wanted and (named := self._named.get(plain_symbol(wanted))):
            return named
        kept = set(chosen_symbols(self.symbols, wanted, source, must_be_named))
        return [at for at, symbol in enumerate(self.symbols) if symbol in kept]

    def candidates(self, wanted: str) -> list[str]:
        """The symbols that `may_be` what is wanted, in their order."""
        if not wanted:
            return [symbol for symbol in self.symbols if not is_spread(symbol)]
        found = {*self._named.get(plain_symbol(wanted), ()), *self._unnamed}
        return [self.symbols[at] for at in sorted(found)]


def select_instrument(
    rows: RawBars, wanted: str, source: str, must_be_named: bool = False
) -> RawBars:
    """The rows of `wanted`, or of the only instrument there is. Spreads are dropped."""
    kept = chosen_symbols(rows.symbols, wanted, source, must_be_named)
    if not len(rows := rows.take(np.isin(rows.symbols, kept)[rows.symbol_ids])):
        raise InputError(f"{source}: has no trades of {kept[0]}")
    return rows


def chosen_symbols(
    symbols: Sequence[str], wanted: str, source: str, must_be_named: bool = False
) -> list[str]:
    """The symbols that belong to `wanted`, or to the only instrument there is. Otherwise raises."""
    names = {symbol: instrument_of(symbol) for symbol in symbols if not is_spread(symbol)}
    found = sorted(set(names.values()))
    listed = ", ".join(repr(name) for name in found[:8])
    if len(found) > 8:
        listed += ", ..."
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
    return kept
