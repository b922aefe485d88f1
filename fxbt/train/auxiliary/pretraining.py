"""Pre-trains the trunk as the state encoder of a Decision Transformer (Chen et al. 2021).

The transformer learns a momentum expert's actions from its returns-to-go, and is then dropped.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from fxbt.data.features.pipeline import feature_names
from fxbt.kernels.device import Device
from fxbt.kernels.nn.forward import NetworkShape
from fxbt.model.architectures import seeded
from fxbt.train.adam import Adam
from fxbt.train.dataset import Dataset
from fxbt.train.episodes import Episodes, uniform

EPISODES, BARS, WIDTH, HEADS, LAYERS, LEARNING_RATE = 32, 16, 32, 4, 2, 2e-3
# The expert takes the side of this feature, when it is this many deviations from its mean.
MOMENTUM, BAND = "return_15", 0.5
# Without some mistakes, the return-to-go would say nothing about the action.
MISTAKE_SHARE = 0.2
_STREAM = 5


class Trajectories(NamedTuple):
    """A batch of the expert's episodes. Each field is [episodes, bars]."""

    slots: Tensor
    held: Tensor
    exposures: Tensor
    returns_to_go: Tensor


class DecisionTransformer(nn.Module):
    """A causal transformer over three tokens for each bar: return-to-go, state and action."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self._levels = shape.levels
        self.of_return, self.of_action = nn.Linear(1, WIDTH), nn.Linear(shape.levels, WIDTH)
        self.of_state = nn.Linear(shape.width + shape.levels, WIDTH)
        self.places = nn.Parameter(0.1 * torch.randn(BARS, 1, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, 0.0, batch_first=True)
            for _ in range(LAYERS)
        )
        self.chooser = nn.Linear(WIDTH, shape.levels)

    def forward(self, encoded: Tensor, trajectories: Trajectories) -> Tensor:
        """Returns the logits of each bar's exposure.

        They depend on that bar's return-to-go and state, and on all the bars before it.
        """
        held, taken = (
            one_hot(each, self._levels).float()
            for each in (trajectories.held, trajectories.exposures)
        )
        triples = [
            self.of_return(trajectories.returns_to_go[..., None] / BARS**0.5),
            self.of_state(torch.cat([encoded, held], -1)),
            self.of_action(taken),
        ]
        tokens = (torch.stack(triples, 2) + self.places[: held.shape[1]]).flatten(1, 2)
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        # The fused kernels' gradients differ from run to run.
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            for layer in self.layers:
                tokens = layer(tokens, mask)
        return self.chooser(tokens[:, 1::3])


def expert_trajectories(dataset: Dataset, device: Device) -> Iterator[Trajectories]:
    """Yields batches of the expert's episodes without end, each played through the simulator."""
    settings, env = dataset.settings, dataset.training_env(device, {"train.steps": 1})
    episodes, space = Episodes(env, EPISODES, BARS), env.space
    column = feature_names(settings.features).index(MOMENTUM)
    momentum = torch.as_tensor(device.upload(dataset.training_inputs()[:, column]))
    levels, cells = torch.arange(space.levels, device=momentum.device), EPISODES * episodes.bars
    for number in count():
        update = levels.new_full((1,), number)
        draws = uniform(device, settings.train.seed, _STREAM, update, EPISODES + cells)
        slots = episodes.slots(draws[:EPISODES], 0, 0)
        signal = momentum[slots][..., None]
        luck = draws[EPISODES:].view(EPISODES, -1, 1) / MISTAKE_SHARE
        wanted = torch.where(
            signal > BAND, space.levels - 1, torch.where(signal < -BAND, 0, levels)
        )
        wanted = torch.where(luck < 1, (luck * space.levels).long(), wanted)
        played = episodes.play(slots[:, 0], one_hot(wanted, space.size).float())
        exposures = played.taken[..., : space.levels].argmax(-1)
        yield Trajectories(slots, played.held, exposures, played.rewards.flip(1).cumsum(1).flip(1))


def pretrain(network: Any, samples: Any, dataset: Dataset, device: Device) -> DecisionTransformer:
    """Trains the encoder of `network` in place, and returns the transformer it was trained in."""
    train = dataset.settings.train
    with seeded(train.seed):
        transformer = DecisionTransformer(network.shape).to(samples.device)
    adam = None
    for trajectories in islice(expert_trajectories(dataset, device), train.pretraining_updates):
        encoded = network.encode(samples[trajectories.slots.flatten()]).unflatten(
            0, trajectories.slots.shape
        )
        network.zero_grad()
        transformer.zero_grad()
        logits = transformer(encoded, trajectories)
        cross_entropy(logits.flatten(0, 1), trajectories.exposures.flatten()).backward()
        if adam is None:  # the first gradient shows which parameters are the encoder's
            every = (*network.parameters(), *transformer.parameters())
            rate = torch.tensor(LEARNING_RATE, device=samples.device)
            adam = Adam([each for each in every if each.grad is not None], rate)
        adam.step()
    return transformer
