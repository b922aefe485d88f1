import re
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium.utils.env_checker import check_env

import fxbt
from examples import stable_baselines
from fxbt.data.features.builtin import WARM_UP_BARS
from fxbt.data.synthetic import synthetic_bars
from fxbt.kernels.device import Cpu
from fxbt.kernels.sim.actions import ActionSpace
from tests.helpers import SYNTHETIC, load, make_context, make_settings, run_scripts

ID = "fxbt.gym:Market-v0"
MARKET_ONLY = {"actions.orders": ["market"]}


@pytest.fixture(scope="module")
def bars():
    return synthetic_bars(600, seed=4, edge=0.5)


@pytest.mark.parametrize("more", [{}, MARKET_ONLY], ids=["branching", "discrete"])
def test_it_passes_gymnasiums_checker_with_no_warning(bars, more):
    env = gymnasium.make(ID, data=bars, settings=SYNTHETIC | more, episode_bars=20)
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
    kind = gymnasium.spaces.Discrete if more else gymnasium.spaces.MultiDiscrete
    assert isinstance(env.action_space, kind)


def test_the_vector_steps_as_gymnasiums_own_vector_of_single_ones(bars):
    options = {"data": bars[:75], "settings": SYNTHETIC, "episode_bars": None, "num_envs": 3}
    own = gymnasium.make_vec(ID, **options)
    plain = gymnasium.make_vec(ID, vectorization_mode="sync", **options)
    assert type(own) is not type(plain) and own.action_space == plain.action_space
    assert own.metadata["autoreset_mode"] == plain.metadata["autoreset_mode"]
    np.testing.assert_equal(own.reset(seed=0), plain.reset(seed=0))
    own.action_space.seed(0)
    ends = 0
    for _ in range(40):
        actions = own.action_space.sample()
        stepped = own.step(actions)
        np.testing.assert_equal(stepped, plain.step(actions))
        assert stepped[0] in own.observation_space
        ends += stepped[3].all()
    assert ends == 3


def test_an_episode_earns_what_the_backtest_of_its_actions_does(synthetic_file):
    values = SYNTHETIC | {"costs.funding_long_rate": 5, "costs.slippage_ticks": 0.5}
    env = gymnasium.make(ID, data=synthetic_file, settings=values, episode_bars=None)
    series, settings = load(synthetic_file).series, make_settings(**values)
    space = ActionSpace.of(settings)
    actions = np.random.default_rng(0).integers(space.branches, size=(len(series), 3))
    actions[:WARM_UP_BARS, 0] = space.levels // 2
    script = np.repeat(actions[:, None], space.levels, 1)
    history = run_scripts(Cpu(), [(make_context(settings), series.bars, script, space)])
    env.reset()
    steps = [env.step(action) for action in actions[WARM_UP_BARS:-1]]
    expected = np.diff(history.equity)[-len(steps) :]
    np.testing.assert_allclose([step[4]["pnl"] for step in steps], expected, 1e-6, 1e-6)
    assert [step[3] for step in steps] == [False] * (len(steps) - 1) + [True]
    assert steps[-1][4]["close_ns"] == series.bars["close_ns"][-1] and len(history.fills) > 1000
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(actions[0])


def test_observations_do_not_depend_on_later_bars(bars):
    whole, start = (
        gymnasium.make(ID, data=part, settings=SYNTHETIC | MARKET_ONLY, episode_bars=None)
        for part in (bars, bars[:100])
    )
    np.testing.assert_equal(whole.reset(), start.reset())
    for level in np.arange(30) % 5:
        np.testing.assert_equal(whole.step(level), start.step(level))


def test_episodes_start_anywhere_that_leaves_room(bars):
    envs = gymnasium.make_vec(ID, 500, data=bars[:80], settings=SYNTHETIC, episode_bars=10)
    assert len(set(envs.reset(seed=1)[1]["close_ns"])) == 80 - WARM_UP_BARS - 10


@pytest.mark.parametrize("action", [5, -1, 1.5, [1, 0, 0]])
def test_a_bad_action_is_refused(bars, action):
    env = gymnasium.make(ID, data=bars, settings=SYNTHETIC | MARKET_ONLY).unwrapped
    env.reset()
    with pytest.raises(fxbt.InputError, match="action"):
        env.step(action)


@pytest.mark.parametrize(("episode_bars", "cause"), [(0, "above 0"), (536, "too few")])
def test_a_bad_length_is_refused(bars, episode_bars, cause):
    with pytest.raises(fxbt.InputError, match=cause):
        gymnasium.make(ID, data=bars, settings=SYNTHETIC, episode_bars=episode_bars)


def test_it_says_that_it_applies_no_stop(bars, caplog):
    gymnasium.make(ID, data=bars, settings=SYNTHETIC)
    assert "no stop" not in caplog.text
    gymnasium.make(ID, data=bars, settings=SYNTHETIC | {"risk.stop_ticks": 4})
    assert "no stop" in caplog.text


@pytest.mark.slow
def test_the_stable_baselines_example_learns_a_strong_edge(synthetic_file, tmp_path):
    config, later = tmp_path / "market.toml", tmp_path / "later.parquet"
    config.write_text("".join(f"{k} = {v!r}\n" for k, v in (SYNTHETIC | MARKET_ONLY).items()))
    pyarrow.parquet.write_table(synthetic_bars(2000, seed=9, edge=0.5), later)
    command = [sys.executable, stable_baselines.__file__, synthetic_file, later, config, "100000"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    class Knowing:
        def decide(self, bars):
            return np.sign(bars["signal"])

    known = fxbt.backtest(later, strategy=Knowing, config=config).summary["net_pnl"]
    assert float(re.search(r": (\S+)$", said)[1]) > 0.5 * known > 0
