"""Where an out-of-sample profit came from, and what higher costs leave of it."""

from collections.abc import Sequence

import numpy as np

from fxbt.configs.layers import value_of
from fxbt.configs.settings import FeatureSettings
from fxbt.data.features.pipeline import feature_names
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import History
from fxbt.study.folds import Fold, StudyData
from fxbt.study.out_of_sample import whole_test
from fxbt.study.summary import RegimeFigures

REGIMES = ("trending", "ranging", "volatile")
VOLATILE_SHARE, TRENDING_ADX = 0.25, 0.25
_COSTS = (
    "fee_per_unit",
    "fee_rate",
    "spread_ticks",
    "slippage_ticks",
    "maker_fee_per_unit",
    "maker_fee_rate",
    "funding_long_rate",
    "funding_short_rate",
)


def with_costs_times(context: InstrumentContext, multiple: int) -> InstrumentContext:
    """Returns the context with its costs multiplied. Rebates and earned funding are unchanged."""
    values = {f"costs.{name}": value_of(context.settings, f"costs.{name}") for name in _COSTS}
    return context.with_settings({key: v * multiple for key, v in values.items() if v and v > 0})


def by_regime(
    study_data: StudyData, folds: Sequence[Fold], history: History
) -> list[RegimeFigures]:
    """Splits the out-of-sample profit among trending, ranging and volatile bars.

    A bar's regime is judged at the close before it, so that its own move cannot choose it.
    """
    adx, regimes, pnls = feature_names(FeatureSettings()).index("adx"), [], []
    tested = study_data.slices(whole_test(folds))
    for (features, volatility_ticks), span, leg in zip(
        study_data.features, tested, history.legs, strict=True
    ):
        before = np.maximum(np.arange(span.start, span.stop) - 1, 0)
        volatility = volatility_ticks[before]
        is_volatile = volatility > np.quantile(volatility, 1 - VOLATILE_SHARE)
        regimes.append(np.where(is_volatile, 2, features[before, adx] < TRENDING_ADX))
        pnls.append(np.diff(leg.net_pnl, prepend=0))
    regime, pnl = np.concatenate(regimes), np.concatenate(pnls)
    counts, sums, squares = (np.bincount(regime, pnl**power, len(REGIMES)) for power in range(3))
    return [
        RegimeFigures(
            regime=name,
            share_of_bars=float(counts[index] / len(regime)),
            net_pnl=float(sums[index]),
            t_statistic=float(sums[index] / squares[index] ** 0.5) if squares[index] else None,
        )
        for index, name in enumerate(REGIMES)
    ]
