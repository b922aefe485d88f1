"""Trains Stable-Baselines3's PPO on fxbt's vector environment, then tests it on later bars.

python stable_baselines.py TRAIN_FILE TEST_FILE CONFIG.toml [STEPS]
"""

import sys

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize


class Adapter(VecEnv):
    """Stable-Baselines3 has its own vector interface, which resets in an episode's last step."""

    def __init__(self, envs):
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self):
        return self.envs.reset(seed=self._seeds[0])[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, _, are_over, _ = self.envs.step(self.actions)
        if not are_over.any():  # they all end together
            return observations, rewards, are_over, [{} for _ in rewards]
        infos = [{"terminal_observation": o, "TimeLimit.truncated": True} for o in observations]
        return self.envs.reset()[0], rewards, are_over, infos

    def close(self):
        self.envs.close()

    def get_attr(self, attr_name, indices=None):
        return [getattr(self.envs, attr_name)] * self.num_envs

    def set_attr(self, attr_name, value, indices=None):
        setattr(self.envs, attr_name, value)

    def env_method(self, method_name, *arguments, indices=None, **keywords):
        return [getattr(self.envs, method_name)(*arguments, **keywords)] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs


def main(train_file, test_file, config, steps=3_000_000):
    envs = gymnasium.make_vec("fxbt.gym:Market-v0", num_envs=256, data=train_file, config=config)
    normalised = VecNormalize(Adapter(envs), norm_reward=False)
    agent = PPO(
        "MlpPolicy",
        normalised,
        learning_rate=lambda share_left: 0.002 * share_left,
        n_steps=32,
        batch_size=2048,
        n_epochs=2,
        gamma=0.97,
        gae_lambda=0.9,
        seed=0,
        device="cpu",
    ).learn(int(steps))

    env = gymnasium.make("fxbt.gym:Market-v0", data=test_file, config=config, episode_bars=None)
    observation, is_over, pnls = env.reset()[0], False, []
    while not is_over:
        action, _ = agent.predict(normalised.normalize_obs(observation), deterministic=True)
        observation, _, _, is_over, info = env.step(action)
        pnls.append(info["pnl"])
    print(f"Profit on {len(pnls):,} test bars: {np.sum(pnls):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
