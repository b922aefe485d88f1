"""The three forms that a strategy's decisions take, and how they reach the scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fxbt.core.arrays import Buffer
from fxbt.kernels import _cpu
from fxbt.kernels.device import Device
from fxbt.kernels.records import ACTION, DTYPES, RULE_KINDS, Records, as_bytes, stacked
from fxbt.kernels.shapes import require_shape
from fxbt.kernels.sim.actions import ActionSpace, ActionTable

EXPOSURES_SOURCE, TABLE_SOURCE, RULE_SOURCE = range(3)


@dataclass(frozen=True)
class Rules:
    """Variants of a rule that the scan evaluates itself. See rules.h."""

    kind: str
    windows: NDArray[np.int64]  # [variants, 2]
    levels: NDArray[np.float64]  # likewise


@dataclass(frozen=True)
class RuleInputs:
    rules: Rules  # a backtest follows the first
    rolling_stats: Records  # ends with the chunk's bars, after as many as the rule looks back over


# The array is the exposure to hold after each bar, from -1 to 1.
Decisions = ActionTable | RuleInputs | NDArray[np.float64]


def build_rolling_stats(earlier: Records, bars: Records, lookback: int) -> tuple[Records, int]:
    """Over both runs of bars, and the range of their closes in ticks."""
    rolling_stats, ends = (
        np.empty(len(earlier) + len(bars) + 1, DTYPES["RollingStats"]),
        np.empty(2, np.int64),
    )
    first, second = (
        as_bytes(np.require(part, requirements=["C", "A"])) for part in (earlier, bars)
    )
    _cpu.build_rolling_stats(
        first, len(first), second, len(second), lookback, as_bytes(rolling_stats), ends
    )
    return rolling_stats, int(ends[1] - ends[0])


def set_space(source: Records, space: ActionSpace) -> None:
    branches = space.record()
    for name in branches.dtype.names or ():
        source[f"space.{name}"] = branches[name]


def set_rules(sources: Records, rules: Rules) -> None:
    sources["rule.kind"] = RULE_KINDS.index(rules.kind)
    sources["rule.windows"] = rules.windows[: len(sources)]
    sources["rule.levels"] = rules.levels[: len(sources)]


def pack(
    device: Device, decisions: Sequence[Decisions | None], bar_counts: Sequence[int]
) -> tuple[Records, list[Buffer]]:
    """A plan for each leg, and the exposures, table and trails that the plans point into."""
    sources = np.zeros(len(decisions), DTYPES["DecisionSource"])
    sources["first_bar"] = np.cumsum(bar_counts) - bar_counts
    exposures: list[Records] = []
    tables: list[Buffer] = []
    rolling_stats: list[Records] = []
    for leg, (decided, bars) in enumerate(zip(decisions, bar_counts, strict=True)):
        source = sources[leg : leg + 1]
        if isinstance(decided, ActionTable):
            require_shape(
                "the table", decided.actions, bars * decided.space.levels, ACTION.itemsize
            )
            source["kind"], source["first_entry"] = TABLE_SOURCE, sum(map(len, tables))
            set_space(source, decided.space)
            tables.append(decided.actions)
        elif isinstance(decided, RuleInputs):
            rolling_stats.append(decided.rolling_stats)
            source["kind"], source["first_entry"] = RULE_SOURCE, sum(map(len, rolling_stats)) - bars
            set_rules(source, decided.rules)
        elif bars:
            require_shape("exposures", decided, bars)
            source["kind"], source["first_entry"] = EXPOSURES_SOURCE, sum(map(len, exposures))
            exposures.append(np.asarray(decided, np.float64))
    return sources, [
        device.upload(stacked(exposures or [np.zeros(1)])),
        device.join(tables or [device.upload(np.zeros(1, ACTION))]),
        device.upload(stacked(rolling_stats or [np.zeros(1, DTYPES["RollingStats"])])),
    ]
