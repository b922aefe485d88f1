from functools import cache

import numpy as np
import pytest
import torch

import fxbt
from fxbt.configs.architectures import ARCHITECTURES
from fxbt.model import architectures
from fxbt.model.artifact import load_run
from tests.helpers import SYNTHETIC, make_settings

PRESETS = [name for name in ARCHITECTURES if name != "rainbow"]
REMEMBERING = {"attention", "mamba2", "tft", "ppo"}
NARROW = SYNTHETIC | {"network.encoder_width": 16, "train.episode_bars": 16}
EVERY_AUXILIARY_LOSS = {
    "train.targets": "experienced",
    "train.hindsight": "future",
    "train.curiosity_weight": 0.1,
    "train.iql_weight": 1,
    "train.pretraining_updates": 3,
}


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    """Feature importance has its own tests, and takes these networks seconds in every report."""
    monkeypatch.setattr("fxbt.report.policy.MAX_SHUFFLED_ROWS", 0)


@pytest.fixture(params=PRESETS)
def preset(request):
    return request.param


@pytest.fixture(scope="session")
def trained(synthetic_file, tmp_path_factory):
    """By preset, on the bars that `small_run` saw."""

    @cache
    def run(preset):
        return fxbt.train(
            synthetic_file,
            out=tmp_path_factory.mktemp(preset),
            config=[preset, "smoke"],
            settings=NARROW | {"train.updates": 60 if preset == "ppo" else 200},
            end="2021-01-06",
            device="cpu",
        )

    return run


@pytest.fixture
def model(trained, preset):
    return load_run(trained(preset).path)


def network(name, **values):
    """Untrained, with five levels and no normalisation."""
    sizes = {"width": 16, "head_width": 16, "encoder_width": 8}
    return architectures.build(
        make_settings(account={"max_position": 2}, network=sizes | values | {"architecture": name})
    )


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def fit(parameters, loss, steps, rate=0.02):
    adam = torch.optim.Adam(parameters, rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    for _ in range(steps):
        adam.zero_grad()
        loss().mean().backward()
        adam.step()
        schedule.step()
