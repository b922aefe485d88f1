"""Notices a known contract whose prices are in other units than its multiplier assumes."""

import tomllib
from functools import cache
from importlib.resources import files

import numpy as np

from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import plain_symbol
from fxbt.core.arrays import Floats
from fxbt.data.locations import DataWarning

_SAMPLE = 2000


@cache
def price_ranges() -> dict[str, list[float]]:
    """The lowest and highest plausible price of each known contract."""
    return tomllib.loads((files("fxbt.configs") / "price_ranges.toml").read_text(encoding="utf-8"))


def scale_warnings(known_contract: str, multiplier: float, prices: Floats) -> list[DataWarning]:
    """A warning if the median price is implausible, unless the multiplier makes up for it."""
    if not len(prices) or (limits := price_ranges().get(plain_symbol(known_contract))) is None:
        return []
    median = float(np.median(prices[:: len(prices) // _SAMPLE + 1]))
    own_multiplier = contract_layer(known_contract, {}).get("instrument.multiplier", 1.0)
    low, high = limits
    if any(low <= price <= high for price in (median, median * multiplier / own_multiplier)):
        return []
    text = (
        f"prices near {median:.6g} are on another scale than {known_contract}'s, which lie between "
        f"{low:,} and {high:,}; unless they are back-adjusted, profits and costs are wrong, so "
        "convert them, or set instrument.multiplier and instrument.tick_size to suit"
    )
    return [DataWarning(text)]
