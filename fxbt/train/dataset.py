"""Splits a market in time, and fits the normalisation on the earlier part alone."""

from dataclasses import dataclass

import numpy as np

from fxbt.configs.settings import Settings
from fxbt.data.features import WARM_UP_BARS, FeatureStream, Singles
from fxbt.data.market import Chunk, Market
from fxbt.errors import InputError
from fxbt.kernels.forward import INPUT_LIMIT
from fxbt.kernels.records import Records
from fxbt.model.bundle import Provenance

MIN_SPAN_BARS = 16


@dataclass(frozen=True)
class Part:
    series: Chunk
    features: Singles
    volatility_ticks: Singles

    @property
    def bars(self) -> Records:
        return self.series.bars


@dataclass(frozen=True)
class Dataset:
    training: Part
    validation: Part
    input_mean: Singles
    input_scale: Singles
    seen: Provenance  # with no update yet

    def training_inputs(self) -> Singles:
        inputs = (self.training.features - self.input_mean) * self.input_scale
        return np.clip(inputs, -INPUT_LIMIT, INPUT_LIMIT, out=inputs)


def split(market: Market, settings: Settings) -> Dataset:
    series = market.series
    held_out = round(len(series) * settings.train.validation_share)
    boundary = len(series) - held_out
    if min(boundary - WARM_UP_BARS, held_out) < MIN_SPAN_BARS:
        raise InputError(
            f"{len(series)} bars are too few to train on: features need {WARM_UP_BARS} to warm "
            f"up, then training and validation need {MIN_SPAN_BARS} each"
            + "; data.bars can make finer ones"
            * bool(market.info.making.bars)
        )
    stream = FeatureStream(settings.instrument, settings.features)
    features, volatility_ticks = stream.advance(series)
    training, validation = (
        Part(series[span], features[span], volatility_ticks[span])
        for span in (slice(WARM_UP_BARS, boundary), slice(boundary, None))
    )
    first_open_ns, last_close_ns = series.bars["open_ns"][0], series.bars["close_ns"][-1]
    seen = Provenance(market.info.bar_ns, int(first_open_ns), int(last_close_ns), update=0)
    return Dataset(training, validation, *normalisation(training.features), seen)


def normalisation(features: Singles) -> tuple[Singles, Singles]:
    """The mean, and one over the deviation. A feature that never varied is scaled to zero."""
    mean, deviation = features.mean(0, np.float64), features.std(0, np.float64)
    varies = (features.min(0) < features.max(0)) & (deviation > 1e-30)
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
    return mean.astype(np.float32), scale.astype(np.float32)
