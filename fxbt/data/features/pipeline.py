"""The feature sets by name. A model names its own, so a set that was released never goes away."""

from fxbt.configs.settings import FeatureSettings, Instrument
from fxbt.core.errors import InputError, suggestion
from fxbt.data.features.base import FeatureStream
from fxbt.data.features.builtin import BuiltinFeatures
from fxbt.data.order_flow import measures_for

FEATURE_SETS: dict[str, type[FeatureStream]] = {"builtin/1": BuiltinFeatures}


def feature_set_of(features: FeatureSettings) -> type[FeatureStream]:
    if features.set not in FEATURE_SETS:
        hint = suggestion(features.set, FEATURE_SETS)
        raise InputError(f"features.set cannot be {features.set!r}; {hint}")
    return FEATURE_SETS[features.set]


def feature_stream(instrument: Instrument, features: FeatureSettings) -> FeatureStream:
    return feature_set_of(features)(instrument, features)


def feature_names(features: FeatureSettings) -> list[str]:
    return feature_set_of(features).names(features)


def warm_up_bars(features: FeatureSettings) -> int:
    return feature_set_of(features).warm_up_bars


def input_columns(features: FeatureSettings) -> list[str]:
    """The columns of the data that these features read, beyond its prices and volume."""
    return list(dict.fromkeys([*features.columns, *measures_for(features.order_flow)]))
