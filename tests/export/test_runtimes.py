import numpy as np
import pytest

import fxbt
from fxbt.export import runtimes, verify
from fxbt.kernels.nn.fast import FastForward
from fxbt.kernels.sim.backtest import Backtester


def test_fast_trades_nearly_as_native_and_says_how_nearly(synthetic_file, small_run, device_name):
    native, fast = (
        fxbt.backtest(synthetic_file, model=small_run, runtime=name, device=device_name)
        for name in ("native", "fast")
    )
    (check,) = fast.summary["runtime_checks"]
    assert native.summary["runtime_checks"] == []
    assert verify.AUDITED_BARS / 2 < check["checked_bars"] <= verify.AUDITED_BARS
    assert 0 < check["max_q_error"] < 0.2
    assert check["decisions_differing"] < 0.1
    assert (fast.equity["position"] == native.equity["position"]).mean() > 0.9


def test_a_fast_runtime_that_disagrees_is_reported(synthetic_file, small_run, monkeypatch):
    forward = FastForward.__call__
    monkeypatch.setattr(FastForward, "__call__", lambda *a: np.negative(forward(*a)))
    grid = {"policy.min_q_gap": [0, 0.1]}
    summary = fxbt.sweep(
        synthetic_file, model=small_run, runtime="fast", grid=grid, device="cpu"
    ).summary
    assert summary["runtime_checks"][0]["decisions_differing"] == 1
    assert "the fast runtime changed 100% of decisions" in summary["warnings"][-1]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("device", "settings", "keeper"),
    [
        ("auto", {}, "cuda"),
        ("auto", {"risk.stop_ticks": 20}, "cpu"),
        ("cuda", {"risk.stop_ticks": 20}, "cuda"),
    ],
)
def test_only_auto_leaves_a_sequential_account_on_the_cpu(
    synthetic_file, small_run, monkeypatch, device, settings, keeper
):
    expected = fxbt.backtest(synthetic_file, model=small_run, settings=settings, device="cpu")
    monkeypatch.setattr(runtimes, "GPU_START_S", 0.0)
    places, start = [], Backtester.__init__
    monkeypatch.setattr(
        Backtester,
        "__init__",
        lambda own, place, *a, **k: places.append(place.name) or start(own, place, *a, **k),
    )
    found = fxbt.backtest(synthetic_file, model=small_run, settings=settings, device=device).summary
    # Buy and hold has an account of its own, which is always on the CPU.
    assert (sorted(places), found["device"]) == (["cpu", keeper], "cuda")
    assert found["ledger_sha256"] == expected.summary["ledger_sha256"]
