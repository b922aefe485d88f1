"""The reference network and its market: about 1 MFLOP a bar."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

import fxbt
from fxbt.configs.settings import FeatureSettings
from fxbt.data.features.builtin import WARM_UP_BARS
from fxbt.data.features.pipeline import feature_names
from fxbt.data.market import Market
from fxbt.data.synthetic import synthetic_bars
from fxbt.engine.account import InstrumentContext
from fxbt.train.dataset import Dataset, split

FEATURES, REPLAY_BARS, HELD_OUT_BARS = 64, 500_000, 1000
NETWORK = {"network.width": 256, "network.head_width": 128, "network.atoms": 51}


@cache
def _market(bars: int) -> Market:
    table, random = synthetic_bars(bars, seed=0, edge=0.1), np.random.default_rng(0)
    market = fxbt.load(table, instrument="NQ")._market
    for index in range(FEATURES - len(feature_names(FeatureSettings())) - len(market.series.extra)):
        market.series.extra[f"noise{index}"] = random.standard_normal(bars)
    return market


@cache
def _dataset(bars: int) -> Dataset:
    market = _market(WARM_UP_BARS + bars + HELD_OUT_BARS)
    layer = NETWORK | {
        "account.max_position": 2.0,
        "features.columns": tuple(market.series.extra),
        "train.updates": 100_000,
        "train.validation_share": HELD_OUT_BARS / len(market.series),
    }
    return split([InstrumentContext(market.info, market.info.settings(layer))], [market.series])


def dataset(values: dict[str, Any], bars: int = REPLAY_BARS) -> Dataset:
    """Returns the reference dataset with `bars` bars to train on, under these further settings."""
    base = _dataset(bars)
    assert base.training[0].features.shape == (bars, FEATURES)
    context = base.contexts[0].with_settings(values)
    return replace(base, contexts=[context], training=[replace(base.training[0], context=context)])
