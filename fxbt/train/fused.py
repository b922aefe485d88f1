"""The fused update for counterfactual targets."""

from typing import NamedTuple

import torch

from fxbt.core.arrays import Buffer
from fxbt.kernels.device import Device
from fxbt.kernels.nn.layers import lanes_for
from fxbt.kernels.streams import SideStream
from fxbt.train.dataset import Dataset
from fxbt.train.kernel_learner import KernelLearner, PlannedUpdate
from fxbt.train.learner import Lesson
from fxbt.train.passes import FusedPasses, passes_for


class _Sample(NamedTuple):
    """The random part of one update: its sampled bars, their weights and the network's noise."""

    slots: Buffer
    importances: Buffer
    noise: Buffer


class FusedLearner(KernelLearner):
    """The default learner. From each sampled bar it learns every action at every held level."""

    def __init__(self, device: Device, dataset: Dataset, lesson: Lesson | None = None) -> None:
        super().__init__(device, dataset, lesson)
        self._passes = passes_for(device, self._lesson, self.online.precision)
        self._lay_out(self._passes.forward, self._passes.backward)
        rows, place = self._passes.q[0].numel(), device.name
        self._gains, self._rewards = torch.zeros(2, rows, device=place)
        self._cells_next = torch.zeros(rows, dtype=torch.int32, device=place)
        self._sampling_stream = SideStream(place, "sampler")

    @property
    def is_only_kernels(self) -> bool:
        """Whether an update can be recorded, and has no library's product."""
        return self.is_only_launches and isinstance(self._passes, FusedPasses)

    def _run_planned(self, updates: list[PlannedUpdate]) -> None:
        """Each batch but the first is sampled during the update before, which changes no result."""
        samples = [self._sample(updates[0])]
        for index, update in enumerate(updates):
            sample = samples[index]
            self._forward(sample)
            with self._sampling_stream.fork():
                self._record_statistics(update, sample)
                samples += map(self._sample, updates[index + 1 : index + 2])
            self._passes.head_backward()
            self._gather_gradients(sample.noise, self._passes.trunk_backward)
            self._step_optimiser(update.adam_step)
            self._sampling_stream.join()

    def _sample(self, update: PlannedUpdate) -> _Sample:
        train = self._train
        slots, importances = self.target_builder.priorities.sample(
            train.batch, train.seed, update.number, update.beta
        )
        return _Sample(slots, importances, self._draw_noise(update))

    def _forward(self, sample: _Sample) -> None:
        """Runs the forward passes, the simulator and the loss."""
        passes, env, rows = self._passes, self._env, len(self._gains)
        with self._side_stream.fork():
            passes.gather_inputs(sample.slots)
        self._draw_weights(sample.noise)
        self._side_stream.join()
        passes.encode(sample.slots)
        passes.values()
        # In a population, threads are not short, and their waits for memory are what counts.
        thread_levels = env.space.levels if isinstance(passes, FusedPasses) else 1
        self._device.launch(
            "counterfactual_returns",
            *(*env.arguments, env.forecasts, env.objective, env.moments, sample.slots, rows),
            *(thread_levels, passes.q, self._gains, self._rewards, self._cells_next),
            threads=rows // thread_levels,
            block=64,
            constants=env.constants,
        )
        passes.descend(self._loss, sample.importances, self._rewards, self._cells_next)

    def _record_statistics(self, update: PlannedUpdate, sample: _Sample) -> None:
        passes = self._passes
        self._pass.launch(
            "sample_stats",
            *(self._loss, passes.q, self._gains, passes.parts, passes.divergences, passes.clipped),
            self._stats,
            threads=self._train.batch * lanes_for(self.online.shape.levels),
        )
        self._take_up_statistics(update, sample.slots, sample.slots)
