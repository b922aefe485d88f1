"""The currencies that a pair's name gives."""

import re
from functools import lru_cache

_NATIONAL = (
    "AED|ARS|AUD|BGN|BRL|CAD|CHF|CLP|CNH|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|"
    "KES|KRW|KWD|KZT|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|"
    "UAH|USD|VND|ZAR"
)
# These count as the dollar.
_DOLLAR_COINS = "USDT|USDC|FDUSD|BUSD|TUSD|DAI"
_QUOTES = f"{_NATIONAL}|{_DOLLAR_COINS}|BTC|XBT|ETH|BNB"
_BASES = f"{_QUOTES}|XAU|XAG|XPT|XPD|ADA|AVAX|BCH|DOGE|DOT|LINK|LTC|SOL|TRX|XLM|XRP"
_PAIRS = (
    rf"[A-Z0-9]+[-/_ ]({_QUOTES})",
    rf"(?:{_BASES})\.?({_QUOTES})",
    # With no separator and an unknown base, only endings that no stock's name has.
    r"[A-Z0-9]{2,}(USDT|USDC)",
    r"[A-Z0-9]{3,}(USD|BTC)",
)
# A venue before the pair (FX:EURJPY), and what Yahoo, brokers and crypto venues put after it.
_VENUE, _KIND = r"(?:[A-Z_]+:)?", r"(?:=X|[-_ ]?(?:PERP|SWAP)|[.:][A-Z]+|[M+#])?"


@lru_cache(1 << 16)
def quote_currency(symbol: str) -> str:
    """JPY for EURJPY, EUR/JPY or EURJPY=X, and "" for a name that is not a pair's."""
    patterns = (rf"({_NATIONAL})=X", *(f"{_VENUE}{pair}{_KIND}" for pair in _PAIRS))
    matches = (re.fullmatch(pattern, symbol.upper()) for pattern in patterns)
    return next((match[1] for match in matches if match), "")


def base_currency(symbol: str) -> str:
    """EUR for EURJPY, USD for JPY=X, and "" for a name that is not a pair's."""
    name, quote = symbol.upper(), quote_currency(symbol)
    if not quote or name == f"{quote}=X":
        return quote and "USD"
    found = re.fullmatch(rf"{_VENUE}([A-Z0-9]+?)[-/_ .]?{quote}{_KIND}", name)
    return found[1] if found else ""


def plain_currency(code: str) -> str:
    """The code under which a currency is compared with others."""
    return "USD" if re.fullmatch(_DOLLAR_COINS, code) else {"XBT": "BTC"}.get(code, code)
