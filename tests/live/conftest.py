from itertools import count
from types import SimpleNamespace

import pyarrow.parquet
import pytest

import fxbt
from fxbt.data.synthetic import synthetic_bars
from tests.data.markets import as_dbn, exchange, saved
from tests.live.harness import Process, Script

TICKS = {"data.bars": "500ms"}
# Every rule that reads the account's path or the clock.
RISK = {"risk.stop_ticks": 6, "risk.max_daily_loss": 400, "risk.flatten_minutes": 30}


@pytest.fixture
def spawn(tmp_path):
    started, numbers = [], count()

    def start(*arguments, program=("-m", "fxbt"), **options):
        started.append(Process(tmp_path / f"p{next(numbers)}", [*program, *arguments], **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def script():
    feed = Script()
    yield feed
    feed.socket.close()


@pytest.fixture(scope="session")
def bars_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "bars.parquet"
    pyarrow.parquet.write_table(synthetic_bars(3000, seed=5, edge=0.5), path)
    return path


@pytest.fixture(scope="session")
def steps():
    return exchange(3, 6000)


@pytest.fixture(scope="session")
def ticks_file(tmp_path_factory, steps):
    return saved(tmp_path_factory.mktemp("live") / "orders.dbn", as_dbn(steps, "mbo"))


@pytest.fixture(scope="session")
def ticks_run(tmp_path_factory, ticks_file):
    """Barely trained, so it trades all the time, with every kind of order."""
    values = TICKS | {"train.updates": 20, "train.require": "nothing", "train.learning_rate": 1e-4}
    out = tmp_path_factory.mktemp("run")
    return fxbt.train(ticks_file, out=out, config="smoke", device="cpu", settings=values)


@pytest.fixture(params=["rule on bars", "agent on bars", "rule on ticks", "agent on ticks"])
def case(request):
    """`market_s` is how long its data lasts."""
    runner, _, form = request.param.split()
    data = request.getfixturevalue(f"{form}_file")
    if runner == "agent":
        run = request.getfixturevalue("small_run" if form == "bars" else "ticks_run")
        chosen, settings = {"model": run.path}, {"policy.flat": False}
    else:
        chosen, settings = (
            {"strategy": "sma:fast=3,slow=8"},
            RISK | (TICKS if form == "ticks" else {}),
        )
    expected = fxbt.backtest(data, **chosen, settings=settings, device="cpu")
    assert expected.summary["fills"] > 20
    return SimpleNamespace(
        data=data,
        market_s=3000 * 60 if form == "bars" else 300,
        arguments=[
            *(f"--{key}={value}" for key, value in chosen.items()),
            *(f"--set={key}={value}" for key, value in settings.items()),
        ],
        expected=expected,
        digest=expected.summary["ledger_sha256"],
    )
