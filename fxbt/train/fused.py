"""The update with counterfactual targets, with no autograd: some forty launches over flat buffers.

It computes what autograd.py does, and is tested against it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from fxbt.core.arrays import Buffer
from fxbt.kernels import _cpu
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.nn.backward import Backward
from fxbt.kernels.nn.layers import Operands, Pass, lanes_for, raw, span
from fxbt.kernels.nn.noise import draw_noise
from fxbt.kernels.records import DTYPES, record, stacked
from fxbt.kernels.streams import SideStream
from fxbt.model.network import HUBER_DELTA
from fxbt.train import learner
from fxbt.train.dataset import Dataset
from fxbt.train.parameter_layout import flattened, pieces_of

_TEAM, _LARGE_TEAM = 512, 1024
# Each team of the optimiser adds up the gradient's norm for itself, so there must not be many.
_OPTIMISER_TEAMS = {"cuda": 528, "cpu": 32}
_MAX_SHRINKERS = 16


class _Draw(NamedTuple):
    update: Buffer
    slots: Buffer
    importances: Buffer
    noise: Buffer


class FusedLearner(learner.Learner):
    def __init__(self, device: Device, dataset: Dataset) -> None:
        super().__init__(device, dataset)
        train, shape, place = self._train, self.online.shape, device.name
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

        # The online network at the sampled bar and at each step after it, then the target network.
        operands = Operands(shape, self.online.precision, train.steps + 2, place)
        operands.support[: shape.atoms] = self.online.support
        self._pass = Pass(device, operands, train.batch)
        self._backward = Backward(self._pass)
        plain, noisy = pieces_of(self.online, operands, self._backward)
        self._pieces, self._plain_pieces = device.upload(stacked(plain + noisy)), len(plain)
        self._squares = torch.zeros(len(self._pieces), device=place)
        self._shrinkers = min(_MAX_SHRINKERS, shape.width) if place == "cuda" else 1
        self._parts = max(1, min(_LARGE_TEAM // shape.features, shape.width // 16))
        self._lengths = torch.zeros(self._shrinkers, 1 + self._parts, shape.features, device=place)
        self._unshrunk = torch.zeros(self.online.input_weight.shape, device=place)

        cells, atoms = train.batch * shape.levels, span(shape.atoms)
        self._logits = self._pass.new(train.steps, cells, shape.actions * atoms)
        self._logits_next = self._pass.new(2, cells, shape.levels * atoms)
        self._probabilities_next = torch.zeros(cells, atoms, device=place)
        self._q = torch.zeros(train.steps, cells, shape.actions, device=place)
        by_row = torch.zeros(4, cells * shape.actions, device=place)
        self._gains, self._rewards, self._divergences, self._clipped = by_row
        self._cells_next = torch.zeros(cells * shape.actions, dtype=torch.int32, device=place)
        self._reviews = torch.zeros(_cpu.REVIEWS + shape.actions, train.batch, device=place)
        self._errors = torch.zeros(train.batch, device=place)

        self._schedule = record(
            "Schedule",
            updates=train.updates,
            learning_rate=train.learning_rate,
            first_beta=learner.FIRST_BETA,
        ).tobytes()
        self._loss = record(
            "Loss",
            orders=self._markets.space.branches[1],
            branches=sum(map(bool, self._markets.space.branches)),
            value_range=dataset.settings.network.value_range,
            discount=train.discount**train.steps,
            huber_weight=train.huber_weight,
            huber_delta=HUBER_DELTA,
            cql_weight=train.cql_weight,
            sharpe_weight=train.sharpe_weight,
            moment_weight=learner.MOMENT_WEIGHT,
            epoch_updates=learner.EPOCH_UPDATES,
        ).tobytes()
        self._beside, self._sampler = SideStream(place, "beside"), SideStream(place, "sampler")
        self._tape: list[Callable[[], None]] = []

    def update(self, count: int = 1) -> None:
        # Where an update is all launches, replaying them saves the tenth that Python takes.
        if not self._pass.multiplies_by_kernel or self._train.spectral_limit:
            return self._run(count)
        assert isinstance(self._device, Cpu)
        for _ in range(count):
            for launch in self._tape:
                launch()
            self._tape = self._tape or self._device.recorded(lambda: self._run(1))

    @torch.no_grad()
    def _run(self, count: int) -> None:
        """Each sample but the first is drawn during the update before it. No result changes."""
        device = self._device
        updates, betas = device.empty((count, 1), np.int64), device.empty((count, 1), np.float32)
        paces = device.empty(count, DTYPES["AdamStep"])
        self._pass.launch(
            "plan_updates",
            *(self._schedule, count, self._updates, self._adam_steps, self._learning_rate.view(1)),
            *(updates, betas, paces),
            threads=32,
            block=32,
        )
        draws = [self._draw(updates[0], betas[0])]
        for index in range(count):
            self._forward(draws[index])
            with self._sampler.fork():
                self._review(draws[index])
                if index + 1 < count:
                    draws.append(self._draw(updates[index + 1], betas[index + 1]))
            self._find_gradients(draws[index])
            self._descend(paces[index : index + 1])
            self._sampler.join()

    def _draw(self, update: Buffer, beta: Buffer) -> _Draw:
        train = self._train
        slots, importances = self.target_builder.priorities.sample(
            train.batch, train.seed, update, beta
        )
        noise = draw_noise(self._device, train.seed, update, 2 * self.online.noise_size)
        return _Draw(update, slots, importances, noise)

    def _forward(self, draw: _Draw) -> None:
        """Up to the gradient of the logits, which replaces them."""
        forward, operands, shape = self._pass, self._pass.operands, self.online.shape
        markets, rows, bias = self._markets, len(self._gains), operands.vectors[-1]
        with self._beside.fork():
            forward.by_row(
                "gather_inputs",
                *(operands.copies * forward.bars, shape.features),
                *(self._inputs, draw.slots, raw(forward.inputs[0])),
            )
        forward.launch(
            "draw_weights",
            *(self._pieces, len(self._pieces), *self._flat[:2], draw.noise, self.online.noise_size),
            *(raw(operands.flat_matrices), operands.flat_vectors),
            threads=len(self._pieces) * operands.copies * _TEAM // 2,
            block=_TEAM // 2,
        )
        self._beside.join()
        forward.encode()
        forward.spread()
        forward.logits(self._logits)
        with self._beside.fork():
            # Only the exposure branch is bootstrapped from.
            exposures = operands.matrices[-1][-2:, : self._logits_next.shape[2]]
            forward.multiply(forward.inputs[-1][-2:], exposures.mT, self._logits_next)
            forward.by_row(
                "next_distributions",
                *(len(self._probabilities_next), shape.atoms, raw(self._logits_next)),
                *(bias[-2:], operands.support, self._probabilities_next),
            )
        forward.values(self._logits, self._q)
        self._device.launch(
            "counterfactual_returns",
            *(*markets.arguments, markets.objective, markets.moments, draw.slots, rows, self._q),
            *(self._gains, self._rewards, self._cells_next),
            threads=rows,
            block=64,
            constants=(("HAS_BOOKS", int(markets.has_books)),),
        )
        self._beside.join()
        forward.by_row(
            "descend_logits",
            *(rows, shape.atoms, self._loss, bias, operands.support, self._q, draw.importances),
            *(self._rewards, self._cells_next, self._probabilities_next, raw(self._logits)),
            *(self._divergences, self._clipped),
        )

    def _review(self, draw: _Draw) -> None:
        """The health statistics, the priorities and the Sharpe reward's moments."""
        self._pass.launch(
            "review_samples",
            *(self._loss, self._q, self._gains, self._divergences, self._clipped, self._reviews),
            threads=self._train.batch * lanes_for(self.online.shape.levels),
        )
        self._pass.launch(
            "sum_reviews",
            *(self._loss, self._reviews, draw.update, draw.slots, self._emphasis, self._errors),
            *(self._health.sums, self._health.peaks, self._running_moments, self._moments),
            threads=len(self._reviews) * _TEAM,
            block=_TEAM,
        )
        self.target_builder.priorities.update(
            draw.slots, self._errors, self._train.priority_exponent
        )

    def _find_gradients(self, draw: _Draw) -> None:
        def gather(noisy: bool) -> None:
            own = slice(self._plain_pieces, None) if noisy else slice(self._plain_pieces)
            pieces = self._pieces[own]
            self._backward.join(noisy)
            self._pass.launch(
                "gather_gradients",
                *(pieces, len(pieces), raw(self._backward.flat), draw.noise),
                *(self._gradients, self._squares[own]),
                threads=len(pieces) * _TEAM,
                block=_TEAM,
            )

        self._backward.head(self._logits[0])
        with self._beside.fork():
            gather(noisy=True)
        self._backward.trunk()
        gather(noisy=False)
        self._beside.join()

    def _descend(self, pace: Buffer) -> None:
        train, pieces, count = self._train, len(self._pieces), len(self._gradients)
        online, target = self._flat[:2]
        # The average follows the constraints, so the last of them to move a weight takes it.
        rate = 0.0 if train.spectral_limit else float(train.target_rate)
        first = int(self.online.input_weight.storage_offset())
        shrunk = self.online.input_weight.numel() if self._shrinkage else 0
        teams = _OPTIMISER_TEAMS[self._device.name]
        share = _TEAM * -(-count // (_TEAM * teams))
        self._pass.launch(
            "step_parameters",
            *(count, share, self._gradients, self._squares, pieces, learner.MAX_GRADIENT_NORM),
            *(pace, rate, first, shrunk, self._unshrunk),
            *(*self._flat, self._health.sums, self._health.peaks),
            threads=-(-count // share) * _TEAM,
            block=_TEAM,
        )
        if shrunk:
            rows = -(-len(self._unshrunk) // self._shrinkers)
            self._pass.launch(
                "shrink_columns",
                *(pace, self._shrinkage, rate, rows, self._parts, self._unshrunk, self._lengths),
                *(online[first:], target[first:]),
                threads=-(-len(self._unshrunk) // rows) * _LARGE_TEAM,
                block=_LARGE_TEAM,
            )
        if train.spectral_limit:
            self._spectral.apply()
            target.lerp_(online, train.target_rate)
