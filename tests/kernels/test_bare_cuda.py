"""The GPU without torch, and when `--device auto` takes it."""

import json
import subprocess
import sys

import numpy as np
import pytest

import fxbt
from fxbt.export import runtimes
from fxbt.kernels.device import Cpu, pick_device
from fxbt.kernels.records import BAR
from fxbt.strategies.agent import Agent
from fxbt.strategies.model_spec import ModelFile

RUN = """
import json, sys, fxbt
data, run, out = sys.argv[1:]
tested = fxbt.backtest(data, model=run, device="cuda", out=out).summary
swept = fxbt.sweep(data, strategy="sma", grid={"fast": "2:9:1"}, device="cuda").results
print(json.dumps([tested, swept["net_pnl"].tolist(), "torch" in sys.modules]))
"""


@pytest.mark.gpu
def test_a_backtest_and_a_sweep_import_no_torch(small_run, synthetic_file, tmp_path):
    arguments = map(str, (synthetic_file, small_run.path, tmp_path))
    ran = subprocess.run([sys.executable, "-c", RUN, *arguments], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    tested, swept, has_torch = json.loads(ran.stdout)
    expected = fxbt.backtest(synthetic_file, model=small_run, device="cpu").summary
    assert (tested["device"], has_torch) == ("cuda", False)
    assert tested["fills"] > 100 and tested["ledger_sha256"] == expected["ledger_sha256"]
    on_cpu = fxbt.sweep(synthetic_file, strategy="sma", grid={"fast": "2:9:1"}, device="cpu")
    assert swept == on_cpu.results["net_pnl"].tolist()


@pytest.mark.gpu
def test_arrays_are_cut_joined_and_keep_their_memory_while_a_part_lives():
    device, values = pick_device("cuda", with_torch=False), np.arange(60.0).reshape(20, 3)
    whole = device.upload(values)
    parts, address = [whole[15:99], whole[5:5], whole[:-18]], whole.data_ptr()
    assert device.download(whole[-1]).tolist() == values[-1].tolist()
    del whole
    assert device.upload(values * 0).data_ptr() != address
    assert device.download(device.join(parts)).tolist() == [
        *values[15:].tolist(),
        *values[:2].tolist(),
    ]
    del parts
    assert address in {each.data_ptr() for each in [device.upload(values) for _ in range(3)]}
    assert len(device.download(device.upload(np.zeros(0, BAR)), BAR)) == 0
    with pytest.raises(IndexError):
        device.upload(values)[::2]


@pytest.mark.gpu
def test_its_graph_of_one_bar_decides_as_the_cpu_does(small_run):
    model = ModelFile(small_run.path).model
    cpu, gpu = (
        Agent(model, runtimes.make_runtime("native", model, device), device, 0.0)
        for device in (Cpu(), pick_device("cuda", with_torch=False))
    )
    row = model.sample_features[:1].copy()
    (call,), table = gpu.repeatable(row)
    for features in model.sample_features[:50]:
        row[0] = features
        call()
        expected = cpu.table(row, 0)
        assert table.actions.tobytes() == expected.actions.tobytes()
        assert table.q_gaps.tobytes() == expected.q_gaps.tobytes()


def test_auto_takes_the_gpu_only_for_work_that_outlasts_its_start(
    small_run, synthetic_file, monkeypatch
):
    def asked(call, **arguments):
        choices = []
        monkeypatch.setattr(runtimes, "pick_device", lambda *given: choices.append(given) or Cpu())
        call(synthetic_file, **arguments)
        return choices[-1]

    assert asked(fxbt.backtest, model=small_run) == ("cpu", False)
    assert asked(fxbt.backtest, model=small_run, runtime="fast") == ("auto", True)
    assert asked(fxbt.sweep, strategy="sma", grid={"fast": "2:9:1"}) == ("cpu", False)
    for name in ("CORE_FLOP", "CORE_SWEEP_STEPS"):
        monkeypatch.setattr(runtimes, name, 100)
    assert asked(fxbt.backtest, model=small_run) == ("auto", False)
    assert asked(fxbt.backtest, strategy="sma") == ("cpu", False)
    assert asked(fxbt.sweep, strategy="sma", grid={"fast": "2:9:1"}) == ("auto", False)
