import pytest

import fxbt
from fxbt.data.synthetic import synthetic_bars
from fxbt.study.workers import local
from tests.helpers import SYNTHETIC

# Ratios are per bar, so that a few days of minutes are enough to judge.
QUICK = SYNTHETIC | {
    "train.updates": 150,
    "train.learning_rate": 0.01,
    "walkforward.folds": 3,
    "walkforward.seeds": 1,
    "report.periods_per_year": 100_000,
}


def walk(data, out, settings=(), **arguments):
    arguments = {"config": "smoke", "device": "cpu"} | arguments
    return fxbt.walkforward(data, out=out, settings=QUICK | dict(settings), **arguments)


def flags(settings):
    shown = {k: ",".join(v) if isinstance(v, list) else v for k, v in settings.items()}
    return ["--config=smoke", "--device=cpu", *(f"--set={k}={v}" for k, v in shown.items())]


@pytest.fixture(scope="session")
def market():
    return synthetic_bars(9000, seed=2, edge=0.5)


@pytest.fixture(scope="session")
def walked(synthetic_file, tmp_path_factory):
    """By real worker processes."""
    return walk(synthetic_file, tmp_path_factory.mktemp("walk"), {"walkforward.seeds": 3})


@pytest.fixture
def tasks(monkeypatch):
    """Runs tasks in this process, which saves starting PyTorch in each worker, and lists them."""
    import torch

    done, threads = [], torch.get_num_threads()
    monkeypatch.setattr(
        local._Worker, "call", lambda _, call, group: done.extend(group) or call(group)
    )
    fit = local.LocalPool.fit

    def one_at_a_time(pool, task_bytes):
        pool.slots = pool._least = 1
        fit(pool, task_bytes)

    monkeypatch.setattr(local.LocalPool, "fit", one_at_a_time)
    yield done
    torch.set_num_threads(threads)
