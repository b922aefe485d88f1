import numpy as np
import pytest
import torch

from fxbt.errors import InputError
from fxbt.kernels.device import Cpu, pick_device
from fxbt.kernels.forward import Forward, NetworkShape
from fxbt.model.network import Network
from fxbt.train.dataset import normalisation, split
from fxbt.train.graphs import Graphed
from fxbt.train.learner import Learner, cross_entropy
from tests.helpers import load, make_settings


@pytest.fixture
def make_learner(synthetic_file):
    def make(device, **train):
        settings = make_settings(
            account={"max_position": 2}, train={"batch": 33, "updates": 50} | train
        )
        dataset = split(load(synthetic_file), settings)
        part = dataset.training
        return Learner(
            device, settings, part.series, dataset.training_inputs(), part.volatility_ticks
        )

    return make


def flat(network):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in network.parameters()])


def test_folded_weights_equal_a_textbook_noisy_dueling_head():
    network = Network(NetworkShape(4, 8, 6, 5, 11, 7), 12.0, seed=0)
    generator = torch.Generator().manual_seed(0)
    trunk, noise = (
        torch.randn(size, generator=generator) for size in ((3, 8), (network.noise_size,))
    )

    def noisy(layer, x, noise):
        noise_in, noise_out = noise[: layer.inputs], noise[layer.inputs :]
        perturbation = ((x * noise_in) @ layer.weight_sigma.T + layer.bias_sigma) * noise_out
        return x @ layer.weight.T + layer.bias + perturbation

    hidden = (noisy(network.hidden, trunk, noise[:14])[:, None] + network.level_embedding).relu()
    outputs = noisy(network.output, hidden, noise[14:]).reshape(3, 5, 12, 7)
    value, advantages = outputs[:, :, :1], outputs[:, :, 1:]
    expected = value + advantages - advantages.mean(2, keepdim=True)
    torch.testing.assert_close(network.head(noise).logits(trunk), expected)
    torch.testing.assert_close(network.head(noise).logits(trunk, 5), expected[:, :, :5])


def test_a_frozen_network_is_the_noise_free_one_with_its_normalisation():
    network = Network(NetworkShape(1, 8, 6, 3, 9, 7), 12.0, seed=0)
    weights = network.frozen(*normalisation(np.float32([[8], [12]])))
    logits = network.head(torch.zeros(network.noise_size)).logits(network.trunk(torch.ones(1, 1)))
    expected = (logits.softmax(-1) @ network.support).detach()
    np.testing.assert_allclose(
        Forward(Cpu(), network.shape, weights)(np.float32([[12]])), expected, 0, 1e-5
    )


def test_normalisation_never_sees_the_held_out_bars(synthetic_file):
    market, settings = (
        load(synthetic_file, ["signal"]),
        make_settings(features={"columns": ["signal"]}),
    )
    before = split(market, settings)
    market.series.extra["signal"] = np.r_[market.series.extra["signal"][:-2400], [1000] * 2400]
    after = split(market, settings)
    assert (len(after.validation.bars), after.validation.features[0, -1]) == (2400, 1000)
    assert after.input_mean.tolist() == before.input_mean.tolist()
    assert after.input_scale.tolist() == before.input_scale.tolist()
    assert after.training.bars["close_ns"][-1] <= after.validation.bars["open_ns"][0]


def test_the_loss_is_exact_for_a_vanishing_probability():
    logits = torch.tensor([[[0.0, -200.0]]], requires_grad=True)
    loss = cross_entropy(torch.tensor([[[0.0, 1.0]]]), logits.log_softmax(-1))
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (200, [[[1, -1]]])


def test_an_update_moves_the_target_a_fraction_and_reprioritises_its_sample(
    device_name, make_learner
):
    device = pick_device(device_name)
    learner = make_learner(device, target_rate=0.25)
    start = flat(learner.online)
    learner.update()
    assert (flat(learner.online) != start).float().mean() > 0.5
    torch.testing.assert_close(flat(learner.target), start.lerp(flat(learner.online), 0.25))
    values = device.download(learner.priorities.values)
    assert np.count_nonzero((values != 1 << 16) & (values != 0)) == 33


def test_online_and_target_noise_differ_and_are_redrawn(make_learner, monkeypatch):
    seen, head = [], Network.head
    monkeypatch.setattr(Network, "head", lambda self, n: seen.append(n[0].item()) or head(self, n))
    learner = make_learner(Cpu())
    learner.update()
    learner.update()
    assert len(set(seen)) == 4


def test_divergence_is_an_error(device_name, make_learner):
    learner = make_learner(pick_device(device_name))
    learner.online.level_embedding.data[0, 0] = np.nan
    learner.update()
    with pytest.raises(InputError, match="diverged"):
        learner.mean_loss()


@pytest.mark.gpu
def test_a_cuda_update_matches_the_cpus(make_learner):
    cpu, cuda = make_learner(Cpu()), make_learner(pick_device("cuda"))
    cpu.update()
    cuda.update()
    assert cuda.mean_loss() == pytest.approx(cpu.mean_loss(), rel=1e-4)
    for on_cpu, on_cuda in zip(cpu.online.parameters(), cuda.online.parameters(), strict=True):
        assert (on_cuda.grad.cpu() - on_cpu.grad).norm() < 1e-3 * on_cpu.grad.norm()


@pytest.mark.gpu
def test_the_graph_replays_exactly_what_eager_updates_do_without_python(make_learner):
    device, calls = pick_device("cuda"), []
    eager, graphed = make_learner(device), make_learner(device)
    replay = Graphed(lambda: calls.append(graphed.update()))
    for _ in range(40):
        eager.update()
        replay()
    assert len(calls) == 4  # three to warm up and one to capture
    assert torch.equal(flat(graphed.target), flat(eager.target))
    assert torch.equal(graphed.priorities.values, eager.priorities.values)
    assert graphed.mean_loss() == eager.mean_loss()
