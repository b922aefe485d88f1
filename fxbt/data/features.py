"""Streaming features: what the agent sees at each bar's close."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fxbt.configs.settings import Session
from fxbt.data.market import Chunk
from fxbt.data.rows import iso, refuse
from fxbt.data.sessions import DAY_NS, sessions
from fxbt.kernels import _cpu
from fxbt.kernels.records import as_bytes, record

FEATURE_VERSION = 1
# The agent neither trains nor trades until the averages have seen this many bars.
WARM_UP_BARS = 64

Singles = NDArray[np.float32]


def feature_names(columns: Sequence[str]) -> list[str]:
    return [*_cpu.FEATURE_NAMES, *(f"column:{name}" for name in columns)]


class FeatureStream:
    """All memory is in `state`, so chunk sizes and restarts from a saved copy change no bit."""

    def __init__(self, session: Session, columns: Sequence[str]) -> None:
        self._session, self._columns = session, columns
        self.state = as_bytes(record("FeatureState"))

    @property
    def bars_seen(self) -> int:
        return int(self.state.view(np.int64)[0, 0])

    def advance(self, chunk: Chunk) -> tuple[Singles, Singles]:
        """Features [bars, features], and the volatility in ticks known at each close."""
        bars, built_in = chunk.bars, len(_cpu.FEATURE_NAMES)
        features = np.empty((len(bars), built_in + len(self._columns)), np.float32)
        volatility_ticks = np.empty(len(bars), np.float32)
        for index, name in enumerate(self._columns):
            refuse(
                ~(np.abs(chunk.extra[name]) < 1e30),
                lambda row: f"{name} at {iso(bars['open_ns'][row])}",  # noqa: B023
                lambda _: "a feature must be a number smaller than 1e30",
            )
            features[:, built_in + index] = chunk.extra[name]
        _, starts_ns = sessions(self._session, bars["open_ns"])
        session_turns = (bars["open_ns"] - starts_ns) % DAY_NS / DAY_NS
        _cpu.market_features(
            *(self.state, as_bytes(np.require(bars, requirements=["C", "A"])), session_turns),
            *(len(bars), features.shape[1], features, volatility_ticks),
        )
        return features, volatility_ticks
