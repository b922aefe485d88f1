"""The one rule for every writer: never replace an input, or a file that fxbt did not write."""

import shutil
from pathlib import Path

import pytest

import fxbt
from fxbt import InputError
from fxbt.report.recognition import BY_NAME, is_export, is_own
from tests.helpers import SYNTHETIC, write_bars_csv
from tests.live.harness import replayed, tapes_of

TESTS = Path(__file__).parents[1]
SMOKE = {"config": "smoke", "settings": SYNTHETIC, "device": "cpu"}


@pytest.fixture
def data(tmp_path):
    return write_bars_csv(tmp_path / "bars.csv", [(100 + n % 7,) * 4 for n in range(60)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("command", "stranger"),
    [
        ("backtest DATA --strategy sma --out DIR", "trades.csv"),
        ("backtest DATA --strategy sma --out DIR", "report.html"),
        ("sweep DATA --strategy sma --grid fast=2,3 --out DIR", "summary.json"),
        ("sweep DATA --strategy sma --grid fast=2,3 --out DIR", "results.parquet"),
        ("train DATA --out DIR", "report.html"),
        ("train DATA --out DIR", "training.json"),
        ("walkforward DATA --out DIR", "fills.csv"),
        ("tune DATA --out DIR", "best.toml"),
        ("paper --feed ipc://DIR/feed --strategy sma --out DIR", "bars.parquet"),
        ("data prepare DATA --out DIR/mine.parquet", "mine.parquet"),
        ("export RUN --out DIR/mine.csv", "mine.csv"),
    ],
)
def test_a_strangers_file_is_refused_before_any_work(cli, data, small_run, command, stranger):
    shutil.copy(data, data.with_name(stranger))
    before, names = contents(data.parent), {"DATA": str(data), "RUN": str(small_run.path)}
    ran = cli(*(names.get(w, w).replace("DIR", str(data.parent)) for w in command.split()))
    assert ran.status == 2 and f"{stranger}: exists, and is not what this command wrote" in ran.err
    assert contents(data.parent) == before and "Costs:" not in ran.err


def test_an_input_is_spared_even_if_fxbt_wrote_it(cli, data, tmp_path):
    prepared, link = tmp_path / "v.parquet", tmp_path / "link.parquet"
    for _ in range(2):
        assert cli("data", "prepare", data, "--out", prepared).status == 0
    link.symlink_to(prepared)
    before = prepared.read_bytes()
    ran = cli("data", "prepare", link, "--set", "data.bars=5m", "--out", prepared)
    assert ran.status == 2 and "is an input" in ran.err and prepared.read_bytes() == before


def test_a_result_is_replaced_whole_and_other_files_stay(data, tmp_path):
    for _ in range(2):
        fxbt.backtest(data, strategy="sma", out=tmp_path)
    fxbt.sweep(data, strategy="sma", grid={"fast": [2, 3]}, out=tmp_path)
    assert set(contents(tmp_path)) == {"bars.csv", "report.html", "results.parquet", "summary.json"}
    fxbt.backtest(data, strategy="sma", out=tmp_path)
    assert "results.parquet" not in contents(tmp_path)


def test_a_run_loses_nothing_and_can_be_exported_again(cli, synthetic_file, tmp_path):
    run = tmp_path / "run"
    fxbt.backtest(synthetic_file, strategy="sma", out=run)
    fxbt.train(synthetic_file, out=run, **SMOKE)
    assert "fills.csv" not in (before := contents(run))
    for _ in range(2):
        ran = cli("backtest", synthetic_file, "--model", run, "--out", run)
        assert "backtest.html" in ran.out
        fxbt.export(run, out=run / "model.onnx")
    assert before.items() <= contents(run).items()
    fxbt.train(synthetic_file, out=run, resume=True)
    assert "fills.csv" in contents(run)


def test_a_paper_folder_is_refused(data, tmp_path):
    with replayed(tapes_of(data)) as feed:
        fxbt.paper(feed, out=tmp_path / "paper", strategy="sma", exit_at_end=True)
    with pytest.raises(InputError, match="holds a session of fxbt paper"):
        fxbt.backtest(data, strategy="sma", out=tmp_path / "paper")


def test_what_the_release_stored_is_recognised():
    stored = [path for path in TESTS.rglob("stored/**/*") if path.name in BY_NAME]
    assert len(stored) > 10 and all(is_own(path, BY_NAME[path.name]) for path in stored)
    assert all(map(is_export, TESTS.rglob("stored/**/*.onnx")))
