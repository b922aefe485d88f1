"""Checks the defining property of each auxiliary loss."""

from itertools import islice

import numpy as np
import pytest
import torch

from fxbt import InputError
from fxbt.data.features.pipeline import feature_names
from fxbt.kernels.device import Cpu
from fxbt.kernels.rl.replay_buffer import TRANSITION
from fxbt.train.auxiliary import hindsight, iql, pretraining
from fxbt.train.auxiliary.base import AuxiliaryInputs
from fxbt.train.auxiliary.curiosity import Curiosity
from fxbt.train.composite import CompositeLearner
from fxbt.train.targets import Transitions
from tests.helpers import load, make_settings
from tests.model.architectures.conftest import fit, normal
from tests.train.test_learner import dataset_of

SMALL = {"targets": "experienced", "batch": 64, "episodes": 16, "buffer": 16 * 32}


@pytest.fixture
def make_learner(synthetic_file):
    def make(**train):
        dataset = dataset_of(load(synthetic_file), network={"width": 16}, train=SMALL | train)
        return CompositeLearner(Cpu(), dataset)

    return make


def training_batch_of(learner, update):
    online, target = (
        n.sampled(torch.zeros(n.noise_size)) for n in (learner.online, learner.target)
    )
    return learner.target_builder.training_batch(
        online, target, torch.tensor([update]), torch.ones(1)
    )


@pytest.mark.parametrize("more", [{}, {"targets": "experienced"}])
def test_an_auxiliary_loss_is_refused_where_it_would_do_nothing(more):
    network = {"architecture": "ppo" if more else "rainbow"}
    with pytest.raises(InputError, match=r"iql_weight needs train\.targets = experienced"):
        make_settings(network=network, train=more | {"iql_weight": 1})


@pytest.mark.parametrize("auxiliary", [{"hindsight": "final"}, {"iql_weight": 1}])
def test_a_second_task_reaches_the_trunk_and_stays_out_of_the_model(make_learner, auxiliary):
    extended, plain = make_learner(**auxiliary), make_learner()
    assert torch.equal(extended.online.input_weight, plain.online.input_weight)
    for learner in (extended, plain):
        learner.update(2)
    assert not torch.equal(extended.online.input_weight, plain.online.input_weight)
    assert extended.target.frozen(0, 0).keys() == plain.target.frozen(0, 0).keys()


def test_hindsight_goals_are_what_the_episode_went_on_to_reach():
    """Two episodes side by side, in a buffer that has wrapped. Its newest row is 1."""
    buffer = np.zeros((6, 2), TRANSITION)
    buffer["gain"] = np.c_[2.0 ** np.arange(6), 100 * 2.0 ** np.arange(6)]
    buffer["is_last"][4, 0] = 1
    raw, update = torch.from_numpy(buffer.view(np.uint8).reshape(12, -1)), torch.tensor([7])

    def achieved(kind, picks, draws):
        auxiliary = hindsight.Hindsight(
            make_settings(train=SMALL | {"episodes": 2, "hindsight": kind})
        )
        return auxiliary.achieved(raw, torch.tensor(picks), update, draws).tolist()

    assert achieved("final", [4, 8, 10, 9, 3], None) == [28, 16, 35, 5100, 200]
    futures = achieved("future", [4] * 300, torch.linspace(0.001, 0.999, 300))
    assert [futures.count(goal) for goal in (4, 12, 28)] == [100] * 3


def test_hindsight_turns_episodes_that_miss_their_goal_into_successes(make_learner, monkeypatch):
    monkeypatch.setattr(hindsight, "FIXED_GOAL", 1000.0)
    learner, targets = make_learner(hindsight="final", episode_bars=1), []
    (auxiliary,), (target_copy,) = learner.online.aids, learner.target.aids
    monkeypatch.setattr(
        hindsight, "binary_cross_entropy_with_logits", lambda _, t, **k: targets.append(t)
    )
    batch = training_batch_of(learner, 0).transitions
    buffer = torch.as_tensor(learner.target_builder.replay.buffer)
    for draw in (0.9, 0.1):  # the fixed goal, then the relabelled
        networks, inputs = (learner.online, learner.target), [learner._inputs] * 2
        same = torch.full((2 * len(batch.picks),), draw)
        auxiliary.loss(
            AuxiliaryInputs(
                batch, *networks, *inputs, buffer, torch.tensor([0]), lambda _, same=same: same
            ),
            target_copy,
        )
    assert (targets[0] < 1).all() and (targets[1] == 1).all()


def test_curiosity_fades_for_the_familiar_and_stays_for_the_new():
    auxiliary = Curiosity(make_settings(train=SMALL | {"curiosity_weight": 1}))
    inputs, held = normal(40, auxiliary.shape.features), torch.zeros(16, dtype=torch.long)
    familiar, new = (
        Transitions(slots, slots, held, slots + 1, held, torch.zeros(16, auxiliary.shape.actions))
        for slots in (torch.arange(16), torch.arange(20, 36))
    )
    before = auxiliary.bonus(inputs, familiar).mean()
    fit(auxiliary.parameters(), lambda: auxiliary.surprise(inputs, familiar), 150)
    assert (
        auxiliary.bonus(inputs, familiar).max()
        < 0.01 * before
        < 0.03 * auxiliary.bonus(inputs, new).min()
    )


def test_curiosity_is_added_to_the_reward(make_learner):
    curious, plain = make_learner(curiosity_weight=0.5), make_learner()
    own, other = training_batch_of(curious, 0), training_batch_of(plain, 0)
    gained = (own.targets - other.targets)[:, 0, 0] @ plain.online.support
    bonus = curious.online.aids[0].bonus(curious._inputs, own.transitions).detach()
    assert gained.numpy() == pytest.approx(bonus.numpy(), abs=1e-3) and bonus.min() > 0.05


def test_the_implicit_value_is_an_upper_expectile_of_the_actions_taken(make_learner):
    learner = make_learner(iql_weight=1)
    (auxiliary,), slots = learner.online.aids, torch.zeros(8, dtype=torch.long)
    with torch.no_grad():  # so that the actions' values differ, and the untried one is the best
        leans = torch.tensor([0.0, -0.2, 0.2, 1.0])[:, None] * learner.target.support
        learner.target.output.bias.view(-1, len(leans.T))[:4] += leans
        q = learner.target.sampled(torch.zeros(learner.target.noise_size)).q(learner._inputs[:1])
    low, high, untried = q[0, 0, :3].tolist()
    taken = torch.eye(auxiliary.shape.actions)[torch.arange(8) % 2]
    batch, inputs = Transitions(*[slots] * 5, taken), [learner._inputs] * 2
    given = AuxiliaryInputs(batch, learner.online, learner.target, *inputs, None, None, None)
    fit(auxiliary.parameters(), lambda: auxiliary.loss(given, None), 200)
    value = auxiliary.value(learner.online.encode(learner._inputs[:1]), slots[:1]).item()
    assert value == pytest.approx(low + iql.EXPECTILE * (high - low), abs=0.02)
    assert low + 1 < high < untried - 1 and iql.EXPECTILE > 0.5


def test_the_expert_follows_momentum_and_its_returns_are_to_go(make_learner):
    dataset = make_learner()._dataset
    batch = next(pretraining.expert_trajectories(dataset, Cpu()))
    column = feature_names(dataset.settings.features).index(pretraining.MOMENTUM)
    lean = torch.from_numpy(dataset.training_inputs()[:, column])[batch.slots]
    is_clear = lean.abs() > pretraining.BAND
    assert 0.8 < (batch.exposures == 1 + lean.sign())[is_clear].float().mean() < 0.95
    # With no costs, a market order's position is held from the next open to its close.
    (part,), slots = dataset.training, batch.slots.numpy()
    bars, following = part.series.bars, part.series.bars[slots + 1]
    ticks = (batch.held.numpy() - 1) * (following["open_ticks"] - bars["close_ticks"][slots])
    ticks += (batch.exposures.numpy() - 1) * (following["close_ticks"] - following["open_ticks"])
    to_go = (ticks / part.volatility_ticks[slots])[:, ::-1].cumsum(1)[:, ::-1]
    np.testing.assert_allclose(batch.returns_to_go, to_go, atol=1e-4)


def test_the_transformer_learns_the_expert_from_the_past_and_its_return_to_go(make_learner):
    learner = make_learner(pretraining_updates=120)
    network, inputs = learner.online, learner._inputs
    transformer = pretraining.pretrain(network, inputs, learner._dataset, Cpu())
    (batch,) = islice(pretraining.expert_trajectories(learner._dataset, Cpu()), 130, 131)
    encoded = network.encode(inputs[batch.slots])
    logits = transformer(encoded, batch)
    assert (logits.argmax(-1) == batch.exposures).float().mean() > 0.75

    def first_change(**fields):
        return int(
            (transformer(encoded, batch._replace(**fields)) != logits).any((0, 2)).int().argmax()
        )

    is_fifth = torch.arange(pretraining.BARS) == 5
    assert first_change(returns_to_go=batch.returns_to_go + is_fifth) == 5
    assert first_change(exposures=(batch.exposures + is_fifth) % 3) == 6


def test_pretraining_changes_both_networks_trunks_and_no_head(make_learner):
    learner = make_learner(pretraining_updates=2)
    before = {name: values.clone() for name, values in learner.state().items()}
    learner.prepare()
    moved = {name for name, v in learner.state().items() if not torch.equal(v, before[name])}
    assert {".".join(name.split(".")[:2]) for name in moved} == {"online.trunk", "target.trunk"}
