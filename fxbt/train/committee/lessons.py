"""Gives each member of a committee its bars, its forecast and its reward."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from fxbt.configs.layers import changed
from fxbt.configs.settings import USUAL_VALUE_RANGE
from fxbt.core.arrays import Ints, Mask, Singles
from fxbt.train.committee.calibration import Calibration
from fxbt.train.forecast.fitting import Forecast
from fxbt.train.forecast.panel import Panel
from fxbt.train.learner import Lesson

# A member does not train on this many bars after its fold, whose features still hold its moves.
EMBARGO_BARS = 64


def fold_lessons(
    whole: Lesson,
    panel: Panel,
    calibration: Calibration,
    forecast: Forecast,
    forecast_moves: Singles,
    is_held_out: Mask,
    seed: int,
) -> Iterator[Lesson]:
    """One fold's lesson for each of train.forecast_shares.

    `forecast` must not have seen the fold. `forecast_moves` is what it predicts for each bar.
    """
    env, stride_bars = whole.env, calibration.stride_bars
    settings, upload = env.settings, env.device.upload
    input_weights = forecast.input_weights(len(panel.names)).astype(np.float32)
    own_inputs = whole.inputs @ torch.as_tensor(upload(input_weights))
    moves = upload(_sums_ahead(forecast_moves, stride_bars))
    is_drawn = purged(is_held_out, panel.legs, settings.train.steps * stride_bars)
    for share in settings.train.forecast_shares:
        # The lasso guards against the market's noise, and the forecast has been shrunk already.
        values = {"train.seed": seed, "train.sparsity": (1 - share) * settings.train.sparsity}
        own = changed(settings, calibration.values(settings, share) | values)
        yield replace(
            whole,
            env=env.taught(own, stride_bars, share, moves),
            own_inputs=own_inputs,
            is_drawn=is_drawn,
            reward_scale=own.network.support_limit / USUAL_VALUE_RANGE,
        )


def purged(is_held_out: Mask, legs: list[slice], reach_bars: int) -> Mask:
    """Marks the bars whose rewards, which reach so far ahead, keep clear of the held-out ones."""
    is_drawn = np.zeros(len(is_held_out), bool)
    for leg in legs:
        own = is_drawn[leg]
        own[: len(own) - reach_bars] = True
        held: Ints = np.flatnonzero(is_held_out[leg])
        if len(held):
            embargo_bars = min(EMBARGO_BARS, len(held) // 4)
            own[max(0, held[0] - reach_bars) : held[-1] + 1 + embargo_bars] = False
    return is_drawn


def _sums_ahead(values: Singles, bars: int) -> Singles:
    """Each value's sum with the next `bars` - 1. A sum that crosses instruments is never drawn."""
    running = np.r_[0, np.cumsum(np.r_[values, np.zeros(bars - 1)], dtype=np.float64)]
    return (running[bars:] - running[:-bars]).astype(np.float32)
