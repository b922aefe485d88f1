"""Bars as the files give them: any order, any mix of symbols, prices still in points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fxbt.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Names the file and line of a row, for a message.
Locate = Callable[[int], str]

PRICES = ("open", "high", "low", "close")


@dataclass(frozen=True)
class Rows:
    stamp_ns: Ints
    prices: Floats  # [4, rows], in the order of PRICES
    volume: Floats  # NaN where the file has none
    symbol_ids: Ints
    symbols: list[str]  # "" where the file names none
    extra: dict[str, Floats]
    locate: Locate
    # These two are set only where the format itself says.
    bar_ns: int | None = None
    stamp: str | None = None
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.stamp_ns)

    def take(self, which: NDArray[Any]) -> "Rows":
        indices = np.flatnonzero(which) if which.dtype == bool else which
        locate = self.locate
        return replace(
            self,
            stamp_ns=self.stamp_ns[indices],
            prices=self.prices[:, indices],
            volume=self.volume[indices],
            symbol_ids=self.symbol_ids[indices],
            extra={name: values[indices] for name, values in self.extra.items()},
            locate=lambda row: locate(int(indices[row])),
        )

    def inconsistent(self) -> Mask:
        _, high, low, _ = self.prices
        return (high < self.prices.max(axis=0)) | (low > self.prices.min(axis=0))

    def warn(self, flagged: Mask, what: str) -> None:
        if count := np.count_nonzero(flagged):
            first = self.locate(int(np.argmax(flagged)))
            self.warnings.append(f"{count:,} of {len(self):,} bars {what} (first: {first})")


def refuse(flagged: Mask, locate: Locate, cause: Callable[[int], str]) -> None:
    """Raise for the first flagged row, if there is one."""
    if flagged.any():
        row = int(np.argmax(flagged))
        raise InputError(f"{locate(row)}: {cause(row)}")


def commonest_gap_ns(stamp_ns: Ints) -> int | None:
    lengths_ns, counts = np.unique(np.diff(np.unique(stamp_ns)), return_counts=True)
    return int(lengths_ns[counts.argmax()]) if len(counts) else None


def joined(parts: Sequence[Rows]) -> Rows:
    first = parts[0]
    if len(parts) == 1:
        return first
    stated = [part for part in parts if part.bar_ns is not None] or [first]
    for part in stated:
        if part.bar_ns != stated[0].bar_ns:
            raise InputError(f"{part.locate(0)}: bars differ in length from {stated[0].locate(0)}")
    warnings = [warning for part in parts for warning in part.warnings]
    # A stray file in a folder would otherwise join the series unnoticed.
    lengths = {commonest_gap_ns(p.stamp_ns): p for p in parts if p.bar_ns is None and len(p) > 20}
    if len(lengths) > 1:
        one, other, *_ = (part.locate(0) for part in lengths.values())
        warnings.append(
            f"bars from {one} differ in length from {other}, yet are read as one series"
        )
    symbols = sorted({symbol for part in parts for symbol in part.symbols})
    starts = np.cumsum([0, *map(len, parts)])
    locators = [part.locate for part in parts]

    def locate(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return locators[index](row - int(starts[index]))

    return Rows(
        np.concatenate([part.stamp_ns for part in parts]),
        np.concatenate([part.prices for part in parts], axis=1),
        np.concatenate([part.volume for part in parts]),
        np.concatenate([np.searchsorted(symbols, p.symbols)[p.symbol_ids] for p in parts]),
        symbols,
        {
            name: np.concatenate([part.extra[name] for part in parts])
            for name in first.extra
            if all(name in part.extra for part in parts)
        },
        locate,
        stated[0].bar_ns,
        first.stamp,
        warnings,
    )


def iso(time_ns: int | np.integer) -> str:
    text = str(np.datetime64(int(time_ns), "ns"))
    return text.rstrip("0").removesuffix(".") + "Z"
