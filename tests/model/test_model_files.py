import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import fxbt
from fxbt.core.errors import InputError
from fxbt.export import onnx_file
from fxbt.export.runtimes import make_runtime
from fxbt.kernels.device import Cpu
from fxbt.kernels.records import ACTION
from fxbt.kernels.sim.actions import select_actions
from fxbt.model.artifact import load_run
from tests.helpers import write_bars_csv
from tests.kernels import references

STORED = Path(__file__).parent / "stored"
STORED_LEDGER = "72f0499519c1ee057664fc7d1031834684b436f54270576a433cafe2f42c5981"


@pytest.fixture(scope="module")
def onnx_path(small_run, tmp_path_factory):
    return fxbt.export(small_run, out=tmp_path_factory.mktemp("onnx") / "model.onnx").path


@pytest.mark.parametrize("bars", [1, 50])
def test_the_file_alone_turns_raw_features_into_q_values(onnx_path, small_run, bars):
    session = onnxruntime.InferenceSession(onnx_path.read_bytes())
    about, model = (
        json.loads(session.get_modelmeta().custom_metadata_map["fxbt"]),
        load_run(small_run.path),
    )
    assert about["features"][-1] == "column:signal"
    assert about["exposures"] == [-1, -0.5, 0, 0.5, 1]
    assert about["settings"]["costs"]["spread_ticks"] == 1
    features = model.sample_features[:bars].copy()
    features[0, 0] = 1e6  # is clipped in the graph
    expected = references.forward(model.shape, model.weights, features)
    np.testing.assert_allclose(session.run(["q"], {"features": features})[0], expected, 0, 1e-4)


def test_a_run_and_its_export_give_one_ledger(synthetic_file, small_run, onnx_path, device_name):
    from_run = fxbt.backtest(synthetic_file, model=small_run, device="cpu")
    from_file = fxbt.backtest(synthetic_file, model=onnx_path, device=device_name)
    assert from_file.summary["ledger_sha256"] == from_run.summary["ledger_sha256"]
    by_onnx = fxbt.backtest(synthetic_file, model=onnx_path, runtime="onnx", device=device_name)
    assert by_onnx.summary["runtime"] == "onnx"
    assert (by_onnx.equity["position"] == from_run.equity["position"]).mean() > 0.999


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_half_precision_file_is_checked_and_keeps_exact_weights(
    synthetic_file, small_run, onnx_path, tmp_path, precision
):
    half = fxbt.export(small_run, out=tmp_path / "half.onnx", precision=precision)
    assert 1e-4 < half.summary["max_q_error"] < half.summary["q_tolerance"]
    digests = {
        fxbt.backtest(synthetic_file, model=each, device="cpu").summary["ledger_sha256"]
        for each in (half, onnx_path)
    }
    assert len(digests) == 1
    if precision == "bf16":
        with pytest.raises(InputError, match="no bf16 products"):
            fxbt.backtest(synthetic_file, model=half, runtime="onnx")
    else:
        summary = fxbt.backtest(synthetic_file, model=half, runtime="onnx").summary
        assert summary["runtime_checks"][0]["max_q_error"] > 1e-4


def test_the_example_decides_as_fxbt_does(small_run, onnx_path, tmp_path):
    model, cpu = load_run(small_run.path), Cpu()
    names, rows = json.loads(model.metadata())["features"], model.sample_features
    np.savetxt(tmp_path / "x.csv", rows[:, ::-1], "%.9g", ",", header=",".join(names[::-1]))
    example = Path(__file__).parents[2] / "examples" / "decide.py"
    assert "fxbt" not in re.findall(r"(?:import|from) (\w+)", example.read_text())
    command = [sys.executable, example, onnx_path, tmp_path / "x.csv"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    q = make_runtime("onnx", model, cpu)(rows)
    table = select_actions(cpu, model.space, q, model.settings.policy.least_gap)
    held, expected = model.space.levels // 2, []
    for by_level in cpu.download(table.actions, ACTION).reshape(len(rows), -1):
        action, was = by_level[held], held
        held, order = action["exposure"], model.space.orders[action["order"]]
        offset = "" if order == "market" else f" {model.space.offsets_ticks[action['urgency']]}"
        expected.append(
            f"{model.space.exposures[held]} {'hold' if held == was else order + offset}"
        )
    assert printed.splitlines() == expected and len(set(expected)) > 4


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_an_export_that_disagrees_is_not_written(small_run, tmp_path, monkeypatch, precision):
    monkeypatch.setattr(onnx_file, "NORM_EPSILON", 0.1)
    with pytest.raises(InputError, match="differ from the model's"):
        fxbt.export(small_run, out=tmp_path / "model.onnx", precision=precision)
    assert not list(tmp_path.iterdir())


def newer(proto):
    proto.metadata_props[0].value = proto.metadata_props[0].value.replace(
        '"version":1', '"version":99'
    )


def retouched(proto):
    proto.graph.initializer[2].raw_data = b"\0" * len(proto.graph.initializer[2].raw_data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda proto: proto.ClearField("metadata_props"), "not made by fxbt"),
        (newer, "has version 99, .* upgrade fxbt"),
        (retouched, "weights are damaged"),
        (lambda proto: proto.graph.initializer.pop(0), "input_mean is missing"),
    ],
)
def test_a_wrong_onnx_file_is_refused(onnx_path, synthetic_file, tmp_path, change, message):
    change(proto := onnx.load(onnx_path))
    onnx.save(proto, tmp_path / "other.onnx")
    with pytest.raises(InputError, match=message):
        fxbt.backtest(synthetic_file, model=tmp_path / "other.onnx")


def test_a_cut_off_run_is_refused(small_run, tmp_path):
    path = shutil.copytree(small_run, tmp_path / "run") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged or cut off"):
        fxbt.export(path.parent, out=tmp_path / "model.onnx")


def fixed_market(path):
    """Made by integer arithmetic alone, so that no library's release can change it."""
    state, close, signal, prices, signals = 1, 10_000, 0, [], []
    for _ in range(3000):
        state = state * 48_271 % 2_147_483_647
        opened = close + state % 3 - 1
        close = opened + signal // 8 + state // 7 % 13 - 6
        high, low = max(opened, close) + state // 5 % 3, min(opened, close) - state // 11 % 3
        signal = signal * 9 // 10 + state // 101 % 22 - 10
        prices.append([price / 4 for price in (opened, high, low, close)])
        signals.append(signal)
    return write_bars_csv(path, prices, volume=[50 + abs(s) for s in signals], signal=signals)


@pytest.mark.parametrize("name", ["run-v1", "model-v1.onnx"])
def test_stored_models_keep_their_results(name, tmp_path, device_name):
    """These files are never regenerated: they stand for what users have saved."""
    result = fxbt.backtest(
        fixed_market(tmp_path / "bars.csv"), model=STORED / name, device=device_name
    )
    assert result.summary["ledger_sha256"] == STORED_LEDGER
