"""Our symbols as the broker's contracts, and back."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

import numpy as np
from msgspec import Struct

from fxbt.core.errors import InputError
from fxbt.data.sessions import DAY_NS
from fxbt.data.symbols import MONTH_CODES, expiry_months, is_outright
from fxbt.feed.orders import Intent
from fxbt.gateway.config import GatewayConfig, SymbolConfig

_PLACEHOLDERS = {"{code}": f"[{MONTH_CODES}]", "{y}": "[0-9]", "{yy}": "[0-9]{2}"}


class Contract(Struct, frozen=True, order=True, omit_defaults=True):
    symbol: str  # ours, or "" for a contract that the gateway does not trade
    name: str  # the broker's
    month: str = ""  # YYYYMM, unless the name has it

    def __str__(self) -> str:
        return f"{self.name} {self.month}".strip()


def is_future(own: SymbolConfig) -> bool:
    return own.security_type == "FUT" or "{" in own.symbol or bool(own.rolls)


class Contracts:
    def __init__(self, config: GatewayConfig) -> None:
        self._symbols: Mapping[str, SymbolConfig] = config.symbols
        self._zone = config.zone
        self._patterns = {name: _pattern(own.symbol or name) for name, own in self._symbols.items()}
        self._months: dict[tuple[str, int], str] = {}

    def current(self, symbol: str, intent: Intent) -> Contract:
        """The contract to trade. For a future it is the feed's, or else that of `rolls`."""
        own = self._symbols[symbol]
        name = own.symbol or symbol
        if not is_future(own):
            return Contract(symbol, name)
        month = self._month(symbol, intent)
        if "{" not in name:
            return Contract(symbol, name, month)
        parts = MONTH_CODES[int(month[4:]) - 1], month[3], month[2:4]
        for placeholder, part in zip(_PLACEHOLDERS, parts, strict=True):
            name = name.replace(placeholder, part)
        return Contract(symbol, name)

    def identify(self, name: str, month: str, security_type: str, currency: str) -> Contract:
        """The contract that a broker describes so. What it leaves out matches anything."""
        for symbol, own in self._symbols.items():
            pairs = (security_type, own.security_type), (currency, own.currency)
            differs = any(theirs and ours and theirs != ours for theirs, ours in pairs)
            if self._patterns[symbol].fullmatch(name) and not differs:
                has_month = is_future(own) and "{" not in own.symbol
                return Contract(symbol, name, month[:6] if has_month else "")
        return Contract("", " ".join(filter(None, (name, security_type, currency))), month[:6])

    def lacks_month(self, contract: Contract) -> bool:
        own = self._symbols.get(contract.symbol)
        return own is not None and is_future(own) and "{" not in own.symbol and not contract.month

    def _month(self, symbol: str, intent: Intent) -> str:
        if is_outright(intent.contract):
            key = intent.contract, intent.time // DAY_NS
            if key not in self._months:
                years, month = divmod(int(expiry_months(key[0], np.array([intent.time]))[0]), 12)
                self._months[key] = f"{1970 + years}{month + 1:02}"
            return self._months[key]
        today = datetime.fromtimestamp(intent.time // 10**9, UTC).astimezone(self._zone).date()
        rolls = self._symbols[symbol].rolls
        if begun := [day for day in rolls if day <= today]:
            return rolls[max(begun)].replace("-", "")
        raise InputError(
            f"the feed does not name the month of {symbol}, and symbols.{symbol}.rolls has no "
            f"date up to {today}"
        )


def _pattern(name: str) -> re.Pattern[str]:
    pattern = re.escape(name)
    for placeholder, meaning in _PLACEHOLDERS.items():
        pattern = pattern.replace(re.escape(placeholder), meaning)
    return re.compile(pattern)
