"""Plays whole episodes from a table of action values, on the device and without waiting for it."""

from typing import NamedTuple

import torch
from torch import Tensor

from fxbt.kernels.device import Device
from fxbt.kernels.nn.noise import draw_noise
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.rl.rollouts import BARS_LEFT, HELD, SLOT, Rollouts


def uniform(device: Device, seed: int, stream: int, update: Tensor, count: int) -> Tensor:
    """Returns `count` random numbers between 0 and 1, as a pure function of the arguments.

    Each use of randomness passes a `stream` number of its own.
    """
    factors = torch.as_tensor(draw_noise(device, seed ^ (stream << 48), update, count))
    return torch.special.ndtr(factors * factors.abs()).clamp(1e-7, 1 - 1e-7)


class PlayedEpisodes(NamedTuple):
    """What happened in a batch of episodes. Each field is [episodes, bars]."""

    held: Tensor
    held_next: Tensor
    taken: Tensor  # with a last axis of actions, and a 1 for each branch's choice
    rewards: Tensor
    gains: Tensor


class Episodes:
    """A batch of episodes of equal length, for PPO and for pre-training."""

    def __init__(self, env: TrainingEnv, count: int, bars: int) -> None:
        self._rollouts = rollouts = Rollouts(env, count, bars)
        self._table, self.count, self.bars = torch.as_tensor(rollouts.table), count, rollouts.bars
        place = self._table.device
        self._starts = torch.as_tensor(rollouts.starts, device=place)
        self._every = torch.arange(count * self.bars, device=place)
        self._flat = env.space.levels // 2
        self._firsts = torch.as_tensor(env.first_slots(), device=place)

    def slots(self, draws: Tensor, before: int, after: int) -> Tensor:
        """Turns uniform `draws` into each episode's slots, as [episodes, before + bars + after].

        Positions before an instrument's first bar repeat that bar.
        """
        starts = self._starts[(draws.double() * len(self._starts)).long()]
        offsets = torch.arange(-before, self.bars + after, device=starts.device)
        return torch.maximum(starts[:, None] + offsets, self._firsts[starts, None])

    def play(self, starts: Tensor, table: Tensor) -> PlayedEpisodes:
        """Plays each episode from flat, by the best actions in `table`.

        `table` is [episodes, bars, levels, actions].
        """
        rollouts, own = self._rollouts, self._every[: self.count]
        self._table.zero_()
        self._table[SLOT] = starts
        self._table[HELD].fill_(self._flat)
        self._table[BARS_LEFT].fill_(self.bars)
        gains = [
            torch.as_tensor(rollouts.step(bar, table[own, bar, self._table[HELD]]))
            for bar in range(self.bars)
        ]
        places, returns, taken = map(torch.as_tensor, rollouts.unroll_each(self._every))
        by_bar = places[1], places[3], taken, returns[0], torch.cat(gains)
        return PlayedEpisodes(
            *(each.unflatten(0, (self.bars, -1)).transpose(0, 1) for each in by_bar)
        )
