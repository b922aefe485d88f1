"""Where a row came from, as one integer. It holds no path, so it survives a file's renaming."""

from collections.abc import Sequence
from typing import NamedTuple

_UNITS = ("line", "row", "record")
_NUMBER_BITS = 40


def first_origin(source: int, unit: str = "line") -> int:
    """Add a line's number, counted from 1. As it is, it stands for the whole source."""
    return (source * len(_UNITS) + _UNITS.index(unit)) << _NUMBER_BITS


def source_of(origin: int) -> int:
    return (origin >> _NUMBER_BITS) // len(_UNITS)


def place(sources: Sequence[str], origin: int) -> str:
    kind, number = divmod(origin, 1 << _NUMBER_BITS)
    name = sources[source_of(origin)]
    return f"{name}, {_UNITS[kind % len(_UNITS)]} {number}" if number else name


class DataWarning(NamedTuple):
    """A warning, and the row that first called for it or the source that it is about."""

    text: str
    origin: int | None = None


def worded(remarks: Sequence[DataWarning], sources: Sequence[str]) -> list[str]:
    """A folder of like files gives each remark once."""
    about: dict[str, list[int]] = {}
    for text, origin in dict.fromkeys(remarks):
        about.setdefault(text, []).extend([] if origin is None else [origin])
    lines = []
    for text, origins in about.items():
        if not origins:
            lines.append(text)
        elif origins[0] % (1 << _NUMBER_BITS):
            lines.append(f"{text} (first: {place(sources, origins[0])})")
        else:
            others = f" (and {len(origins) - 1} more)" if len(origins) > 1 else ""
            lines.append(f"{place(sources, origins[0])}{others} {text}")
    return lines
