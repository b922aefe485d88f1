"""Engines of the architectures other than the default."""

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_einsum import Einsum
from onnx.reference.ops.op_gemm import Gemm_7
from onnx.reference.ops.op_matmul import MatMul

import fxbt
from fxbt.core.errors import InputError
from fxbt.export import formats, tensorrt_engine
from fxbt.export.onnx_file import load_onnx
from fxbt.export.onnx_session import open_session
from fxbt.export.runtimes import make_runtime
from fxbt.export.split_products import with_split_products
from fxbt.export.verify import Q_TOLERANCE
from fxbt.kernels.device import Cpu, pick_device
from fxbt.model.artifact import load_run
from tests.export.simulated_tensorrt import SimulatedTensorRt
from tests.live.harness import replayed, tapes_of, verified
from tests.model.architectures.conftest import PRESETS, market_file, quick_reports, trained  # noqa: F401
from tests.model.architectures.test_portfolio import QUICK, pair
from tests.model.architectures.test_presets import STORED
from tests.model.test_model_files import fixed_market


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def engine_device(request, monkeypatch, tmp_path):
    if request.param == "real":
        request.getfixturevalue("tensorrt")
        return pick_device("cuda")
    request.getfixturevalue("simulated")
    return Cpu()


@pytest.fixture
def simulated(monkeypatch, tmp_path):
    monkeypatch.setenv("FXBT_CACHE", str(tmp_path / "cache"))
    return SimulatedTensorRt(monkeypatch)


def in_tf32(name, operator):
    def run(self, x, w, *bias, **attributes):
        x, w = ((np.array(each).view("u4") & 0xFFFFE000).view("f4") for each in (x, w))
        return operator._run(self, x, w, *bias, **attributes)

    return type(name, (operator,), {"op_domain": "", "_run": run})


TF32_PRODUCTS = [in_tf32("MatMul", MatMul), in_tf32("Gemm", Gemm_7), in_tf32("Einsum", Einsum)]


@pytest.mark.parametrize("name", ["attention", "mamba2", "portfolio", "ppo", "tft"])
def test_every_kind_of_product_survives_rounding_to_tf32(name):
    graph = (STORED / f"{name}-v1.onnx").read_bytes()
    session, rows = open_session(graph), load_run(STORED / f"{name}-v1").sample_features
    fresh = np.zeros(session.get_inputs()[1].shape, np.float32)
    (state,) = session.run(["next_state"], {"features": rows[:40], "state": fresh})
    given, rewritten = {"features": rows[40:80], "state": state}, with_split_products(graph)
    exact = np.concatenate(session.run(None, given), axis=None)
    plain, split = (
        np.concatenate(ReferenceEvaluator(each, new_ops=TF32_PRODUCTS).run(None, given), axis=None)
        for each in (graph, rewritten)
    )
    assert 20 * np.abs(split - exact).max() < np.abs(plain - exact).max()
    assert np.abs(split - exact).max() < Q_TOLERANCE
    assert "LSTM" not in {node.op_type for node in onnx.load_from_string(rewritten).graph.node}


def test_an_outer_product_is_not_split():
    """TensorRT-RTX 1.4 gives garbage for a sum of products whose inner size is 1."""
    graph = (STORED / "portfolio-v1.onnx").read_bytes()

    def inner_sizes(content):
        own = onnx.shape_inference.infer_shapes(content).graph
        shapes = {each.name: each.type.tensor_type.shape.dim for each in own.value_info}
        return {shapes[n.input[0]][-1].dim_value for n in own.node if n.op_type == "MatMul"}

    assert 1 in inner_sizes(graph) and 1 not in inner_sizes(with_split_products(graph))


@pytest.mark.parametrize("name", ["iqn", "mamba2", "portfolio", "ppo"])
def test_calls_of_any_size_agree_with_torch(engine_device, name):
    model, graph = load_onnx(STORED / f"{name}-v1.onnx")
    step, samples = model.settings.architecture.call_bars, load_run(STORED / f"{name}-v1")
    rows = np.random.default_rng(0).choice(samples.sample_features, 3 * step + 50)
    engine, torch = (
        make_runtime("tensorrt", model, engine_device, graph),
        make_runtime("torch", model, Cpu()),
    )
    for part in np.split(rows, np.cumsum([1, 5, step, 2 * step + 3])):
        assert np.abs(engine_device.download(engine(part)) - torch(part)).max() <= Q_TOLERANCE
        np.testing.assert_allclose(engine.state, torch.state, atol=Q_TOLERANCE)


def test_it_backtests_and_paper_trades(engine_device, tmp_path):
    bars = tmp_path / "bars.parquet"
    pd.read_csv(fixed_market(tmp_path / "bars.csv"))[:400].to_parquet(bars)
    model = STORED / "mamba2-v1.onnx"
    found = fxbt.backtest(bars, model=model, runtime="tensorrt")
    expected = fxbt.backtest(bars, model=model, device="cpu")
    assert found.summary["runtime"] == "tensorrt" and found.summary["fills"] > 20
    assert (found.equity["position"] == expected.equity["position"]).mean() > 0.99
    with replayed(tapes_of(bars)) as feed:
        paper = fxbt.paper(
            feed, model=model, runtime="tensorrt", exit_at_end=True, out=tmp_path / "paper"
        )
    assert (paper.equity["position"].to_numpy() == expected.equity["position"]).mean() > 0.99
    verified(tmp_path / "paper", device="auto")


@pytest.mark.slow
def test_each_instrument_of_a_universe_has_its_own_state(engine_device, tmp_path):
    given = {"data": pair(follows=2), "instrument": "all"}
    settings = {"train.updates": 40, "train.episodes": 4, "network.encoder_width": 16}
    run = fxbt.train(**given, **QUICK, out=tmp_path / "run", settings=settings)
    found = fxbt.backtest(**given, model=run, runtime="tensorrt").equity
    expected = fxbt.backtest(**given, model=run, device="cpu").equity
    for column in ("position_EAST", "position_WEST"):
        assert (found[column] == expected[column]).mean() > 0.99 and found[column].nunique() > 1


def test_the_check_runs_both_profiles_and_the_engine_is_cached(simulated):
    model, graph = load_onnx(STORED / "ppo-v1.onnx")
    for _ in range(2):
        simulated.calls_bars.clear()
        _, check = tensorrt_engine.engine_for(model, graph, Cpu())
        assert set(simulated.calls_bars) == {1, 2048} and check.checked_bars == 512
    assert simulated.builds == 1


def test_an_engine_that_loses_its_state_is_refused(simulated, monkeypatch, tmp_path):
    advance = tensorrt_engine.Engine.advance
    monkeypatch.setattr(
        tensorrt_engine.Engine, "advance", lambda own, x, state: (advance(own, x, state)[0], state)
    )
    model, graph = load_onnx(STORED / "mamba2-v1.onnx")
    with pytest.raises(InputError, match="differ from the model's"):
        make_runtime("tensorrt", model, Cpu(), graph)
    assert not list(tmp_path.glob("cache/engines/*"))


def test_an_engine_with_a_state_is_built_and_may_be_replaced(tensorrt, tmp_path):
    out = tmp_path / "model.engine"
    out.write_bytes(tensorrt.build((STORED / "ppo-v1.onnx").read_bytes(), 128))
    assert b"next_state" in out.read_bytes()
    fxbt.export(STORED.parents[1] / "stored" / "run-v1", format="tensorrt", out=out)
    assert b"next_state" not in out.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", PRESETS)
def test_every_architecture_builds(tensorrt, trained, name, has_gpu, tmp_path, monkeypatch):  # noqa: F811
    """With a GPU, the export also runs the engine and checks it."""
    if not has_gpu:
        monkeypatch.setattr(formats, "cuda_obstacle", lambda: "it is hidden")
    summary = fxbt.export(trained(name), format="tensorrt", out=tmp_path / "a.engine").summary
    assert summary["verified"] == has_gpu and summary["built_with"] == tensorrt.name


def test_int8_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"the iqn architecture .* not to ONNX in int8"):
        fxbt.export(STORED / "iqn-v1", precision="int8", out=tmp_path / "a.onnx")
