"""Many episodes at once, and the buffer of their transitions, all on the device."""

import numpy as np

from fxbt.configs.settings import TrainSettings
from fxbt.core.arrays import Buffer
from fxbt.kernels import _cpu
from fxbt.kernels.records import DTYPES, record
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.shapes import require_shape

TRANSITION = DTYPES["Transition"]


class ReplayBuffer:
    """Plays episodes side by side, and keeps their latest transitions. See replay_buffer.h.

    In every method, `update` is a one-element buffer that counts the steps played.
    """

    def __init__(self, env: TrainingEnv, train: TrainSettings | None = None) -> None:
        train, device = train or env.settings.train, env.device
        self._env, self._device, self.episodes = env, device, train.episodes
        rows = train.buffer // train.episodes
        if rows < 1:
            raise ValueError("the buffer must hold a step of every episode")
        config = record(
            "CollectorConfig",
            episodes=train.episodes,
            rows=rows,
            episode_bars=train.episode_bars,
            bar_count=len(env.bars_left),
            seed=train.seed,
            exploration=train.exploration,
        )
        self._config = device.upload(config)
        self.table = device.upload(np.zeros((_cpu.EPISODE_FIELDS, train.episodes), np.int64))
        self.buffer = device.upload(np.zeros(rows * train.episodes, TRANSITION))

    def start(self, update: Buffer) -> tuple[Buffer, Buffer]:
        """Restarts the episodes that have ended. Returns every episode's slot and held level."""
        arguments = *self._env.arguments, self._config, update, self.table
        self._device.launch("start_episodes", *arguments, threads=self.episodes)
        return self.table[_cpu.SLOT], self.table[_cpu.HELD]

    def play(self, update: Buffer, q: Buffer) -> tuple[Buffer, Buffer]:
        """Plays a step of each episode. Returns where each was stored, ascending, and its gain."""
        device, count = self._device, self.episodes
        require_shape("q", q, count, self._env.space.size)
        written, gains = device.empty(count, np.int64), device.empty(count, np.float32)
        device.launch(
            "play_episodes",
            *(*self._env.arguments, self._config, update, q),
            *(self.table, self.buffer, written, gains),
            threads=count,
        )
        return written, gains

    def unroll(self, update: Buffer, picks: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        """Builds the n-step returns of the transitions at `picks`, after this step's `play`.

        Returns three buffers. The places [4, batch] are the slot and held level, and then those to
        bootstrap from. The returns [2, batch] are the sum of rewards and the discount of what
        follows. The actions taken [batch, actions] have a 1 for each branch's choice.
        """
        device, env, batch = self._device, self._env, len(picks)
        places, returns = device.empty((4, batch), np.int64), device.empty((2, batch), np.float32)
        taken = device.empty((batch, env.space.size), np.float32)
        device.launch(
            "unroll_transitions",
            *(self._config, env.objective, env.space_record, env.moments, update),
            *(self.buffer, picks, batch, places, returns, taken),
            threads=batch,
        )
        return places, returns, taken

    def targets(
        self, returns: Buffer, q_next: Buffer, probabilities_next: Buffer
    ) -> tuple[Buffer, Buffer]:
        """One distribution [batch, atoms] for all branches, and the mass clipped from each."""
        device, env, batch = self._device, self._env, len(q_next)
        levels, atoms = env.space.levels, env.settings.network.atoms
        require_shape("returns", returns, 2, batch)
        require_shape("q_next", q_next, batch, levels)
        require_shape("probabilities_next", probabilities_next, batch, levels, atoms)
        targets, clipped = device.empty((batch, atoms), np.float32), device.empty(batch, np.float32)
        device.launch(
            "bootstrap_returns",
            *(env.objective, levels, returns, batch, q_next, probabilities_next),
            *(targets, clipped),
            threads=batch,
        )
        return targets, clipped
