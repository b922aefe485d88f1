"""Names the columns of a file that has no header, from what its first rows hold."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from fxbt.core.arrays import Floats, Mask
from fxbt.data.raw_bars import PRICES

NUMBER = re.compile(r"[-+$]?[\d.,' ]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
DATE = re.compile(r"\d{8}|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")

_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,:]\d+)?)?( ?[ap]m)?|\d{6}", re.IGNORECASE)
_CALENDAR = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|(19|20)\d\d[01]\d[0-3]\d(\D|$|\d{4}$|\d{6}$)"
)
_EPOCH = re.compile(r"([3-9]\d{8}|[12]\d{9})(\d{3}){0,3}(\.\d+)?")
# Prices of one moment are this close to each other, where a size is not.
_NEAR = 0.02


def guessed_names(rows: Sequence[Sequence[str]]) -> list[str] | None:
    """A name for each column, or None if this is not market data.

    A column that cannot be identified is named by its position, such as column7.
    """
    columns = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))

    def columns_where(test: Callable[[str], object]) -> list[int]:
        return [
            i for i, cells in enumerate(columns) if np.mean([bool(test(c)) for c in cells]) > 0.5
        ]

    names: dict[int, str] = {}
    epochs = columns_where(_EPOCH.fullmatch)
    # A trade's id can look like a time in seconds, but a longer time beside it settles that.
    epochs.sort(key=lambda index: len(columns[index][0].partition(".")[0]) < 13)
    flags = columns_where(lambda cell: cell.lower() in ("true", "false"))
    # It can spell a date too, so in exchanges' trade files, which have such flags, none is sought.
    times = (
        [] if flags and epochs else [index for index in columns_where(_CALENDAR.match) if index < 2]
    )
    if not (times := times or epochs):
        return None
    time = times[0]
    if time + 1 in columns_where(_CLOCK.fullmatch) and _is_clock(columns[time], columns[time + 1]):
        names |= {time: "date", time + 1: "time"}
    else:
        names[time] = "timestamp"
    for index in columns_where(lambda cell: cell.lower() in ("buy", "sell"))[:1]:
        names[index] = "side"
    for index in columns_where(re.compile(r"[A-Z0-9/._-]*[A-Z][A-Z0-9/._-]*").fullmatch)[:1]:
        if index < 2:
            names.setdefault(index, "symbol")

    numbers = [index for index in columns_where(NUMBER.fullmatch) if index not in names]
    # What comes before a time in the middle of a row is an id, then the trade.
    numbers = numbers[1:] if time > 2 else [index for index in numbers if index > time]
    if not numbers:
        return None
    values = np.array([[_rough(cell) for cell in columns[index]] for index in numbers])
    roles = ["price", "size"] if time > 2 else _roles(values)
    if roles[0] == "price" and flags:
        names[flags[0]] = "is_buyer_maker"
    names |= dict(zip(numbers, roles, strict=False))
    return [names.get(index, f"column{index + 1}") for index in range(len(columns))]


def _is_clock(dates: Sequence[str], cells: Sequence[str]) -> bool:
    """Whether the cells after a date are a time of day.

    Six digits could be a price, so they count only if the date repeats.
    """
    return ":" in cells[0] or (len(dates[0]) <= 10 and len(set(dates)) < len(dates) / 2 + 1)


def _roles(values: Floats) -> list[str]:
    """Names the numeric columns, given as [columns, rows], by how their values compare."""

    def mostly(flags: Mask) -> bool:
        return bool(flags.mean() > 0.8)

    def is_near(index: int, share: float = _NEAR) -> bool:
        return index < len(values) and mostly(
            abs(values[index] - values[0]) <= share * abs(values[0])
        )

    def is_bounded() -> bool:
        return mostly((values[1] == values[:4].max(0)) & (values[2] == values[:4].min(0)))

    if len(values) >= 4 and (all(is_near(index, 0.5) for index in (1, 2, 3)) or is_bounded()):
        return [*PRICES, "volume"]
    if is_near(1) and is_near(2):
        return ["price", *_quote(values[1], values[2]), "size"]
    return _quote(values[0], values[1]) if is_near(1) else ["price", "size"]


def _quote(first: Floats, second: Floats) -> list[str]:
    return ["ask", "bid"] if np.sum(first > second) > np.sum(first < second) else ["bid", "ask"]


def _rough(cell: str) -> float:
    """Parses a number well enough to compare sizes. Its last mark is taken for the decimal one."""
    try:
        return float(re.sub(r"[.,](?=.*[.,])|[$' ]", "", cell).replace(",", "."))
    except ValueError:
        return np.nan
