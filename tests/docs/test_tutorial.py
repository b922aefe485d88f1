"""Runs the tutorial and the Python page as a reader would, from the pages' own text.

Every `sh` block of the tutorial runs, in order, in one shell. The `text` block after it has lines
that it must print, in that order, where "..." stands for anything.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, code_blocks

pytestmark = pytest.mark.slow

END_OF_BLOCK = "--- end of block ---"
TIMEOUT_S = 600


def run(command, folder):
    """What it printed on both streams. It must succeed, and leaves no process behind."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    log = folder / "printed.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"PATH": path, "COLUMNS": "100"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = process.wait(TIMEOUT_S)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    printed = log.read_text("utf-8")
    assert status == 0, printed
    return printed


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The reader's folder, and for each step what the page shows and what was printed."""
    blocks = code_blocks(ROOT / "docs/tutorial.md")
    assert [language for language, _ in blocks] == ["sh", "text"] * (len(blocks) // 2)
    texts = [text for _, text in blocks]
    repository = tmp_path_factory.mktemp("tutorial")
    (repository / "examples").symlink_to(ROOT / "examples")
    script = "".join(f"{commands}echo '{END_OF_BLOCK}'\n" for commands in texts[::2])
    printed = run(["bash", "-ec", script], repository).split(END_OF_BLOCK)[:-1]
    return repository / "runs/tutorial", list(zip(texts[1::2], printed, strict=True))


def test_each_step_prints_what_the_tutorial_shows(tutorial):
    _, steps = tutorial
    assert steps
    for shown, printed in steps:
        remaining = iter(printed.splitlines())
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.match(pattern, found) for found in remaining), f"{line}\n\n{printed}"


def test_the_files_that_the_tutorial_names_are_written(tutorial):
    folder, steps = tutorial
    reports = re.findall(r"\S+/report\.html", "".join(shown for shown, _ in steps))
    tables = [f"results/free/{name}" for name in ("fills.csv", "trades.csv", "summary.json")]
    assert [name for name in reports + tables if not (folder / name).is_file()] == []


def test_the_python_examples_run_on_the_tutorials_files(tutorial):
    folder, _ = tutorial
    blocks = code_blocks(ROOT / "docs/reference/python.md")
    examples = [text for language, text in blocks if language == "python"]
    # matplotlib is not a dependency, though another package may have installed it.
    script = "\n".join(["import sys; sys.modules['matplotlib'] = None", *examples])
    printed = run([sys.executable, "-c", script], folder)
    assert "train: 200 of 600 updates" in printed and "train: 300" not in printed
    assert "input missing.csv: no such file" in printed
