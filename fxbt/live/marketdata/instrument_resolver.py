"""From a topic's description and the user's settings to the bars that will be traded."""

from dataclasses import dataclass

import numpy as np

from fxbt.configs.bar_rule import bar_rule
from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import Layer, checked, resolve
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.ingest.bar_builder import bar_spec_of, recipe_for
from fxbt.data.market import MarketInfo
from fxbt.data.order_flow import measured
from fxbt.data.sessions import DAY_NS, SECOND_NS
from fxbt.feed.stream import protocol
from fxbt.kernels.records import DTYPES


@dataclass(frozen=True)
class FeedDescription:
    """The bars that a topic will give under the user's settings, and their extra columns."""

    info: MarketInfo
    columns: list[str]


def describe_feed(
    topic: str, description: protocol.TopicDescription, layer: Layer
) -> FeedDescription:
    """Works out a topic's instrument and bars.

    Raises InputError if these settings cannot be met on this topic.
    """
    source, contracts = f"the feed of {topic}", description.contracts or [topic]
    stated = checked({"instrument": description.instrument}, source)
    stated.setdefault("instrument.symbol", symbols.instrument_of(topic))
    if not stated["instrument.symbol"] and layer.get("instrument.symbol"):
        contracts = [layer["instrument.symbol"]]  # as for a file that names none
    known = description.known_contract
    if known is None:
        known = symbols.known_contract(layer.get("instrument.symbol", ""), topic, layer)
    own = contract_layer(known, layer) | {k: v for k, v in stated.items() if v is not None}
    if own.setdefault("instrument.tick_size", layer.get("instrument.tick_size")) is None:
        raise InputError(
            f"{source}: states no tick size; name a known contract with --instrument, "
            "or set instrument.tick_size"
        )
    instrument = resolve(own).instrument
    bar_spec = description.bar_spec
    bar_ns = description.bar_ns
    if description.kind == "bars":
        if not 0 < bar_ns <= 366 * DAY_NS:
            raise InputError(f"{source}: has bars, but no bar_ns to say how long they are")
        columns = description.columns
    else:
        # What the publisher made its own bars with holds until the user says otherwise.
        usual = {"bars": bar_spec.bars, "latency_ms": bar_spec.latency_ms}
        usual["price"] = "mid" if bar_spec.price == "mid" else None
        usual = {key: value for key, value in usual.items() if value not in (None, "")}
        asked = {key: value for key, value in layer.items() if value != "auto"}
        recipe = recipe_for(own | checked({"data": usual}, source) | asked, [], {})
        bar_spec = bar_spec_of(recipe, description.capabilities, source)
        rule = bar_rule(recipe.bars)
        assert rule
        usual_ns = bar_ns if bar_spec.bars == description.bar_spec.bars else 0
        if not (rule.length_ns or usual_ns) and layer.get("risk.flatten_minutes"):
            raise InputError(
                f"{source}: risk.flatten_minutes needs the usual length of {bar_spec.bars} bars, "
                "which this feed does not state"
            )
        bar_ns = rule.length_ns or usual_ns or SECOND_NS
        no_bars, no_samples = np.zeros(0, DTYPES["BuiltBar"]), np.zeros(0, DTYPES["BookSample"])
        columns = list(measured(no_bars, no_samples, description.capabilities))
    info = MarketInfo(
        instrument, known, list(contracts), bar_ns, list(description.warnings), bar_spec
    )
    info.warnings.extend(info.check_settings(layer, source))
    return FeedDescription(info, columns)
