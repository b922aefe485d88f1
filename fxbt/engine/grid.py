"""The values that a sweep tries."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from fxbt.configs.layers import checked
from fxbt.core.errors import InputError

MAX_RUNS = 2_000_000
# The others would change the data or the model, not just the run.
SWEPT_SECTIONS = ("account.", "costs.", "risk.", "policy.")

Grid = dict[str, list[Any]]


def parse_grid(given: Mapping[str, Any]) -> Grid:
    """Checks a user's grid, and expands its ranges and comma-separated lists.

    Keys with a dot are settings; others are the strategy's own parameters.
    """
    if not given:
        raise InputError("a sweep needs a grid, such as --grid fast=5:50:5")
    grid: Grid = {}
    for key, listed in given.items():
        if isinstance(listed, str):
            values: list[Any] = _range(key, listed) if ":" in listed else listed.split(",")
        else:
            values = list(listed) if isinstance(listed, Iterable) else [listed]
        if "." in key:
            values = [next(iter(checked({key: value}).values())) for value in values]
            if not key.startswith(SWEPT_SECTIONS):
                raise InputError(f"{key} cannot be swept; account, costs, risk and policy can")
        else:
            values = list(map(parameter_value, values))
        if not values or len(set(map(repr, values))) < len(values):
            raise InputError(f"the grid for {key} is empty or lists a value twice")
        grid[key] = values
    if (runs := math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise InputError(f"the grid has {runs:,} runs, and the most is {MAX_RUNS:,}")
    return grid


def combination(grid: Grid, row: int) -> dict[str, Any]:
    """The values in this row of a sweep's table, where the last key varies fastest."""
    values = {}
    for key in reversed(grid):
        row, index = divmod(row, len(grid[key]))
        values[key] = grid[key][index]
    return values


def parameter_value(value: Any) -> Any:
    """Text as the number or truth value that it spells, if it spells one."""
    if not isinstance(value, str):
        return value.item() if hasattr(value, "item") else value
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(value.strip().lower(), value.strip())


def _range(key: str, text: str) -> list[str]:
    """Expands LO:HI:STEP. It counts in decimal, so that 0.1:0.3:0.1 ends on 0.3."""
    try:
        low, high, step = map(Decimal, text.split(":"))
        count = int((high - low) // step) + 1 if step > 0 and low <= high else 0
    except (ValueError, InvalidOperation, OverflowError):
        count = 0
    if not 0 < count <= MAX_RUNS:
        raise InputError(f"{key}={text} is not LO:HI:STEP, rising, with at most {MAX_RUNS:,} steps")
    return [f"{low + index * step:f}" for index in range(count)]
