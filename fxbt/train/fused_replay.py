"""The fused update for experienced targets. See experienced.cu."""

import torch

from fxbt.core.arrays import Buffer
from fxbt.kernels.device import Device
from fxbt.kernels.nn.backward import LibraryBackward
from fxbt.kernels.nn.layers import Operands, Pass, raw, span
from fxbt.train.dataset import Dataset
from fxbt.train.kernel_learner import KernelLearner, PlannedUpdate
from fxbt.train.learner import Lesson
from fxbt.train.targets import ExperiencedTargets

# The online network at the sampled bar and at the one to bootstrap from, and the target network.
_COPIES = 3


class _HeldPass(Pass):
    """A pass in which each bar has one held level. It keeps the first copy's logits and values."""

    def __init__(self, device: Device, operands: Operands, bars: int) -> None:
        super().__init__(device, operands, bars, cells=1)
        self.first_logits = self.new(1, bars, operands.matrices[-1].shape[1])
        self.q = torch.zeros(bars, operands.shape.actions, device=device.name)

    def run(self, inputs: Buffer, places: Buffer) -> None:
        """`places` has rows of slots and of held levels, as experienced.cu describes."""
        operands, shape, rows = self.operands, self.operands.shape, self.operands.copies * self.bars
        self.by_row("gather_places", rows, shape.features, inputs, places, raw(self.inputs[0]))
        self.encode()
        self.by_row(
            "add_held_level",
            *(rows, shape.head_width, raw(self.products[-1]), operands.vectors[-2], places),
            raw(self.inputs[-1]),
        )
        self.logits(self.first_logits)
        self.values(self.first_logits, self.q)


class FusedReplayLearner(KernelLearner):
    """Plays a step of every episode in each update, and learns from the actions that were taken."""

    target_builder: ExperiencedTargets
    _pass: _HeldPass

    def __init__(self, device: Device, dataset: Dataset, lesson: Lesson | None = None) -> None:
        super().__init__(device, dataset, lesson)
        train, shape, place = self._train, self.online.shape, device.name
        operands = Operands(shape, self.online.precision, _COPIES, place)
        self._acting = _HeldPass(device, operands.first(), train.episodes)
        forward, atoms = _HeldPass(device, operands, train.batch), span(shape.atoms)
        self._lay_out(forward, LibraryBackward(forward))
        self._logits_next = forward.new(2, train.batch, shape.levels * atoms)
        self._probabilities_next = torch.zeros(train.batch, atoms, device=place)
        self._divergences, self._clipped = torch.zeros(2, forward.q.numel(), device=place)

    def _run_planned(self, updates: list[PlannedUpdate]) -> None:
        for update in updates:
            self._update(update)

    def _update(self, update: PlannedUpdate) -> None:
        train, forward, targets = self._train, self._pass, self.target_builder
        operands, replay, noise = forward.operands, targets.replay, self._draw_noise(update)
        self._draw_weights(noise)
        replay.start(update.number)
        self._acting.run(self._inputs, replay.table)
        gains = targets.play(update.number, self._acting.q)

        picks, importances = targets.priorities.sample(
            train.batch, train.seed, update.number, update.beta
        )
        places, returns, taken = replay.unroll(update.number, picks)
        forward.run(self._inputs, places)
        forward.next_distributions(self._logits_next, self._probabilities_next)
        forward.by_row(
            "descend_taken",
            *(len(self._divergences), operands.shape.atoms, self._loss, operands.vectors[-1]),
            *(operands.support, forward.q, importances, returns, taken, self._probabilities_next),
            *(raw(forward.first_logits), self._divergences, self._clipped),
        )
        forward.launch(
            "taken_stats",
            *(self._loss, forward.q, taken, gains, len(gains), self._divergences, self._clipped),
            self._stats,
            threads=train.batch,
        )
        self._take_up_statistics(update, places[0], picks)
        self._head_backward(places)
        self._gather_gradients(noise, self._backward.trunk)
        self._step_optimiser(update.adam_step)

    def _head_backward(self, places: Buffer) -> None:
        forward, backward, logit_grads = self._pass, self._backward, self._pass.first_logits[0]
        backward.input_gradient(-1, logit_grads, backward.head_grad)
        backward.weight_gradients(-1, logit_grads, logit_grads)
        forward.by_row(
            "add_held_level_backward",
            *(forward.bars, forward.operands.shape.head_width, raw(forward.inputs[-1]), places),
            *(raw(backward.head_grad), raw(backward.hidden_grad)),
        )
        backward.weight_gradients(-2, backward.head_grad, backward.hidden_grad)
