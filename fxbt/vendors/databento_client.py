"""What Databento's history and live data have in common."""

import os
import re

from fxbt.core.errors import InputError, suggestion
from fxbt.data.symbols import is_continuous
from fxbt.vendors.access import DATABENTO_KEY

BAR_NS = {
    "ohlcv-1s": 10**9,
    "ohlcv-1m": 60 * 10**9,
    "ohlcv-1h": 3600 * 10**9,
    "ohlcv-1d": 86_400 * 10**9,
}
MAX_SYMBOLS = 2000


def api_key() -> str:
    key = os.environ.get(DATABENTO_KEY, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise InputError(f"set the environment variable {DATABENTO_KEY} to your Databento key")
    return key


def symbol_type(symbol: str) -> str:
    if symbol.endswith(".FUT"):
        return "parent"
    return "continuous" if is_continuous(symbol) else "raw_symbol"


def check_request(dataset: str, symbols: list[str], schema: str, schemas: list[str]) -> None:
    if schema not in schemas:
        raise InputError(
            f"the schema {schema!r} cannot be used here; {suggestion(schema, schemas)}"
        )
    if not re.fullmatch(r"[A-Z0-9]+\.[A-Z0-9]+", dataset):
        raise InputError(f"{dataset!r} is not a dataset, such as GLBX.MDP3")
    if len(symbols) > MAX_SYMBOLS:
        raise InputError(f"Databento takes {MAX_SYMBOLS:,} symbols at most")
    for symbol in symbols:
        if symbol == "ALL_SYMBOLS" or not re.fullmatch(r"[A-Za-z0-9][\w .:+=-]{0,69}", symbol):
            raise InputError(f"{symbol!r} is not one symbol, such as NQH7, NQ.v.0 or NQ.FUT")
