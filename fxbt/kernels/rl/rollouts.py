"""Episodes of one length that start together, played by the collector's kernels."""

import numpy as np
from msgspec.structs import replace

from fxbt.core.arrays import Buffer
from fxbt.core.errors import InputError
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.rl.replay_buffer import ReplayBuffer

SLOT, HELD, POSITION_LOTS, BARS_LEFT = range(4)  # as in replay_buffer.h


class Rollouts(ReplayBuffer):
    """Its buffer holds one whole episode of each, and it takes no random action of its own."""

    def __init__(self, markets: TrainingEnv, episodes: int, bars: int) -> None:
        self.bars = min(bars, int(markets.bars_left.max()))
        if self.bars < 1:
            raise InputError("an episode needs at least two bars")
        sizes = {"episodes": episodes, "episode_bars": self.bars, "buffer": episodes * self.bars}
        super().__init__(markets, replace(markets.settings.train, **sizes, exploration=0.0))
        self.starts = np.flatnonzero(markets.bars_left >= self.bars)
        self._steps: Buffer = markets.device.upload(np.arange(self.bars))

    def step(self, number: int, q: Buffer) -> Buffer:
        """Each takes its best action in q [episodes, actions]. Returns their gains."""
        return self.play(self._steps[number : number + 1], q)[1]

    def unroll_each(self, picks: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        """As `unroll`, after the last step. `train.steps` must be 1."""
        return self.unroll(self._steps[-1:], picks)
