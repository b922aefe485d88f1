"""Other tools' side of the benchmarks. It runs in their own environment, and imports no fxbt.

Each line on stdin runs the job once, and its result is printed.
"""

import os
import sys
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

FEE, CASH = 0.25, 10**6

Job = Callable[[], float]


def read(path: str) -> pd.DataFrame:
    frame = pd.read_csv(path, parse_dates=[0]) if path.endswith(".csv") else pd.read_parquet(path)
    # With a time zone in the index, vectorbt is fifty times slower.
    return frame.set_index("timestamp").tz_localize(None)


def _portfolio(bars: pd.DataFrame, fast: list[int], slow: list[int]):
    import vectorbt

    fast_mean, slow_mean = (vectorbt.MA.run(bars["close"], w).ma.to_numpy() for w in (fast, slow))
    # Shifted a bar, to trade at the next open. Prices are quarters, so the margin only breaks ties.
    lead = np.roll(fast_mean - slow_mean, 1, axis=0)
    lead[0] = np.nan
    return vectorbt.Portfolio.from_signals(
        bars["close"],
        entries=lead.squeeze() > 1e-6,
        short_entries=lead.squeeze() <= 1e-6,
        price=bars["open"],
        size=1,
        # vectorbt's fee is for an order, and all but the first are reversals of two units.
        fixed_fees=2 * FEE,
        init_cash=CASH,
        freq="1min",
    )


def vectorbt(path: str) -> Job:
    bars = read(path)
    return lambda: _portfolio(bars, [10], [30]).total_profit()


def vectorbt_statistics(path: str) -> Job:
    bars = read(path)
    return lambda: _portfolio(bars, [10], [30]).stats()["End Value"] - CASH


def vectorbt_sweep(path: str, runs: str, count: str) -> Job:
    bars, index = read(path)[: int(count)], np.arange(int(runs))
    fast, slow = (2 + index % 10 * 4).tolist(), (50 + index // 10 * 50).tolist()
    return lambda: _portfolio(bars, fast, slow).total_profit().iloc[0]


def backtesting(path: str) -> Job:
    from backtesting import Backtest, Strategy

    class Crossing(Strategy):
        def init(self) -> None:
            close = self.data.Close.s
            self.lead = self.I(lambda: close.rolling(10).mean() - close.rolling(30).mean())

        def next(self) -> None:
            if change := (1 if self.lead[-1] > 1e-6 else -1) - self.position.size:
                (self.buy if change > 0 else self.sell)(size=abs(change))

    bars = read(path).rename(columns=str.title)
    test = Backtest(bars, Crossing, cash=CASH, commission=(FEE, 0))
    return lambda: test.run()["Equity Final [$]"] - CASH


def rainbow(count: str) -> Job:
    """Returns a job of `count` updates of tianshou's Rainbow.

    It has the reference network's widths and outputs, but one held level for a sample, not five.
    """
    from gymnasium.spaces import Discrete
    from tianshou.algorithm import RainbowDQN
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Batch, PrioritizedReplayBuffer
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import NoisyLinear
    from tianshou.utils.torch_utils import policy_within_training_step

    head, size, random = {"linear_layer": NoisyLinear}, 500_000, np.random.default_rng(0)
    network = Net(
        state_shape=64,
        action_shape=11,
        hidden_sizes=[256, 256, 128],
        softmax=True,
        num_atoms=51,
        dueling_param=(head, head),
    )
    policy = C51Policy(model=network, action_space=Discrete(11), num_atoms=51, v_min=-20, v_max=20)
    learner = RainbowDQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3), target_update_freq=100)
    replay = PrioritizedReplayBuffer(size, alpha=0.5, beta=0.4)
    features, never = random.standard_normal((size + 1, 64), np.float32), np.zeros(size, bool)
    replay.set_batch(
        Batch(
            obs=features[:-1],
            act=random.integers(11, size=size),
            rew=random.standard_normal(size),
            terminated=never,
            truncated=never,
            done=never,
            obs_next=features[1:],
            info=Batch(),
        )
    )
    replay._size = size
    replay.init_weight(np.arange(size))

    def updates() -> float:
        with policy_within_training_step(policy):
            return [learner.update(replay, 256).loss for _ in range(int(count))][-1]

    return updates


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["TQDM_DISABLE"] = "1"
    is_once = sys.argv[1] == "--once"
    name, *arguments = sys.argv[2:] if is_once else sys.argv[1:]
    job = globals()[name](*arguments)
    for _ in [""] if is_once else sys.stdin:
        print(float(job()), flush=True)
