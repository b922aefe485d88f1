"""Parses --strategy, such as sma:fast=10,slow=30."""

from collections.abc import Callable
from dataclasses import dataclass

from fxbt.engine.backtest import Strategy
from fxbt.errors import InputError, suggestion
from fxbt.strategies.rules import Constant, MovingAverageCross, TargetColumn

# Each rule's parameters and their defaults; "" where there is none.
_PARAMETERS: dict[str, dict[str, str]] = {
    "flat": {},
    "hold": {},
    "sma": {"fast": "10", "slow": "30"},
    "targets": {"column": ""},
}


@dataclass(frozen=True)
class Rule:
    build: Callable[[int], Strategy]  # from the most lots it may hold
    columns: tuple[str, ...] = ()


def parse_rule(spec: str) -> Rule:
    name, _, listed = (part.strip() for part in spec.partition(":"))
    if name not in _PARAMETERS:
        raise InputError(f"unknown strategy {name!r}; {suggestion(name, _PARAMETERS)}")
    values = dict(_PARAMETERS[name])
    for item in filter(None, listed.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if key not in values:
            hint = suggestion(key, values) if values else "it takes none"
            raise InputError(f"strategy {name} has no parameter {key!r}; {hint}")
        values[key] = value

    if name == "flat":
        return Rule(lambda _: Constant(0))
    if name == "hold":
        return Rule(Constant)
    if name == "targets":
        if not (column := values["column"]):
            raise InputError("strategy targets needs a column, as in targets:column=signal")
        return Rule(lambda max_lots: TargetColumn(max_lots, column), (column,))
    fast, slow = (int(values[key]) if values[key].isdecimal() else 0 for key in ("fast", "slow"))
    if not 1 <= fast < slow:
        raise InputError(f"strategy {spec}: fast and slow are whole numbers, with 1 <= fast < slow")
    return Rule(lambda max_lots: MovingAverageCross(max_lots, fast, slow))
