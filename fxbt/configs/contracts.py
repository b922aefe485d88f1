"""The contracts that fxbt knows by name."""

import tomllib
from functools import cache
from pathlib import Path

from fxbt.configs.layers import Layer, checked


@cache
def _contracts() -> dict[str, Layer]:
    text = Path(__file__).with_name("contracts.toml").read_text(encoding="utf-8")
    return {
        symbol: checked(spec) | {"instrument.symbol": symbol}
        for symbol, spec in tomllib.loads(text).items()
    }


def contract_layer(symbol: str | None) -> Layer:
    """A known contract's specification and typical costs; empty for any other symbol."""
    return dict(_contracts().get((symbol or "").upper(), {}))
