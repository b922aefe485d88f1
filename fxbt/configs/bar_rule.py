"""The setting `data.bars`: how events or finer bars are cut into bars."""

import re
from dataclasses import dataclass
from fractions import Fraction

from fxbt.core.errors import InputError

# In the order of BarKind in kernels/csrc/data/bar_clock.h.
BAR_KINDS = ("time", "tick", "volume", "dollar", "imbalance")
_UNITS_NS = {
    "w": 7 * 86_400 * 10**9,
    "d": 86_400 * 10**9,
    "h": 3600 * 10**9,
    "m": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
}
_SPELLINGS = {"week": "w", "day": "d", "hour": "h", "minute": "m", "min": "m", "second": "s"}
_NUMBER = r"(\d{1,18}(?:\.\d{1,18})?(?:e\+?\d\d?)?)"


@dataclass(frozen=True)
class BarRule:
    kind: str
    size: float  # nanoseconds, trades, units or money

    @property
    def length_ns(self) -> int:
        """0 for bars that are not cut by time."""
        return int(self.size) if self.kind == "time" else 0

    def __str__(self) -> str:
        if self.kind != "time":
            return f"{self.kind}:{self.size:.15g}"
        unit = next(unit for unit, ns in _UNITS_NS.items() if self.length_ns % ns == 0)
        return f"{self.length_ns // _UNITS_NS[unit]}{unit}"


def bar_rule(text: str) -> BarRule | None:
    """Parses a value of `data.bars`. Returns None for "auto"."""
    plain = re.sub(r"[\s_]", "", text).lower()
    if plain in ("auto", ""):
        return None
    cause = "write it like 5m, tick:500, volume:1000, dollar:5e6 or imbalance:200"
    if timed := re.fullmatch(rf"(?:time:)?{_NUMBER}([a-z]+)", plain):
        unit = _SPELLINGS.get(timed[2].removesuffix("s"), timed[2])
        length_ns, day_ns = Fraction(timed[1]) * _UNITS_NS.get(unit, 0), _UNITS_NS["d"]
        if text.strip().endswith("M"):
            cause = "M could be minutes or months; write m for minutes"
        elif length_ns % _UNITS_NS["ms"] or (length_ns > day_ns and length_ns % day_ns):
            cause = "a bar lasts whole milliseconds, or whole days if it is longer than one"
        elif 0 < length_ns <= 366 * day_ns:
            return BarRule("time", int(length_ns))
    elif cut := re.fullmatch(rf"(?:tick-?(?=i))?(tick|volume|dollar|imbalance)s?:{_NUMBER}", plain):
        size = float(cut[2])
        if cut[1] in ("tick", "imbalance") and size % 1:
            cause = "a number of trades is whole"
        elif size > 0:
            return BarRule(cut[1], size)
    raise InputError(f"data.bars cannot be {text!r}: {cause}")
