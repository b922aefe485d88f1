"""Episodes of one length that start together, played by the replay buffer's kernels."""

import numpy as np
from msgspec.structs import replace

from fxbt.core.arrays import Buffer
from fxbt.core.errors import InputError
from fxbt.kernels import _cpu
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.rl.replay_buffer import ReplayBuffer

# The rows of `table`, which has a column for each episode.
SLOT: int = _cpu.SLOT
HELD: int = _cpu.HELD
POSITION_LOTS: int = _cpu.POSITION_LOTS
BARS_LEFT: int = _cpu.BARS_LEFT


class Rollouts(ReplayBuffer):
    """A buffer that holds each episode whole, and takes no random actions of its own."""

    def __init__(self, env: TrainingEnv, episodes: int, bars: int) -> None:
        self.bars = min(bars, int(env.bars_left.max()))
        if self.bars < 1:
            raise InputError("an episode needs at least two bars")
        sizes = {"episodes": episodes, "episode_bars": self.bars, "buffer": episodes * self.bars}
        super().__init__(env, replace(env.settings.train, **sizes, exploration=0.0))
        self.starts = np.flatnonzero(env.bars_left >= self.bars)
        self._steps: Buffer = env.device.upload(np.arange(self.bars))

    def step(self, number: int, q: Buffer) -> Buffer:
        """Plays step `number` with the best actions in q [episodes, actions]. Returns the gains."""
        return self.play(self._steps[number : number + 1], q)[1]

    def unroll_each(self, picks: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        """As `unroll`, after the last step. `train.steps` must be 1."""
        return self.unroll(self._steps[-1:], picks)
