"""The two ways to sample a batch and build its targets. The learner treats both alike.

A slot is the index of a bar among all instruments' training bars, laid end to end.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fxbt.core.arrays import Buffer, Singles
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.rl.priorities import Priorities
from fxbt.kernels.rl.replay_buffer import ReplayBuffer
from fxbt.kernels.rl.targets import counterfactual_targets
from fxbt.model.network import SampledNetwork

# Priorities are relative to the batch's mean, so a new transition is sampled sooner than most.
NEW_PRIORITY = 2.0


class Transitions(NamedTuple):
    """Transitions from the replay buffer. The next state is `train.steps` bars later, or fewer."""

    picks: Tensor
    slots: Tensor
    held: Tensor
    slots_next: Tensor
    held_next: Tensor
    taken: Tensor


class TrainingBatch(NamedTuple):
    """One update's samples, with the network's predictions and their targets.

    A sample has a cell for each held level that it trains: every level with counterfactual targets,
    and only the level that was held with experienced ones.
    """

    picks: Tensor  # the samples' indices in the priorities
    slots: Tensor
    weights: Tensor  # importance weights, which correct for the priorities
    log_probabilities: Tensor  # [batch, cells, actions, atoms]
    q: Tensor  # [batch, cells, actions]
    targets: Tensor  # as log_probabilities, or one for all actions
    loss_shares: Tensor | None  # as q: each action's share of the loss. None is even shares
    chosen: Tensor  # as q: 1 for each branch's action that was taken, or would be
    gains: Tensor  # a sample of what the policy earns in a bar
    clipped: Tensor  # the targets' mass that fell outside the support
    transitions: Transitions | None = None  # only with experienced targets


class TargetBuilder(Protocol):
    """What a learner needs from a source of batches. `state` goes into the checkpoint."""

    priorities: Priorities

    def training_batch(
        self, online: SampledNetwork, target: SampledNetwork, update: Tensor, beta: Tensor
    ) -> TrainingBatch: ...

    def state(self) -> dict[str, Buffer]: ...


class CounterfactualTargets:
    """Samples bars, and simulates every action from every held level to get their targets."""

    def __init__(
        self, env: TrainingEnv, inputs: Tensor, first_priorities: Singles, own_inputs: Tensor
    ) -> None:
        self._env, self._train = env, env.settings.train
        self._inputs, self._own_inputs = inputs, own_inputs
        self.priorities = Priorities(env.device, first_priorities)
        self._between = torch.arange(1, self._train.steps, device=inputs.device) * env.stride_bars

    def _inputs_at(self, slots: Tensor) -> Tensor:
        if not self._own_inputs.numel():
            return self._inputs[slots]
        return torch.cat([self._inputs[slots], self._own_inputs[slots]], -1)

    def training_batch(
        self, online: SampledNetwork, target: SampledNetwork, update: Tensor, beta: Tensor
    ) -> TrainingBatch:
        train, space, inputs_at = self._train, self._env.space, self._inputs_at
        slots, weights = map(
            torch.as_tensor, self.priorities.sample(train.batch, train.seed, update, beta)
        )
        log_probabilities = online.logits(inputs_at(slots)).log_softmax(-1)
        q = log_probabilities.exp() @ online.support
        with torch.no_grad():
            if train.steps > 1:
                q_between = online.q(inputs_at(slots[:, None] + self._between).flatten(0, 1))
            else:
                q_between = q[:0]
            # Only the exposure branch is bootstrapped from.
            inputs_next = inputs_at(slots + train.steps * self._env.stride_bars)
            built = counterfactual_targets(
                self._env,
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
            picks=slots,
            slots=slots,
            weights=weights,
            log_probabilities=log_probabilities,
            q=q,
            targets=targets,
            loss_shares=None,
            chosen=chosen,
            gains=own_gains,
            clipped=clipped,
        )

    def state(self) -> dict[str, Buffer]:
        return self.priorities.state()


class ExperiencedTargets:
    """Classic experience replay: plays episodes, and learns from the actions that they took."""

    def __init__(self, env: TrainingEnv, inputs: Tensor) -> None:
        self._space, self._inputs, self._train = env.space, inputs, env.settings.train
        self.replay = ReplayBuffer(env)
        self.bonuses: list[Callable[[Transitions], Tensor]] = []  # added to the rewards
        self.priorities = Priorities(env.device, np.zeros(len(self.replay.buffer)))
        self._new = torch.full((self._train.episodes,), NEW_PRIORITY, device=inputs.device)

    def play(self, update: Buffer, q: Buffer) -> Buffer:
        """Plays a step of each episode by its values `q`, and returns their gains."""
        written, gains = self.replay.play(update, q)
        self.priorities.update(written, self._new, 1.0)
        return gains

    def training_batch(
        self, online: SampledNetwork, target: SampledNetwork, update: Tensor, beta: Tensor
    ) -> TrainingBatch:
        train, replay, inputs = self._train, self.replay, self._inputs
        levels = self._space.levels
        with torch.no_grad():
            # The episodes explore by this update's noise.
            playing, held = map(torch.as_tensor, replay.start(update))
            gains = self.play(update, online.q(inputs[playing], held=held)[:, 0])

            picks, weights = map(
                torch.as_tensor, self.priorities.sample(train.batch, train.seed, update, beta)
            )
            places, returns, taken = map(torch.as_tensor, replay.unroll(update, picks))
            slots, held, slots_next, held_next = places
            transitions = Transitions(picks, slots, held, slots_next, held_next, taken)
            for bonus in self.bonuses:
                returns[0] += bonus(transitions)
            inputs_next = inputs[slots_next]
            built = replay.targets(
                returns,
                online.q(inputs_next, levels, held_next)[:, 0],
                target.logits(inputs_next, levels, held_next).softmax(-1)[:, 0],
            )
            targets, clipped = map(torch.as_tensor, built)
        log_probabilities = online.logits(inputs[slots], held=held).log_softmax(-1)
        q, chosen = log_probabilities.exp() @ online.support, taken[:, None]
        loss_shares = chosen / sum(map(bool, self._space.branches))
        return TrainingBatch(
            picks=picks,
            slots=slots,
            weights=weights,
            log_probabilities=log_probabilities,
            q=q,
            targets=targets[:, None, None],
            loss_shares=loss_shares,
            chosen=chosen,
            gains=torch.as_tensor(gains),
            clipped=clipped,
            transitions=transitions,
        )

    def state(self) -> dict[str, Buffer]:
        replay = self.replay
        return self.priorities.state() | {"episodes": replay.table, "buffer": replay.buffer}


def _best(values: Tensor) -> Tensor:
    """Marks the largest values along the last axis with 1, and the others with 0."""
    return (values == values.amax(-1, keepdim=True)).float()
