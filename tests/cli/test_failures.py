"""What goes wrong around a command ends in a one-line cause, and never in a traceback."""

import os
import resource
import signal
import subprocess
import sys
from importlib.metadata import requires

import pandas as pd
import pytest
from packaging.requirements import Requirement

import fxbt
from fxbt.feed.history.server import ReplayServer
from tests.helpers import SYNTHETIC, write_bars_csv

PRICES = [(100 + n % 5,) * 4 for n in range(50)]


def run_process(*arguments, **options):
    command = [sys.executable, "-m", "fxbt", *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


def test_a_file_name_that_is_not_utf8(tmp_path):
    path = write_bars_csv(tmp_path / os.fsdecode(b"caf\xe9.csv"), PRICES)
    ran = run_process("backtest", path, "--strategy", "hold", "--out", path.with_suffix(""))
    assert ran.returncode == 0, ran.stderr
    assert "caf\\xe9" in (path.with_suffix("") / "fills.csv").read_text()


def test_a_failure_of_the_embedded_replay_surfaces_at_once(synthetic_file, monkeypatch):
    monkeypatch.setattr(ReplayServer, "_description", lambda *_: 1 / 0)
    with pytest.raises(fxbt.InputError, match="the replay failed with ZeroDivisionError"):
        fxbt.backtest(synthetic_file, strategy="hold", settings={"feed.timeout_s": 86_400})


@pytest.mark.parametrize("text", ["a = " + "[" * 5000, "a" + ".a" * 5000 + " = 1"], ids=[0, 1])
def test_deeply_nested_settings(cli, synthetic_file, tmp_path, text):
    (tmp_path / "deep.toml").write_text(text)
    ran = cli("backtest", synthetic_file, "--strategy", "hold", "--config", tmp_path / "deep.toml")
    assert ran.status == 2 and "nested more than 32 deep" in ran.err


def test_json_to_a_full_disk(synthetic_file):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        ran = run_process("backtest", synthetic_file, "--strategy", "hold", "--json", stdout=full)
    assert ran.returncode == 2 and "No space left" in ran.stderr and "Traceback" not in ran.stderr


def test_600_instruments_with_few_open_files(tmp_path):
    one = pd.read_csv(write_bars_csv(tmp_path / "one.csv", PRICES))
    symbols = [f"S{n}X" for n in range(600)]
    pd.concat(one.assign(symbol=s) for s in symbols).to_csv(tmp_path / "all.csv", index=False)
    ran = run_process(
        *("backtest", tmp_path / "all.csv", "--strategy=hold"),
        *(f"--instrument={symbol}" for symbol in symbols),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
    )
    assert ran.returncode == 0 and "Profit: 1,800.00" in ran.stdout, ran.stderr[-500:]


def test_sigterm_before_the_first_validation_under_a_hosts_handler(synthetic_file, tmp_path):
    def terminate(progress):
        if progress.stage == "train":
            signal.raise_signal(signal.SIGTERM)

    heard, settings = [], SYNTHETIC | {"train.updates": 100_000, "train.validations": 1}
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
    try:
        with pytest.raises(fxbt.CancelledError, match="before its first validation"):
            fxbt.train(
                synthetic_file, out=tmp_path, config="smoke", settings=settings, progress=terminate
            )
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard and (tmp_path / "checkpoint.safetensors").exists()


@pytest.mark.parametrize("architecture", ["rainbow", "attention"])
def test_a_network_too_big_for_memory_is_refused(
    synthetic_file, tmp_path, device_name, architecture
):
    network = {"width": 8192, "head_width": 8192, "blocks": 16, "architecture": architecture}
    settings = SYNTHETIC | {"network": network, "train.batch": 65_536, "train.steps": 64}
    with pytest.raises(fxbt.InputError, match=r"train\.batch") as raised:
        fxbt.train(synthetic_file, out=tmp_path, settings=settings, device=device_name)
    assert raised.value.kind == "resource"


def test_a_setting_that_the_architecture_ignores_is_warned_of(synthetic_file, tmp_path):
    settings = SYNTHETIC | {"network.heads": 8, "train.updates": 2, "train.validations": 1}
    run = fxbt.train(synthetic_file, out=tmp_path, config=["smoke", "attention"], settings=settings)
    assert "network.heads has no effect on the attention" in " ".join(run.summary["warnings"])


def test_the_requirements_admit_what_torch_for_cuda_12_and_databento_pin():
    ranges = {r.name: r.specifier for r in map(Requirement, requires("fxbt")) if not r.extras}
    assert "12.9.4" in ranges["cuda-bindings"] and "0.70.0" in ranges["databento-dbn"]
