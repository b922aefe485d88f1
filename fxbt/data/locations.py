"""Origins: the source and line that a row came from, packed into one integer.

An origin holds the source's index and not its path, so it survives a file's renaming.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from fxbt.core.arrays import Ints

Origins = TypeVar("Origins", int, Ints)

_UNITS = ("line", "row", "record")
_NUMBER_BITS = 40


def first_origin(source: int, unit: str = "line") -> int:
    """The origin that stands for a whole source. Add a line's number, from 1, to get a row's."""
    return (source * len(_UNITS) + _UNITS.index(unit)) << _NUMBER_BITS


def source_of(origin: Origins) -> Origins:
    return (origin >> _NUMBER_BITS) // len(_UNITS)


def place(sources: Sequence[str], origin: int) -> str:
    """An origin as text for a message, such as `bars.csv, line 12`."""
    kind, number = divmod(origin, 1 << _NUMBER_BITS)
    name = sources[source_of(origin)]
    return f"{name}, {_UNITS[kind % len(_UNITS)]} {number}" if number else name


class DataWarning(NamedTuple):
    """A warning, and the row that first called for it or the source that it is about."""

    text: str
    origin: int | None = None


def format_warnings(warnings: Sequence[DataWarning], sources: Sequence[str]) -> list[str]:
    """The warnings as sentences that say where. One that many files share is given once."""
    about: dict[str, list[int]] = {}
    for text, origin in dict.fromkeys(warnings):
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
