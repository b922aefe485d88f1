"""A value that changes at known times, such as a rate of exchange."""

from dataclasses import dataclass, field

import numpy as np

from fxbt.core.arrays import Floats, Ints


@dataclass(eq=False)
class StepSeries:
    """Each value holds from its time, which ascends, to the next. Before the first it is 0."""

    time_ns: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Floats = field(default_factory=lambda: np.zeros(0))

    def at(self, time_ns: Ints) -> Floats:
        index = self.time_ns.searchsorted(time_ns, "right")
        if not len(self.values):
            return np.zeros(len(index))
        return np.where(index > 0, self.values[index - 1], 0.0)

    def at_ascending(self, time_ns: Ints) -> Floats:
        """`at`, several times quicker where there are far more times than values."""
        counts = np.diff(np.r_[0, time_ns.searchsorted(self.time_ns), len(time_ns)])
        return np.repeat(np.r_[0.0, self.values], counts)

    def ages_ns(self, time_ns: Ints) -> Ints:
        """How old the value is at each of these times that has one."""
        index = self.time_ns.searchsorted(time_ns, "right")
        return (time_ns - self.time_ns[index - 1])[index > 0]

    def between(self, after_ns: int, until_ns: int) -> "StepSeries":
        own = slice(*self.time_ns.searchsorted([after_ns, until_ns], "right"))
        return StepSeries(self.time_ns[own], self.values[own])

    def extend(self, later: "StepSeries") -> None:
        self.time_ns = np.r_[self.time_ns, later.time_ns]
        self.values = np.r_[self.values, later.values]

    def times(self, other: "StepSeries") -> "StepSeries":
        """The product, from when both are known until either is last known."""
        time_ns = np.union1d(self.time_ns, other.time_ns)
        time_ns = time_ns[time_ns <= min(self.time_ns[-1], other.time_ns[-1])]
        values = self.at(time_ns) * other.at(time_ns)
        return StepSeries(time_ns[values != 0], values[values != 0])
