"""Training statistics, and the checks on them that detect divergence.

The statistics are summed on the device with no float atomics, and so in a fixed order. They are
read back only once in many updates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from msgspec import Struct
from torch import Tensor

from fxbt.kernels.sim.actions import ActionSpace

CLIPPED_WARNING = 0.01
_SCALARS = 7


class TrainingStats(Struct, frozen=True):
    """The statistics of the updates since the previous TrainingStats.

    Each is a mean unless named otherwise. Values are in bar volatilities.
    """

    update: int
    learning_rate: float
    loss: float  # the divergence of the targets from the network
    reward_mean: float  # of the policy's net profit in a bar
    reward_deviation: float
    q_mean: float
    q_min: float
    q_max: float
    clipped_mass: float
    gradient_norm: float  # before clipping
    gradient_norm_max: float
    action_shares: dict[str, list[float]]


class BatchOutputs(NamedTuple):
    """The outputs of one batch that the statistics summarise."""

    q: Tensor
    chosen: Tensor  # [samples, cells, actions]
    clipped: Tensor


class HealthMonitor:
    """Accumulates the statistics on the device."""

    def __init__(self, space: ActionSpace, place: torch.device) -> None:
        self._space, self._one = space, torch.ones((), device=place)
        self.sums = torch.zeros(_SCALARS + space.size, dtype=torch.float64, device=place)
        self.peaks = torch.full((3,), -math.inf, device=place)

    def add(
        self, outputs: BatchOutputs, loss: Tensor, moments: Tensor, gradient_norm: Tensor
    ) -> None:
        q = outputs.q
        means = torch.stack(
            [self._one, loss, *moments, q.mean(), outputs.clipped.mean(), gradient_norm]
        )
        self.sums += torch.cat([means, outputs.chosen.mean((0, 1))])
        lowest, highest = q.aminmax()
        torch.maximum(self.peaks, torch.stack([-lowest, highest, gradient_norm]), out=self.peaks)

    def read(
        self, update: int, learning_rate: float, is_sound: bool, downloaded: Sequence[float] = ()
    ) -> TrainingStats:
        """Returns the statistics and resets them. The loss is NaN unless `is_sound`.

        `downloaded` has the peaks and then the sums, if the caller has read them already.
        """
        values = downloaded or torch.cat([self.peaks, self.sums]).tolist()
        negated_lowest, highest, largest_norm, count, *sums = values
        loss, mean, square, q, clipped, norm, *shares = (v / (count or math.nan) for v in sums)
        self.sums.zero_()
        self.peaks.fill_(-math.inf)
        by_branch = {}
        for branch, size in zip(
            ("exposure", "order", "urgency"), self._space.branches, strict=True
        ):
            if size:
                by_branch[branch], shares = shares[:size], shares[size:]
        return TrainingStats(
            update,
            learning_rate,
            loss if is_sound else math.nan,
            mean,
            math.sqrt(max(square - mean**2, 0)),
            q,
            -negated_lowest,
            highest,
            clipped,
            norm,
            largest_norm,
            by_branch,
        )

    def state(self) -> dict[str, Tensor]:
        return {"health.sums": self.sums, "health.peaks": self.peaks}


def divergence_cause(history: Sequence[TrainingStats], atoms: int) -> str | None:
    """Returns why training cannot go on, or None if the latest statistics show no reason."""
    latest = history[-1]
    if not math.isfinite(latest.loss + latest.q_mean + latest.gradient_norm + latest.reward_mean):
        return "its numbers are no longer finite"
    if len(history) > 2 and is_suspect(history, atoms) and is_suspect(history[:-1], atoms):
        return f"its loss has risen to {latest.loss:.3g}, which is worse than a blind guess"
    return None


def is_suspect(history: Sequence[TrainingStats], atoms: int) -> bool:
    """Whether the latest loss is worse than a blind guess, and over twice the lowest so far.

    A uniform guess at the atoms loses at most the logarithm of their number. A poor start may lose
    more, which is why the loss must also have risen.
    """
    if not history:
        return False
    latest, lowest = history[-1].loss, min(stats.loss for stats in history)
    return latest > math.log(atoms) and latest > 2 * lowest


def support_warnings(stats: TrainingStats) -> list[str]:
    """Warns if too much of the targets fell outside the range that the atoms cover."""
    if stats.clipped_mass < CLIPPED_WARNING:
        return []
    return [
        f"{stats.clipped_mass:.1%} of the targets' mass fell outside the support, which biases "
        "Q toward zero; raise network.value_range, or lower train.discount"
    ]
