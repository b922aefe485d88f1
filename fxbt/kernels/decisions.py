"""The three forms that a strategy's decisions take, and how they reach the scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fxbt.kernels import _cpu
from fxbt.kernels.actions import ActionTable
from fxbt.kernels.device import Buffer, Device
from fxbt.kernels.records import ACTION, DTYPES, RULE_KINDS, Records, as_bytes, stacked
from fxbt.kernels.shapes import require_shape

EXPOSURES_PLAN, TABLE_PLAN, RULE_PLAN = range(3)


@dataclass(frozen=True)
class Rule:
    """A rule that the scan evaluates itself. See rules.h."""

    kind: str
    windows: tuple[int, int]
    levels: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class RuleTrail:
    rule: Rule
    trails: Records  # ends with the chunk's bars, after as many as the rule looks back over


# The array is the exposure to hold after each bar, from -1 to 1.
Decisions = ActionTable | RuleTrail | NDArray[np.float64]


def build_trails(bars: Records, lookback: int) -> Records:
    trails = np.empty(len(bars) + 1, DTYPES["Trail"])
    aligned = np.require(bars, requirements=["C", "A"])
    _cpu.build_trails(as_bytes(aligned), len(bars), lookback, as_bytes(trails))
    return trails


def set_rules(plans: Records, rules: Sequence[Rule]) -> None:
    plans["rule.kind"] = [RULE_KINDS.index(rule.kind) for rule in rules]
    plans["rule.windows"] = [rule.windows for rule in rules]
    plans["rule.levels"] = [rule.levels for rule in rules]


def pack(
    device: Device, decisions: Sequence[Decisions | None], bar_counts: Sequence[int]
) -> tuple[Records, list[Buffer]]:
    """A plan for each leg, and the exposures, table and trails that the plans point into."""
    plans = np.zeros(len(decisions), DTYPES["Plan"])
    plans["first_bar"] = np.cumsum(bar_counts) - bar_counts
    exposures: list[Records] = []
    tables: list[Buffer] = []
    trails: list[Records] = []
    for leg, (decided, bars) in enumerate(zip(decisions, bar_counts, strict=True)):
        plan = plans[leg : leg + 1]
        if isinstance(decided, ActionTable):
            space = decided.space.record()
            require_shape(
                "the table", decided.actions, bars * decided.space.levels, ACTION.itemsize
            )
            plan["kind"], plan["first_entry"] = TABLE_PLAN, sum(map(len, tables))
            for name in space.dtype.names or ():
                plan[f"space.{name}"] = space[name]
            tables.append(decided.actions)
        elif isinstance(decided, RuleTrail):
            trails.append(decided.trails)
            plan["kind"], plan["first_entry"] = RULE_PLAN, sum(map(len, trails)) - bars
            set_rules(plan, [decided.rule])
        elif bars:
            require_shape("exposures", decided, bars)
            plan["kind"], plan["first_entry"] = EXPOSURES_PLAN, sum(map(len, exposures))
            exposures.append(np.asarray(decided, np.float64))
    return plans, [
        device.upload(stacked(exposures or [np.zeros(1)])),
        device.join(tables or [device.upload(np.zeros(1, ACTION))]),
        device.upload(stacked(trails or [np.zeros(1, DTYPES["Trail"])])),
    ]
