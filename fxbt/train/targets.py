"""The two ways to build targets. The learner does the rest alike for both."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fxbt.core.arrays import Buffer
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.rl.priorities import Priorities
from fxbt.kernels.rl.replay_buffer import ReplayBuffer
from fxbt.kernels.rl.targets import counterfactual_targets
from fxbt.model.network import SampledNetwork

# Priorities are relative to the batch's mean, so a new transition is drawn sooner than most.
NEW_PRIORITY = 2.0


class Transitions(NamedTuple):
    """Transitions from the buffer. The next state is `train.steps` later, or fewer."""

    picks: Tensor
    slots: Tensor
    held: Tensor
    slots_next: Tensor
    held_next: Tensor
    taken: Tensor


class TrainingBatch(NamedTuple):
    """A batch. Its cells are the held levels that it teaches: all of them, or the one held."""

    picks: Tensor  # entries of the priorities
    slots: Tensor
    weights: Tensor  # of importance
    log_probabilities: Tensor  # [batch, cells, actions, atoms]
    q: Tensor  # [batch, cells, actions]
    targets: Tensor  # as log_probabilities, or one for all actions
    taught: Tensor | None  # as q: each action's share of the loss. None is even shares
    chosen: Tensor  # as q: 1 for each branch's action that was taken, or would be
    gains: Tensor  # a sample of what the policy earns in a bar
    clipped: Tensor
    replayed: Transitions | None = None


class TargetBuilder(Protocol):
    priorities: Priorities

    def training_batch(
        self, online: SampledNetwork, target: SampledNetwork, update: Tensor, beta: Tensor
    ) -> TrainingBatch: ...

    def state(self) -> dict[str, Buffer]: ...


class CounterfactualTargets:
    def __init__(self, markets: TrainingEnv, inputs: Tensor, first_priorities: Tensor) -> None:
        self._markets, self._inputs, self._train = markets, inputs, markets.settings.train
        is_slot = markets.bars_left >= self._train.steps
        self.priorities = Priorities(markets.device, is_slot * first_priorities.cpu().numpy())
        self._between = torch.arange(1, self._train.steps, device=inputs.device)

    def training_batch(
        self, online: SampledNetwork, target: SampledNetwork, update: Tensor, beta: Tensor
    ) -> TrainingBatch:
        train, space, inputs = self._train, self._markets.space, self._inputs
        slots, weights = map(
            torch.as_tensor, self.priorities.sample(train.batch, train.seed, update, beta)
        )
        log_probabilities = online.logits(inputs[slots]).log_softmax(-1)
        q = log_probabilities.exp() @ online.support
        with torch.no_grad():
            if train.steps > 1:
                q_between = online.q(inputs[slots[:, None] + self._between].flatten(0, 1))
            else:
                q_between = q[:0]
            # Only the exposure branch is bootstrapped from.
            inputs_next = inputs[slots + train.steps]
            built = counterfactual_targets(
                self._markets,
                slots,
                q.detach(),
                q_between.detach().view(train.batch, train.steps - 1, *q.shape[1:]),
                online.q(inputs_next, space.levels),
                target.logits(inputs_next, space.levels).softmax(-1),
            )
            targets, gains, clipped = map(torch.as_tensor, built)
            chosen = torch.cat(
                [_best(part) for part in q.split(space.branches, -1) if part.numel()], -1
            )
            # The policy is taken to be at the level that is worth most to hold.
            likely = _best(q.diagonal(0, 1, 2))[..., None] * chosen[..., : space.levels]
            own_gains = (likely * gains[..., : space.levels]).sum((1, 2))
        return TrainingBatch(
            slots, slots, weights, log_probabilities, q, targets, None, chosen, own_gains, clipped
        )

    def state(self) -> dict[str, Buffer]:
        return self.priorities.state()


class ExperiencedTargets:
    def __init__(self, markets: TrainingEnv, inputs: Tensor) -> None:
        self._space, self._inputs, self._train = markets.space, inputs, markets.settings.train
        self.experience = ReplayBuffer(markets)
        self.bonuses: list[Callable[[Transitions], Tensor]] = []  # added to the rewards
        self.priorities = Priorities(markets.device, np.zeros(len(self.experience.buffer)))
        self._new = torch.full((self._train.episodes,), NEW_PRIORITY, device=inputs.device)

    def training_batch(
        self, online: SampledNetwork, target: SampledNetwork, update: Tensor, beta: Tensor
    ) -> TrainingBatch:
        train, experience, inputs, levels = (
            self._train,
            self.experience,
            self._inputs,
            self._space.levels,
        )
        with torch.no_grad():
            # The episodes explore by this update's noise.
            playing, held = map(torch.as_tensor, experience.start(update))
            written, gains = experience.play(update, online.q(inputs[playing], held=held)[:, 0])
            self.priorities.update(written, self._new, 1.0)

            picks, weights = map(
                torch.as_tensor, self.priorities.sample(train.batch, train.seed, update, beta)
            )
            places, returns, taken = map(torch.as_tensor, experience.unroll(update, picks))
            slots, held, slots_next, held_next = places
            replayed = Transitions(picks, slots, held, slots_next, held_next, taken)
            for bonus in self.bonuses:
                returns[0] += bonus(replayed)
            inputs_next = inputs[slots_next]
            built = experience.targets(
                returns,
                online.q(inputs_next, levels, held_next)[:, 0],
                target.logits(inputs_next, levels, held_next).softmax(-1)[:, 0],
            )
            targets, clipped = map(torch.as_tensor, built)
        log_probabilities = online.logits(inputs[slots], held=held).log_softmax(-1)
        q, chosen = log_probabilities.exp() @ online.support, taken[:, None]
        taught = chosen / sum(map(bool, self._space.branches))
        return TrainingBatch(
            picks,
            slots,
            weights,
            log_probabilities,
            q,
            targets[:, None, None],
            taught,
            chosen,
            torch.as_tensor(gains),
            clipped,
            replayed,
        )

    def state(self) -> dict[str, Buffer]:
        experience = self.experience
        return self.priorities.state() | {"episodes": experience.table, "buffer": experience.buffer}


def _best(values: Tensor) -> Tensor:
    return (values == values.amax(-1, keepdim=True)).float()
