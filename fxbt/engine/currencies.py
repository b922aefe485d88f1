"""The currency that a pair's name says its profit is in."""

import re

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


def quote_currency(symbol: str) -> str:
    """JPY for EURJPY, EUR/JPY or EURJPY=X, and "" for a name that is not a pair's."""
    patterns = (rf"({_NATIONAL})=X", *(f"{_VENUE}{pair}{_KIND}" for pair in _PAIRS))
    matches = (re.fullmatch(pattern, symbol.upper()) for pattern in patterns)
    return next((plain_currency(match[1]) for match in matches if match), "")


def plain_currency(code: str) -> str:
    """The code under which a currency is compared with others."""
    return "USD" if re.fullmatch(_DOLLAR_COINS, code) else {"XBT": "BTC"}.get(code, code)
