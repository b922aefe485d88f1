"""The contracts that fxbt knows by name."""

import tomllib
from functools import cache
from pathlib import Path

from fxbt.configs.layers import Layer, checked, plain_symbol, scoped


@cache
def _contracts() -> dict[str, Layer]:
    text = Path(__file__).with_name("contracts.toml").read_text(encoding="utf-8")
    return {symbol: checked(spec) for symbol, spec in tomllib.loads(text).items()}


def contract_layer(name: str, user: Layer) -> Layer:
    """A contract's specification and typical costs, with the user's additions. Empty if unknown."""
    return _contracts().get(plain_symbol(name), {}) | scoped(user, "contracts", name)
