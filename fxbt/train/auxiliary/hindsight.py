"""Hindsight relabelling (Andrychowicz et al. 2017), as a second task for the trunk.

The trader has no goal, so a head of its own learns how soon each exposure reaches a given profit.
Half of each batch has a fixed goal. The rest take one that their episode went on to reach.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fxbt.configs.settings import Settings
from fxbt.kernels.rl.replay_buffer import TRANSITION
from fxbt.train.auxiliary.base import AuxiliaryInputs, AuxiliaryLoss, small_network

# In bar volatilities of the largest position.
FIXED_GOAL, TOLERANCE, GOAL_SCALE = 4.0, 0.5, 8.0
_GAIN, _HELD_NEXT, _IS_LAST = (
    TRANSITION.fields[name][1]  # type: ignore[index]
    for name in ("gain", "held_next", "is_last")
)


class Hindsight(AuxiliaryLoss):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        shape = self.shape
        self.head = small_network(shape.width + shape.levels + 1, shape.head_width, shape.levels)

    def reach(self, encoded: Tensor, held: Tensor, goals: Tensor) -> Tensor:
        """For each exposure, the logit of the discounted chance of reaching the goal."""
        return self.head(torch.cat([encoded, self.levels(held), goals[:, None] / GOAL_SCALE], -1))

    def achieved(self, buffer: Tensor, picks: Tensor, update: Tensor, draws: Tensor) -> Tensor:
        """The gain from each transition to its episode's end (final) or a later step (future)."""
        episodes = self._train.episodes
        rows = len(buffer) // episodes
        ahead = torch.arange(min(rows, self._train.episode_bars), device=picks.device)
        places = (picks[:, None] + ahead * episodes) % len(buffer)
        ends = ((buffer[:, _IS_LAST][places] > 0) | (places // episodes == update % rows)).long()
        steps = (ends.cumsum(1) == ends).sum(1)
        if self._train.hindsight == "future":
            steps = (draws * steps).ceil().clamp_min(1)
        return (_gains(buffer)[places] * (ahead < steps[:, None])).sum(1)

    def loss(self, scene: AuxiliaryInputs, twin: Any) -> Tensor:
        seen, buffer, levels = scene.replayed, scene.buffer, self.shape.levels
        with torch.no_grad():
            which, when = scene.uniform(2 * len(seen.picks)).chunk(2)
            achieved = self.achieved(buffer, seen.picks, scene.update, when)
            goals = torch.where(which < 0.5, achieved, FIXED_GOAL)
            left, held_next = goals - _gains(buffer)[seen.picks], buffer[:, _HELD_NEXT][seen.picks]
            later = twin.reach(scene.target.encode(scene.samples[seen.slots + 1]), held_next, left)
            onward = self._train.discount * later.amax(-1).sigmoid()
            targets = torch.where(left.abs() < TOLERANCE, 1.0, onward)
        logits = self.reach(scene.online.encode(scene.samples[seen.slots]), seen.held, goals)
        taken = (logits * seen.taken[:, :levels]).sum(-1)
        return binary_cross_entropy_with_logits(taken, targets, reduction="none")


def _gains(buffer: Tensor) -> Tensor:
    return buffer.view(torch.float32)[:, _GAIN // 4]
