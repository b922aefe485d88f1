"""Real engines throughout. TensorRT-RTX builds them with no GPU; running one needs a GPU."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import fxbt
from fxbt.core.errors import InputError
from fxbt.export import onnx_file, tensorrt_build
from fxbt.export.engine_cache import CachedEngine
from fxbt.export.runtimes import make_runtime
from fxbt.export.split_products import with_split_products
from fxbt.export.verify import PRECISIONS, Q_TOLERANCE
from fxbt.kernels.device import cuda_obstacle, pick_device
from fxbt.model.artifact import load_run
from tests.live.harness import replayed, tapes_of, verified

HIDE_TENSORRT = """
import sys
sys.modules.update(dict.fromkeys(["tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings"]))
from fxbt.cli.main import main
main(sys.argv[1:])
"""


@pytest.fixture
def builds(tensorrt, monkeypatch):
    """The graphs that engines were built from."""
    graphs, build = [], tensorrt.build
    monkeypatch.setattr(tensorrt, "build", lambda *given: graphs.append(given[0]) or build(*given))
    return graphs


def without_gpu(*arguments, program=("-m", "fxbt")):
    command = [sys.executable, *program, *map(str, arguments)]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, capture_output=True, text=True, env=hidden)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_an_engine_is_built_without_a_gpu_and_called_unverified(
    tensorrt, small_run, tmp_path, precision
):
    if not tensorrt.is_rtx:
        pytest.skip("only TensorRT-RTX builds without a GPU")
    out = tmp_path / "model.engine"
    ran = without_gpu(
        "export", small_run.path, "--format=tensorrt", "--precision", precision, "--out", out
    )
    assert ran.returncode == 0, ran.stderr
    assert "UNVERIFIED" in ran.stdout and tensorrt.name in ran.stdout.replace("\n", " ")
    weights = load_run(small_run.path).weights
    assert weights["support"].tobytes() in out.read_bytes()
    as_single = weights["trunk1_weight"][0, 0].tobytes() in out.read_bytes()
    assert as_single == (precision == "fp32")
    with pytest.raises(InputError, match=r"is a TensorRT engine.*--runtime tensorrt"):
        fxbt.backtest("unread.csv", model=out)


def test_int8_is_parsed_and_builds_without_a_gpu_or_says_that_it_cannot(
    tensorrt, small_run, tmp_path
):
    if not tensorrt.is_rtx:
        pytest.skip("only TensorRT-RTX builds without a GPU")
    out = tmp_path / "model.engine"
    ran = without_gpu(
        "export", small_run.path, "--format=tensorrt", "--precision=int8", "--out", out
    )
    if tensorrt.name.startswith("TensorRT-RTX 1.4."):
        assert "needs a GPU to build this engine" in ran.stderr and not out.exists()
    else:
        assert "UNVERIFIED" in ran.stdout and out.exists()


def test_split_products_survive_rounding_to_tf32(small_run):
    class MatMul(OpRun):
        op_domain = ""

        def _run(self, *operands):
            return (np.matmul(*((x.view("u4") & 0xFFFFE000).view("f4") for x in operands)),)

    model = load_run(small_run.path)
    graph, rows = onnx_file.to_onnx(model), model.sample_features
    exact = make_runtime("native", model, pick_device("cpu"))(rows)
    plain, split = (
        np.abs(ReferenceEvaluator(each, new_ops=[MatMul]).run(None, {"features": rows}) - exact)
        for each in (graph, with_split_products(graph))
    )
    assert split.max() < Q_TOLERANCE < plain.max()


def test_a_graph_that_tensorrt_refuses_gives_its_reason(tensorrt, small_run):
    proto = onnx.load_model_from_string(onnx_file.to_onnx(load_run(small_run.path)))
    proto.graph.node[0].op_type = "Unheard"
    proto.graph.node[2].op_type = "Det"
    with pytest.raises(
        InputError, match=r"(?s)cannot read the ONNX graph: it refuses Unheard.*Det"
    ):
        tensorrt.build(proto.SerializeToString())


@pytest.mark.parametrize("command", ["backtest", "sweep", "paper"])
def test_with_no_gpu_nothing_falls_back(tensorrt, synthetic_file, small_run, tmp_path, command):
    source = {
        "backtest": [synthetic_file],
        "sweep": [synthetic_file, "--grid=risk.stop_ticks=5,9"],
        "paper": ["--feed", f"ipc://{tmp_path}/feed"],
    }[command]
    model = "--model", small_run.path, "--runtime=tensorrt", "--out", tmp_path / "out"
    ran = without_gpu(command, *source, *model)
    assert ran.returncode == 2 and "needs a GPU, but no NVIDIA GPU" in ran.stderr
    assert not (tmp_path / "out" / "summary.json").exists()


def test_the_cpu_cannot_be_asked_for(tensorrt, synthetic_file, small_run):
    with pytest.raises(InputError, match="needs a GPU, but --device cpu"):
        fxbt.backtest(synthetic_file, model=small_run, runtime="tensorrt", device="cpu")


def test_a_missing_tensorrt_says_how_to_get_it(synthetic_file, small_run, tmp_path):
    for arguments in (
        ["export", small_run.path, "--format=tensorrt", "--out", tmp_path / "a.engine"],
        ["backtest", synthetic_file, "--model", small_run.path, "--runtime=tensorrt"],
    ):
        ran = without_gpu(*arguments, program=("-c", HIDE_TENSORRT))
        assert ran.returncode == 2 and "pip install 'fxbt[tensorrt]'" in ran.stderr
    assert not list(tmp_path.iterdir())


def test_the_cache_gives_an_engine_only_to_its_own_graph_gpu_and_version(caplog):
    key = b"graph", "H100", "TensorRT 11.4"
    own = CachedEngine(*key)
    own.write(b"plan")
    assert CachedEngine(*key).read() == b"plan"
    for index, other in enumerate([b"another", "A100", "TensorRT 10.16"]):
        foreign = CachedEngine(*key[:index], other, *key[index + 1 :])
        assert foreign.read() is None
        foreign.path.write_bytes(own.path.read_bytes())
        assert foreign.read() is None
    own.path.write_bytes(own.path.read_bytes()[:-1])
    assert own.read() is None
    assert caplog.text.count("building it again") == 4


@pytest.mark.gpu
@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_export_verifies_itself_and_fills_the_cache(
    builds, tensorrt, small_run, synthetic_file, tmp_path, precision
):
    arguments = {"run": small_run, "precision": precision}
    engine = fxbt.export(**arguments, format="tensorrt", out=tmp_path / "model.engine")
    summary = engine.summary
    assert summary["verified"] and 0 < summary["max_q_error"] <= summary["q_tolerance"]
    assert (summary["max_q_error"] > Q_TOLERANCE) == (precision != "fp32")
    loader = tensorrt.api.Runtime(tensorrt.logger)
    assert loader.deserialize_cuda_engine(engine.path.read_bytes()).num_optimization_profiles == 2

    model = fxbt.export(**arguments, out=tmp_path / "model.onnx")
    found = fxbt.backtest(synthetic_file, model=model, runtime="tensorrt")
    native = fxbt.backtest(synthetic_file, model=small_run, device="cpu")
    assert len(builds) == 1 and found.summary["device"] == "cuda"
    if precision != "int8":  # whose file has no fp32 weights to be audited against
        assert 0 < found.summary["runtime_checks"][0]["max_q_error"] <= summary["q_tolerance"]
    same = (found.equity["position"] == native.equity["position"]).mean()
    assert same > (0.999 if precision == "fp32" else 0.9)


@pytest.mark.gpu
def test_int8_rounds_as_it_does_in_onnx_runtime(tensorrt, small_run):
    run, device = load_run(small_run.path), pick_device("cuda")
    graph, rows = onnx_file.to_onnx(run, "int8"), run.sample_features
    engine, session, exact = (
        device.download(make_runtime(name, run, device, own)(rows))
        for name, own in (("tensorrt", graph), ("onnx", graph), ("native", None))
    )
    assert np.abs(engine - session).mean() < 0.1 * np.abs(engine - exact).mean()


@pytest.mark.gpu
def test_every_size_of_call_agrees_with_native(tensorrt, small_run):
    model, device = load_run(small_run.path), pick_device("cuda")
    engine, native = (make_runtime(name, model, device) for name in ("tensorrt", "native"))
    step = tensorrt_build.CALL_BARS
    rows = np.random.default_rng(0).choice(model.sample_features, 2 * step + 5)
    whole = device.download(engine(rows))
    for bars in (1, 2, 33, step - 1, step, step + 1, len(rows)):
        q = device.download(engine(rows[-bars:]))
        assert np.abs(q - device.download(native(rows[-bars:]))).max() <= Q_TOLERANCE
        assert bars == 1 or q.tobytes() == whole[-bars:].tobytes()


@pytest.mark.gpu
def test_a_stale_engine_is_built_again(builds, tensorrt, small_run, caplog):
    from fxbt.export.tensorrt_engine import gpu_name

    model, device = load_run(small_run.path), pick_device("cuda")
    cached = CachedEngine(onnx_file.to_onnx(model), gpu_name(), tensorrt.name)
    other = replace(model, weights={name: -values for name, values in model.weights.items()})
    plan = tensorrt.build(onnx_file.to_onnx(other))
    for stale, cause in ((plan, "differ from"), (bytes(4) + plan[4:], "cannot load")):
        cached.write(stale)
        builds.clear(), caplog.clear()
        make_runtime("tensorrt", model, device)
        assert len(builds) == 1 and cause in caplog.text and cached.read() != stale


@pytest.mark.gpu
def test_an_engine_that_disagrees_is_not_written(tensorrt, small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "NORM_EPSILON", 0.1)
    with pytest.raises(InputError, match="differ from the model's"):
        fxbt.export(small_run, format="tensorrt", out=tmp_path / "model.engine")
    assert not [*tmp_path.glob("*.engine"), *tmp_path.glob("cache/engines/*")]


@pytest.mark.gpu
def test_a_sweep_loads_one_engine(builds, synthetic_file, small_run):
    arguments = {"model": small_run, "grid": {"policy.min_q_gap": [0, 0.05, 0.1]}}
    found = fxbt.sweep(synthetic_file, runtime="tensorrt", **arguments).results
    expected = fxbt.sweep(synthetic_file, device="cpu", **arguments).results
    assert len(builds) == 1 and found["fills"].nunique() == 3
    assert np.allclose(found["fills"], expected["fills"], rtol=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["tensorrt", "fast"])
def test_paper_trading_replays_a_graph(
    request, synthetic_file, small_run, tmp_path, monkeypatch, runtime
):
    import torch

    if runtime == "tensorrt":
        request.getfixturevalue("tensorrt")
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    arguments = {"model": small_run, "end": "2021-01-02", "out": tmp_path / "paper"}
    with replayed(tapes_of(synthetic_file)) as feed:
        found = fxbt.paper(feed, runtime=runtime, device="cuda", exit_at_end=True, **arguments)
    (check,) = found.summary["runtime_checks"]
    assert len(replays) == found.summary["bars"] - 64 and found.summary["fills"] > 20
    assert check["checked_bars"] == found.summary["bars"]
    assert check["max_q_error"] < (Q_TOLERANCE if runtime == "tensorrt" else 0.2)
    verified(tmp_path / "paper", device="cuda")


def test_doctor_says_whether_an_engine_runs(tensorrt, cli):
    (found,) = (c for c in cli("doctor", "--json").json()["checks"] if c["name"] == "tensorrt")
    assert tensorrt.name in found["detail"] and found["works"] == (not cuda_obstacle())
