"""Trains many agents together. Each has its own bars, reward, priorities, seed and rate."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from msgspec.structs import asdict, replace
from torch import Tensor

from fxbt.kernels import _cpu
from fxbt.kernels.device import Device
from fxbt.train.cuda_graphs import GraphedUpdate
from fxbt.train.fused import FusedLearner
from fxbt.train.health import TrainingStats
from fxbt.train.learner import Trainable, read_stats_of

if TYPE_CHECKING:
    from fxbt.kernels.lockstep import Lockstep, Tape


class Population:
    """A learner made of several. On a GPU they are one batched model; on a CPU they share cores."""

    def __init__(self, device: Device, members: Sequence[FusedLearner]) -> None:
        self._device, self.members = device, members
        self.is_recordable = all(member.is_only_launches for member in members)

    def update(self, count: int = 1) -> None:
        if self._device.name == "cpu":
            threads = min(len(self.members), torch.get_num_threads())
            with ThreadPoolExecutor(threads, initializer=_cpu.work_alone) as pool:
                list(pool.map(lambda member: member.update(count), self.members))
        elif self.is_recordable:
            self._lockstep.repeat(count)
        else:
            for member in self.members:
                member.update(count)

    @cached_property
    def _lockstep(self) -> "Lockstep":
        return _lockstep(self._device, [self.members])

    def read_stats(self) -> TrainingStats:
        """The members' mean statistics, with the extremes of any."""
        each = read_stats_of(self.members)
        first = each[0]
        combine: dict[str, Any] = {"q_min": np.min, "q_max": np.max, "gradient_norm_max": np.max}
        combined = {
            name: float(combine.get(name, np.mean)([getattr(stats, name) for stats in each]))
            for name, value in asdict(first).items()
            if isinstance(value, float)
        }
        shares = {
            branch: np.mean([stats.action_shares[branch] for stats in each], axis=0).tolist()
            for branch in first.action_shares
        }
        return replace(first, **combined, action_shares=shares)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{index}": tensor
            for index, member in enumerate(self.members)
            for name, tensor in member.state().items()
        }


def _lockstep(device: Device, families: Sequence[Sequence[FusedLearner]]) -> "Lockstep":
    from fxbt.kernels.cuda import Cuda
    from fxbt.kernels.lockstep import Lockstep

    assert isinstance(device, Cuda)
    tapes: list[list[Tape]] = [[device.recorded(own.update) for own in each] for each in families]
    return Lockstep(device, tapes)


def joint_update(
    device: Device, learners: Sequence[Trainable], is_always_alone: bool = False
) -> Callable[[int], None]:
    """Returns a function that runs so many updates of every learner.

    On a GPU, all their agents that can be are one population. Which others an agent trains beside
    changes none of its bits. A single agent that `is_always_alone` is quicker by itself.
    """
    if device.name == "cpu":
        updates: list[Callable[[int], None]] = [learner.update for learner in learners]
    else:
        families, updates = [], []
        for learner in learners:
            if isinstance(learner, Population) and learner.is_recordable:
                families.append(learner.members)
            elif (
                isinstance(learner, FusedLearner)
                and learner.is_only_kernels
                and not is_always_alone
            ):
                families.append([learner])
            else:
                updates.append(GraphedUpdate(learner.update))
        if families:
            updates.append(GraphedUpdate(_lockstep(device, families).repeat))

    def update(count: int) -> None:
        for own in updates:
            own(count)

    return update
