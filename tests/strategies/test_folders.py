"""Strategy files that import their neighbours. Each holds the position that its helper names."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import fxbt
from fxbt.data.synthetic import synthetic_bars
from fxbt.strategies.assignment import parse_strategy

BARS = synthetic_bars(12, seed=1, edge=0)
DECIDE = "class Mine:\n    def decide(self, bars):\n        {}\n        return [SIDE] * len(bars)\n"
PLAIN = "from helper import SIDE\n" + DECIDE.format("")
IN_A_WORKER = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import helper
with ProcessPoolExecutor(1, multiprocessing.get_context("{}")) as pool:
    SIDE = pool.submit(helper.side).result()
""" + DECIDE.format("")
LAYOUTS = {
    "plain": {"mine.py": PLAIN, "helper.py": "SIDE = %s"},
    "lazy": {"mine.py": DECIDE.format("from helper import SIDE"), "helper.py": "SIDE = %s"},
    "by name": {
        "mine.py": "import importlib\n"
        + DECIDE.format("SIDE = importlib.import_module('helper').SIDE"),
        "helper.py": "SIDE = %s",
    },
    "chain": {"mine.py": PLAIN, "helper.py": "from deep import SIDE", "deep.py": "SIDE = %s"},
    "package": {
        "mine.py": PLAIN,
        "helper/__init__.py": "from .deep import SIDE",
        "helper/deep.py": "SIDE = %s",
    },
    "bare package": {
        "mine.py": "import helper\n" + DECIDE.format("from helper.deep import SIDE"),
        "helper/deep.py": "SIDE = %s",
    },
    "own path": {
        "mine.py": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\n"
        + DECIDE.format("from helper import SIDE"),
        "lib/helper.py": "SIDE = %s",
    },
    "class in a neighbour": {
        "mine.py": "from helper import Mine",
        "helper.py": "SIDE = %s\n" + DECIDE.format(""),
    },
    "no neighbour": {"mine.py": "SIDE = %s\n" + DECIDE.format("")},
    "fork": {"mine.py": IN_A_WORKER.format("fork"), "helper.py": "def side(): return %s"},
    "spawn": {"mine.py": IN_A_WORKER.format("spawn"), "helper.py": "def side(): return %s"},
}


def written(folder, side, layout="plain"):
    for name, text in LAYOUTS[layout].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("%s", f"{side:+}"))
    return f"{folder}/mine.py:Mine"


def position(strategy):
    return fxbt.backtest(BARS, strategy=strategy).summary["final_position"]


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The folder of the calling program, which is first on its path."""
    (tmp_path / "host").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "host")
    yield tmp_path / "host"
    sys.modules.pop("helper", None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_strategy_of_a_portfolio_has_its_own_helper(tmp_path, layout):
    strategies = {s: written(tmp_path / s, side, layout) for s, side in (("A", 1), ("B", -1))}
    paths = sys.path[:]
    summary = fxbt.backtest({"A": BARS, "B": BARS}, strategy=strategies).summary
    assert [own["final_position"] for own in summary["instruments"].values()] == [1, -1]
    assert sys.path == paths and "helper" not in sys.modules


@pytest.mark.parametrize("layout", ["plain", "lazy", "chain", "package", "no neighbour"])
def test_an_edit_within_the_same_second_is_seen(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for tick, side in enumerate((1, -1)):
        strategy = written(tmp_path, side, layout)
        for file in tmp_path.rglob("*.py"):
            os.utime(file, (0, 1e9 + tick / 4))
        assert position(strategy) == side


def test_a_missing_helper_is_not_borrowed_from_another_strategy(tmp_path):
    position(written(tmp_path / "a", 1))
    strategy = written(tmp_path / "b", -1)
    (tmp_path / "b/helper.py").unlink()
    with pytest.raises(fxbt.StrategyError, match=r"mine.py, line 1: .*No module named 'helper'"):
        position(strategy)


@pytest.mark.parametrize("layout", ["lazy", "spawn"])
def test_the_calling_program_keeps_its_own_helper(tmp_path, host, layout):
    written(host, 1, layout)
    import helper

    assert position(written(tmp_path / "a", -1, layout)) == -1
    assert sys.modules["helper"] is helper


def test_a_program_beside_the_strategy_shares_its_helper(tmp_path, host):
    strategy, other = written(host, 1), written(tmp_path / "a", -1)
    assert [position(each) for each in (strategy, other, strategy)] == [1, -1, 1]
    import helper

    helper.SIDE = 0
    assert position(strategy) == 0
    (host / "helper.py").write_text("SIDE = -1.0")
    assert position(strategy) == -1


def test_an_unchanged_helper_is_imported_once(tmp_path, capsys):
    strategy = written(tmp_path, 1, "lazy")
    (tmp_path / "helper.py").write_text("print('imported'); SIDE = 1")
    assert position(strategy) == position(strategy) == 1
    assert capsys.readouterr().err.count("imported") == 1


def test_a_neighbour_does_not_replace_a_library(tmp_path):
    for name in ("colorsys", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise ValueError")
    strategy = written(tmp_path, 1)
    (tmp_path / "helper.py").write_text("import colorsys, numpy; SIDE = 1")
    assert position(strategy) == 1


def test_threads_do_not_see_each_others_helpers(tmp_path):
    sides = [1, -1] * 2
    strategies = [written(tmp_path / str(n), side, "lazy") for n, side in enumerate(sides)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(position, strategies)) == sides


@pytest.mark.parametrize("layout", ["no neighbour", "class in a neighbour"])
def test_a_journal_tells_files_of_one_name_apart(tmp_path, layout):
    sides = {"a": 1, "b": -1, "c": 1}
    specs = [parse_strategy(written(tmp_path / n, side, layout)) for n, side in sides.items()]
    first, second, third = (spec.identity().content for spec in specs)
    assert first == third != second
