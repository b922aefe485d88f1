"""What the fused updates share: flat parameters, the optimiser's kernels and the statistics."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fxbt.core.arrays import Buffer
from fxbt.kernels import _cpu
from fxbt.kernels.device import Cpu
from fxbt.kernels.nn.backward import Backward
from fxbt.kernels.nn.layers import Pass, raw
from fxbt.kernels.nn.noise import draw_noise
from fxbt.kernels.records import DTYPES, record, stacked
from fxbt.kernels.streams import SideStream
from fxbt.train import learner
from fxbt.train.parameter_layout import flattened, parameter_tiles

# A team is a block of threads.
_TEAM, _LARGE_TEAM = 256, 1024
# Each team of the optimiser adds up the gradient's norm for itself, so there must not be many.
_OPTIMISER_TEAM, _OPTIMISER_TEAMS = 128, {"cuda": 1056, "cpu": 32}
# One team shrinks an input layer of up to this many weights. A larger one is shared out.
_ONE_SHRINKER_WEIGHTS, _MAX_SHRINKERS = 8192, 16


class PlannedUpdate(NamedTuple):
    """One update's values on the device, where a CUDA graph reads them afresh."""

    number: Buffer
    beta: Buffer
    adam_step: Buffer


class KernelLearner(learner.Learner):
    """A learner whose forward pass, backward pass and optimiser are fxbt's kernels.

    It uses no autograd. It computes what autograd.py does, and is tested against it. A subclass
    makes its passes and hands them to `_lay_out`.
    """

    def _lay_out(self, forward: Pass, backward: Backward) -> None:
        device, train, shape = self._device, self._train, self.online.shape
        self._pass, self._backward, place = forward, backward, device.name
        forward.operands.support[: shape.atoms] = self.online.support
        for parameter in self._parameters:
            parameter.grad = torch.zeros_like(parameter)
        self._gradients = flattened([p.grad for p in self._parameters if p.grad is not None])
        # In the order that `step_parameters` takes them.
        self._flat = [
            flattened(tensors)
            for tensors in (
                self._parameters,
                self._target_parameters,
                self._adam.state["exp_avg"],
                self._adam.state["exp_avg_sq"],
            )
        ]
        self._adam_steps = torch.zeros(1, device=place)
        self._adam.state["step"] = [self._adam_steps[0]] * len(self._parameters)

        plain, noisy = parameter_tiles(self.online, forward.operands, backward)
        self._tiles, self._plain_tiles = device.upload(stacked([plain, noisy])), len(plain)
        self._squares = torch.zeros(len(self._tiles), device=place)
        is_shared = place == "cuda" and shape.width * shape.features > _ONE_SHRINKER_WEIGHTS
        self._shrinkers = min(_MAX_SHRINKERS, shape.width) if is_shared else 1
        self._parts = max(1, min(_LARGE_TEAM // shape.features, shape.width // 16))
        self._lengths = torch.zeros(self._shrinkers, 1 + self._parts, shape.features, device=place)
        self._unshrunk = torch.zeros(self.online.input_weight.shape, device=place)
        self._stats = torch.zeros(_cpu.SAMPLE_STATS + shape.actions, train.batch, device=place)
        self._errors = torch.zeros(train.batch, device=place)

        self._schedule = record(
            "Schedule",
            updates=train.updates,
            learning_rate=train.learning_rate,
            first_beta=learner.FIRST_BETA,
        ).tobytes()
        self._loss = record(
            "Loss",
            orders=self._env.space.branches[1],
            branches=sum(map(bool, self._env.space.branches)),
            value_range=self._env.settings.network.support_limit,
            discount=self._env.step_discount**train.steps,
            huber_weight=self._huber_weight,
            huber_delta=self._huber_delta,
            cql_weight=train.cql_weight,
            sharpe_weight=train.sharpe_weight,
            moment_weight=learner.MOMENT_WEIGHT,
            epoch_updates=learner.EPOCH_UPDATES,
        ).tobytes()
        self._side_stream = SideStream(place, "beside")
        self._recorded_launches: list[Callable[[], None]] = []

    @property
    def is_only_launches(self) -> bool:
        """Whether an update is kernels and products alone, so that it can be recorded."""
        return not self._train.spectral_limit

    def _weights_sum(self) -> Tensor:
        return self._flat[0].sum()

    def update(self, count: int = 1) -> None:
        # When a CPU update is nothing but kernel launches, they are recorded once and replayed.
        # That saves the tenth of the time that Python takes.
        if not (self._pass.multiplies_by_kernel and self.is_only_launches):
            return self._run(count)
        assert isinstance(self._device, Cpu)
        for _ in range(count):
            if self._recorded_launches:
                for launch in self._recorded_launches:
                    launch()
            else:  # recording runs the update too
                self._recorded_launches = self._device.recorded(lambda: self._run(1))

    @torch.no_grad()
    def _run(self, count: int) -> None:
        device = self._device
        numbers, betas = device.empty((count, 1), np.int64), device.empty((count, 1), np.float32)
        steps = device.empty(count, DTYPES["AdamStep"])
        self._pass.launch(
            "schedule_updates",
            *(self._schedule, count, self._updates, self._adam_steps, self._learning_rate.view(1)),
            *(numbers, betas, steps),
            threads=32,
            block=32,
        )
        self._run_planned(list(map(PlannedUpdate, numbers, betas, steps[:, None])))

    @abstractmethod
    def _run_planned(self, updates: list[PlannedUpdate]) -> None: ...

    def _draw_noise(self, update: PlannedUpdate) -> Buffer:
        """The online network's noise, and then the target network's."""
        return draw_noise(self._device, self._train.seed, update.number, 2 * self.online.noise_size)

    def _draw_weights(self, noise: Buffer) -> None:
        operands, tiles = self._pass.operands, self._tiles
        self._pass.launch(
            "draw_weights",
            *(tiles, len(tiles), operands.copies, *self._flat[:2], noise, self.online.noise_size),
            *(raw(operands.flat_matrices), operands.flat_vectors),
            threads=len(tiles) * operands.copies * _TEAM,
            block=_TEAM,
        )

    def _take_up_statistics(self, update: PlannedUpdate, slots: Buffer, picks: Buffer) -> None:
        """Updates the health statistics, the priorities and the Sharpe reward's moments.

        `picks` are the samples' indices in the priorities.
        """
        self._pass.launch(
            "reduce_sample_stats",
            *(self._loss, self._stats, update.number, slots, self._emphasis, self._errors),
            *(self._health.sums, self._health.peaks, self._running_moments, self._moments),
            threads=len(self._stats) * _TEAM,
            block=_TEAM,
        )
        self.target_builder.priorities.update(picks, self._errors, self._train.priority_exponent)

    def _gather_gradients(self, noise: Buffer, trunk_backward: Callable[[], None]) -> None:
        """Ends the backward pass, and gathers its results into the flat gradient buffer."""

        def gather(noisy: bool) -> None:
            own = slice(self._plain_tiles, None) if noisy else slice(self._plain_tiles)
            tiles = self._tiles[own]
            self._backward.finish(noisy)
            self._pass.launch(
                "gather_gradients",
                *(tiles, len(tiles), raw(self._backward.flat), noise),
                *(self._gradients, self._squares[own]),
                threads=len(tiles) * _TEAM,
                block=_TEAM,
            )

        with self._side_stream.fork():
            gather(noisy=True)
        trunk_backward()
        gather(noisy=False)
        self._side_stream.join()

    def _step_optimiser(self, adam_step: Tensor) -> None:
        """Takes the Adam step, applies the constraints, and moves the target network."""
        train, tiles, count = self._train, len(self._tiles), len(self._gradients)
        online, target = self._flat[:2]
        # The target network averages constrained weights, so the last step that changes a weight
        # is the one that moves its target copy.
        rate = 0.0 if train.spectral_limit else float(train.target_rate)
        first = int(self.online.input_weight.storage_offset())
        shrunk = self.online.input_weight.numel() if self._shrinkage else 0
        least = _OPTIMISER_TEAM * _cpu.PACK
        share = least * -(-count // (least * _OPTIMISER_TEAMS[self._device.name]))
        self._pass.launch(
            "step_parameters",
            *(count, share, self._gradients, self._squares, tiles, learner.MAX_GRADIENT_NORM),
            *(adam_step, rate, first, shrunk, self._unshrunk),
            *(*self._flat, self._health.sums, self._health.peaks),
            threads=-(-count // share) * _OPTIMISER_TEAM,
            block=_OPTIMISER_TEAM,
        )
        if shrunk:
            rows = -(-len(self._unshrunk) // self._shrinkers)
            self._pass.launch(
                "shrink_columns",
                *(adam_step, self._shrinkage, rate, rows, self._parts),
                *(self._unshrunk, self._lengths),
                *(online[first:], target[first:]),
                threads=-(-len(self._unshrunk) // rows) * _LARGE_TEAM,
                block=_LARGE_TEAM,
            )
        if train.spectral_limit:
            self._spectral.apply()
            target.lerp_(online, train.target_rate)
