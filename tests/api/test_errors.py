"""Each kind of failure, as a service would meet it."""

import errno
import os
import pickle
import shutil

import pytest

import fxbt
from fxbt.train import health
from tests.helpers import SYNTHETIC


class Raises:
    def decide(self, bars):
        return 1 / 0


class Peeks:
    def decide(self, bars):
        return (bars["close"].shift(-1) > bars["close"]) * 1.0


class Overreaches:
    def decide(self, bars):
        return bars["close"]


def kind_of(call, *arguments, **keywords):
    with pytest.raises(fxbt.InputError) as raised:
        call(*arguments, **keywords)
    # Workers send their errors back by pickle.
    assert type(pickle.loads(pickle.dumps(raised.value))) is type(raised.value)
    return type(raised.value), raised.value.kind


def test_bad_input(synthetic_file):
    assert kind_of(fxbt.backtest, synthetic_file, strategy="smaa") == (fxbt.InputError, "input")
    assert kind_of(fxbt.load, synthetic_file.with_name("absent.csv")) == (fxbt.InputError, "input")


@pytest.mark.parametrize("strategy", [Raises, Peeks, Overreaches])
def test_a_users_strategy(synthetic_file, strategy):
    found, kind = kind_of(fxbt.backtest, synthetic_file, strategy=strategy, end="2021-01-02")
    assert issubclass(found, fxbt.StrategyError) and kind == "strategy"


def test_a_damaged_model(synthetic_file, small_run, tmp_path):
    run = shutil.copytree(small_run.path, tmp_path / "run")
    os.truncate(run / "model.safetensors", 100)
    assert kind_of(fxbt.backtest, synthetic_file, model=run) == (fxbt.FormatError, "format")


def test_a_silent_feed(tmp_path):
    given = {"feed": f"ipc://{tmp_path}/none", "settings": {"feed.timeout_s": 0.05}}
    assert kind_of(fxbt.backtest, strategy="sma", **given) == (fxbt.FeedError, "feed")


def test_a_full_disk(synthetic_file, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    found = kind_of(fxbt.backtest, synthetic_file, strategy="sma", out=tmp_path)
    assert found == (fxbt.StorageError, "storage")


def test_a_missing_gpu(synthetic_file, monkeypatch):
    monkeypatch.setattr("fxbt.kernels.device.driver_gpu_count", lambda: 0)
    found = kind_of(fxbt.backtest, synthetic_file, strategy="sma", device="cuda")
    assert found == (fxbt.ResourceError, "resource")


def test_divergence(synthetic_file, tmp_path, monkeypatch):
    monkeypatch.setattr(health, "divergence_cause", lambda *_: "the loss is not a number")
    found = kind_of(fxbt.train, synthetic_file, out=tmp_path, config="smoke", settings=SYNTHETIC)
    assert found == (fxbt.DivergenceError, "divergence")
