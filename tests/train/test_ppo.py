import numpy as np
import pytest
import torch

from fxbt.kernels.device import Cpu, pick_device
from fxbt.train import ppo
from fxbt.train.episodes import Episodes, uniform
from tests.helpers import load, run_scripts
from tests.model.architectures.conftest import normal
from tests.train.test_learner import dataset_of


def test_advantages_follow_the_textbook_recursion():
    rewards, values, values_next = normal(3, 4, 9)
    expected, later = torch.zeros(4, 9), 0
    for bar in reversed(range(9)):
        error = rewards[:, bar] + 0.97 * values_next[:, bar] - values[:, bar]
        expected[:, bar] = later = error + 0.97 * ppo.GAE_LAMBDA * later
    torch.testing.assert_close(ppo.advantages_of(rewards, values, values_next, 0.97), expected)


def test_the_clip_stops_only_a_move_that_has_gone_far_enough():
    ratios = torch.tensor([0.5, 1.0, 1.5] * 2, requires_grad=True)
    ppo.clipped_gain(ratios, torch.tensor([1.0] * 3 + [-1.0] * 3)).sum().backward()
    assert ratios.grad.tolist() == [1, 1, 0, 0, -1, -1]


def test_draws_are_uniform_and_each_stream_and_update_has_its_own(device):
    updates = torch.arange(2, device=device.name)
    draws = torch.stack(
        [uniform(device, 0, s, updates[u : u + 1], 20_000) for s in (1, 2) for u in (0, 1)]
    ).cpu()
    assert (draws.sort().values - torch.linspace(0, 1, 20_000)).abs().max() < 0.02
    assert (draws.corrcoef() - torch.eye(4)).abs().max() < 0.04


def test_an_episode_earns_what_the_backtest_of_its_table_does(synthetic_file, device_name):
    costs = {"fee_per_unit": 0.1, "spread_ticks": 1}
    dataset = dataset_of(load(synthetic_file), account={"max_position": 2}, costs=costs)
    (part,), env = dataset.training, dataset.training_env(pick_device(device_name))
    space, starts = env.space, torch.tensor([0, 500, len(part.series) - 41])
    table = normal(3, 40, space.levels, space.size)
    played = Episodes(env, 3, 40).play(starts.to(device_name), table.to(device_name))
    script = torch.stack([branch.argmax(-1) for branch in table.split(space.branches, -1)], -1)
    for start, own, gains in zip(starts, script.numpy(), played.gains.cpu().numpy(), strict=True):
        leg = part.context, part.series.bars[start : start + 41], np.r_[own, own[:1]], space
        pnls = np.diff(run_scripts(Cpu(), [leg]).equity)[-40:]
        risk = 2 * part.volatility_ticks[start : start + 40]
        assert gains * risk == pytest.approx(pnls, abs=1e-4) and pnls.any()
    assert torch.equal(played.rewards, played.gains)
    assert torch.equal(played.held[:, 1:], played.held_next[:, :-1])
