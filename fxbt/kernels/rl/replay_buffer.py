"""Many episodes at once, and the buffer of their transitions, all on the device."""

import numpy as np

from fxbt.configs.settings import TrainSettings
from fxbt.core.arrays import Buffer
from fxbt.kernels.records import DTYPES, record
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.shapes import require_shape

TRANSITION = DTYPES["Transition"]


class ReplayBuffer:
    """`update` is a one-element buffer that counts the steps played. See replay_buffer.h."""

    def __init__(self, markets: TrainingEnv, train: TrainSettings | None = None) -> None:
        train, device = train or markets.settings.train, markets.device
        self._markets, self._device, self.episodes = markets, device, train.episodes
        rows = train.buffer // train.episodes
        if rows < 1:
            raise ValueError("the buffer must hold a step of every episode")
        plan = record(
            "Collection",
            episodes=train.episodes,
            rows=rows,
            episode_bars=train.episode_bars,
            bar_count=len(markets.bars_left),
            seed=train.seed,
            exploration=train.exploration,
        )
        self._plan = device.upload(plan)
        self.table = device.upload(np.zeros((4, train.episodes), np.int64))
        self.buffer = device.upload(np.zeros(rows * train.episodes, TRANSITION))

    def start(self, update: Buffer) -> tuple[Buffer, Buffer]:
        """Restarts the episodes that have ended. Returns every episode's slot and held level."""
        arguments = *self._markets.arguments, self._plan, update, self.table
        self._device.launch("start_episodes", *arguments, threads=self.episodes)
        return self.table[0], self.table[1]

    def play(self, update: Buffer, q: Buffer) -> tuple[Buffer, Buffer]:
        """One step of each episode. Returns where each was stored, ascending, and its gain."""
        device, count = self._device, self.episodes
        require_shape("q", q, count, self._markets.space.size)
        written, gains = device.empty(count, np.int64), device.empty(count, np.float32)
        device.launch(
            "play_episodes",
            *(*self._markets.arguments, self._plan, update, q),
            *(self.table, self.buffer, written, gains),
            threads=count,
        )
        return written, gains

    def unroll(self, update: Buffer, picks: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        """The places, returns and actions taken of stored transitions, after this step's `play`."""
        device, markets, batch = self._device, self._markets, len(picks)
        places, returns = device.empty((4, batch), np.int64), device.empty((2, batch), np.float32)
        taken = device.empty((batch, markets.space.size), np.float32)
        device.launch(
            "unroll_transitions",
            *(self._plan, markets.objective, markets.space_record, markets.moments, update),
            *(self.buffer, picks, batch, places, returns, taken),
            threads=batch,
        )
        return places, returns, taken

    def targets(
        self, returns: Buffer, q_next: Buffer, probabilities_next: Buffer
    ) -> tuple[Buffer, Buffer]:
        """One distribution [batch, atoms] for all branches, and the mass clipped from each."""
        device, markets, batch = self._device, self._markets, len(q_next)
        levels, atoms = markets.space.levels, markets.settings.network.atoms
        require_shape("returns", returns, 2, batch)
        require_shape("q_next", q_next, batch, levels)
        require_shape("probabilities_next", probabilities_next, batch, levels, atoms)
        targets, clipped = device.empty((batch, atoms), np.float32), device.empty(batch, np.float32)
        device.launch(
            "bootstrap_returns",
            *(markets.objective, levels, returns, batch, q_next, probabilities_next),
            *(targets, clipped),
            threads=batch,
        )
        return targets, clipped
