"""The fused update against the same update under autograd."""

import sys

import numpy as np
import pytest
import torch
from msgspec.structs import asdict

from fxbt.kernels.device import INSTRUCTION_SETS, Cpu, pick_device
from fxbt.train import passes
from fxbt.train.autograd import AutogradLearner
from fxbt.train.fused import FusedLearner
from fxbt.train.fused_replay import FusedReplayLearner
from tests.helpers import load
from tests.kernels.emulator import EmulatedTensorCores
from tests.train.test_learner import EVERY_TERM, dataset_of

CASES = {
    "plain": {},
    "every term": {"train": EVERY_TERM, "network": {"blocks": 2}},
    "all in kernels": {"train": EVERY_TERM | {"spectral_limit": 0}, "network": {"blocks": 1}},
    "odd sizes": {"network": {"width": 37, "head_width": 19, "atoms": 9}, "train": {"batch": 1}},
    "wide head": {"network": {"width": 16, "head_width": 1100, "atoms": 5}},
    "most logits": {
        "network": {"atoms": 255, "width": 300},
        "actions": {"levels": 9, "offsets_ticks": list(range(8))},
        "account": {"max_position": 4},
    },
    "two atoms": {"network": {"atoms": 2}, "train": {"sparsity": 0}},
    "one branch": {"actions": {"orders": ["market"]}, "train": {"cql_weight": 1}},
    "no future": {"train": {"discount": 0}},
    "short future": {"train": {"discount": 0.3}, "network": {"atoms": 51}},
    "clipped": {"network": {"value_range": 0.5}, "train": {"huber_weight": 3000}},
    "sliced": {"train": {"batch": 1536}},
    "ragged slices": {"train": {"batch": 231}, "account": {"max_position": 1}},
    "widest fused": {"network": {"width": 128, "head_width": 128, "atoms": 64}},
    "fused head": {"network": {"width": 200, "head_width": 100, "atoms": 51, "blocks": 1}},
    "nine levels": {"actions": {"levels": 9}, "account": {"max_position": 4}},
}
REPLAY = {"targets": "experienced", "episodes": 50, "buffer": 400}


@pytest.fixture(autouse=True)
def fused_head_at_any_batch(monkeypatch):
    monkeypatch.setattr(passes, "LEAST_FUSED_HEAD_CELLS", 0)


@pytest.fixture
def make_dataset(synthetic_file):
    def make(train=(), **sections):
        sections = {"account": {"max_position": 2}} | sections
        train = {"batch": 33, "updates": 400} | dict(train)
        return dataset_of(load(synthetic_file), train=train, **sections)

    return make


def assert_near(found, expected, tolerance, name):
    found, expected = found.cpu().double(), expected.cpu().double()
    assert (found - expected).norm() <= tolerance * expected.norm() + 1e-9, name


def compare(device, dataset, kind=FusedLearner):
    reference, fused = AutogradLearner(Cpu(), dataset), kind(device, dataset)
    # From a state with some history, and from the same one, since rounding would grow.
    reference.update(3)
    reference.read_stats()
    for name, tensor in fused.state().items():
        tensor.copy_(reference.state()[name])
    before = {name: tensor.clone() for name, tensor in reference.state().items()}
    reference.update()
    fused.update()

    expected, found = asdict(reference.read_stats()), asdict(fused.read_stats())
    shares = [sum(r.pop("action_shares").values(), []) for r in (found, expected)]  # noqa: RUF017
    np.testing.assert_allclose(*shares, atol=1e-3)
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-5)
    clip = min(1, 10 / expected["gradient_norm"])
    pairs = zip(fused.online.named_parameters(), reference.online.parameters(), strict=True)
    for (name, own), other in pairs:
        assert_near(own.grad * clip, other.grad, 1e-3, name)
    for name, tensor in reference.state().items():
        if name.startswith(("online", "target", "adam", "running", "priorities", "updates")):
            assert_near(fused.state()[name].cpu() - before[name], tensor - before[name], 5e-3, name)
    return expected


@pytest.mark.parametrize("case", CASES)
def test_an_update_matches_autograd(device, make_dataset, case):
    stats = compare(device, make_dataset(**CASES[case]))
    if case == "clipped":
        assert stats["clipped_mass"] > 0.1
        assert stats["gradient_norm"] > 10


@pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs glibc's coroutines")
@pytest.mark.parametrize(
    "case",
    ["plain", "odd sizes", "every term", "clipped", "ragged slices", "fused head"],
)
@pytest.mark.slow
def test_so_do_the_tensor_core_kernels_when_emulated(make_dataset, case):
    compare(device := EmulatedTensorCores(), make_dataset(**CASES[case]))
    assert len(device.emulated) == (5 if case == "fused head" else 7)


@pytest.mark.parametrize("case", ["plain", "odd sizes", "fused head"])
@pytest.mark.parametrize(
    "place",
    [
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("emulated", marks=pytest.mark.slow),
    ],
)
def test_in_bf16_they_are_about_as_near_to_fp32_as_the_layered_passes(make_dataset, place, case):
    def gradients(device, precision):
        train = {"precision": precision, "batch": 200}
        learner = FusedLearner(device, make_dataset(**CASES[case] | {"train": train}))
        learner.update()
        return {name: own.grad.cpu() for name, own in learner.online.named_parameters()}

    fused = gradients(EmulatedTensorCores() if place == "emulated" else pick_device(place), "bf16")
    layered = gradients(Cpu(), "bf16")
    for name, exact in gradients(Cpu(), "fp32").items():
        layered_error = (layered[name] - exact).norm() / exact.norm()
        assert_near(fused[name], exact, min(2 * layered_error + 0.02, 0.2), name)


@pytest.mark.parametrize("case", ["plain", "every term", "odd sizes", "one branch", "sliced"])
def test_an_update_with_experienced_targets_matches_autograd(device, make_dataset, case):
    sections = CASES[case] | {"train": CASES[case].get("train", {}) | REPLAY}
    compare(device, make_dataset(**sections), FusedReplayLearner)


@pytest.mark.parametrize("instructions", INSTRUCTION_SETS[:-1])
def test_so_it_does_on_older_processors(make_dataset, instructions):
    compare(Cpu(instructions), make_dataset(**CASES["every term"]))


@pytest.mark.parametrize("case", ["plain", "every term", "all in kernels"])
def test_grouping_or_replaying_updates_changes_no_bit(device_name, make_dataset, case):
    singly, grouped = (
        FusedLearner(pick_device(device_name), make_dataset(**CASES[case])) for _ in range(2)
    )
    for _ in range(105):
        singly.update()  # on the CPU, a replay of the first
    grouped._run(105)
    for name, tensor in singly.state().items():
        assert torch.equal(grouped.state()[name], tensor), name
