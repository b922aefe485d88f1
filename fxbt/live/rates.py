"""A session's rates of exchange and funding, which are journaled as their files grow."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from fxbt.core.clock import EARLIEST_NS, LATEST_NS
from fxbt.core.errors import InputError
from fxbt.data.sessions import DAY_NS
from fxbt.data.step_series import StepSeries
from fxbt.engine.conversions import Conversions
from fxbt.engine.portfolio_checks import STALE_RATE_DAYS
from fxbt.live.journal import wal

CHECK_S = 5.0
# For rates and then funding, by name: little-endian int64 times and float64 values.
_Stored = tuple[dict[str, tuple[bytes, bytes]], dict[str, tuple[bytes, bytes]]]

log = logging.getLogger(__name__)


def encoded(conversions: Conversions) -> bytes:
    """The content of a RATES record."""
    return msgspec.msgpack.encode(
        [
            {
                name: (own.time_ns.astype("<i8").tobytes(), own.values.astype("<f8").tobytes())
                for name, own in table.items()
            }
            for table in (conversions.rates, conversions.funding)
        ]
    )


def journaled(folder: Path) -> Conversions:
    """All that a journal has. No record holds a time that was decided before it came."""
    found = Conversions()
    for number, record in enumerate(wal.records(folder)):
        if record.kind == wal.RecordKind.RATES:
            stored = msgspec.msgpack.decode(record.content, type=_Stored)
            for table, added in zip((found.rates, found.funding), stored, strict=True):
                for name, (times, values) in added.items():
                    later = StepSeries(np.frombuffer(times, "<i8"), np.frombuffer(values, "<f8"))
                    table.setdefault(name, StepSeries()).extend(later)
        elif number == 1:
            break  # a session that has any begins with them
    return found


class RatesWatcher:
    """Reads the files again when they change, and takes what is later than the session has."""

    def __init__(
        self, known: Conversions, paths: Sequence[Path], read: Callable[[], Conversions]
    ) -> None:
        self._known, self._paths, self._read = known, paths, read
        self._stamps: list[int] = []
        self._checked_s, self._stale = -CHECK_S, set[str]()

    def news(self, settled_ns: int) -> bytes | None:
        """Extends the session's series, and returns the record of that, if anything is new."""
        if time.monotonic() < self._checked_s + CHECK_S:
            return None
        self._checked_s = time.monotonic()
        added, stamps = Conversions(), self._stamps
        with suppress(OSError):
            stamps = [path.stat().st_mtime_ns for path in self._paths]
        if stamps != self._stamps:
            self._stamps = stamps
            try:
                added = self._extend(self._read(), settled_ns)
            except InputError as error:
                log.warning(f"{error}; the rates so far stay in use")
        self._warn_of_stale(settled_ns)
        return encoded(added) if added.rates or added.funding else None

    def _extend(self, found: Conversions, settled_ns: int) -> Conversions:
        added, known = Conversions(), self._known
        for kind in ("rates", "funding"):
            table, read = getattr(known, kind), getattr(found, kind)
            for name in table.keys() & read.keys():
                last_ns, last = table[name].time_ns[-1], table[name].values[-1]
                later = read[name].between(last_ns, LATEST_NS)
                if not len(later.values):
                    continue
                if kind == "funding":
                    # The file may have lost its first rows, and with them a part of each sum.
                    later.values = later.values + (last - read[name].at(np.array([last_ns])))
                # What comes late counts from the next close.
                later.time_ns = np.maximum(later.time_ns, settled_ns + 1)
                table[name].extend(later)
                getattr(added, kind)[name] = later
        return added

    def _warn_of_stale(self, settled_ns: int) -> None:
        oldest_ns = max(settled_ns - STALE_RATE_DAYS * DAY_NS, EARLIEST_NS)
        stale = {name for name, own in self._known.rates.items() if own.time_ns[-1] < oldest_ns}
        if stale - self._stale:
            log.warning(
                f"the rates of {', '.join(sorted(stale))} are STALE; add later ones to their file"
            )
        self._stale = stale
