"""An actor and a critic on an LSTM. The actor's logits stand where other networks have Q."""

import torch
from torch import Tensor, nn

from fxbt.configs.settings import Settings
from fxbt.model.architectures.base import Architecture
from fxbt.model.architectures.lstm import Lstm

# A policy that began by trading on most bars would learn only that trading costs.
FIRST_HOLDING_LOGIT = 3.0


class PpoNet(Architecture):
    """The network that train/ppo.py trains. Its state is the LSTM's."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        shape, width = self.shape, settings.network.encoder_width
        self.embedding, self.lstm = nn.Linear(shape.features, width), Lstm(width)
        self.hidden = nn.Sequential(nn.Linear(width, shape.head_width), nn.Tanh())
        self.actor = nn.Linear(shape.head_width, shape.levels * shape.actions)
        self.critic = nn.Linear(shape.head_width, shape.levels)
        with torch.no_grad():
            self.actor.weight *= 0.01
            self.actor.bias.copy_(FIRST_HOLDING_LOGIT * torch.eye(*shape[3:5]).flatten())
        self.state_size = 2 * width

    def tables(self, inputs: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the actor's logits, the critic's values and the next state.

        The logits are [episodes, bars, levels, actions], and the values [episodes, bars, levels].
        """
        embedded = self.embedding(inputs)
        remembered, state = self.lstm(embedded, state)
        hidden = self.hidden(embedded + remembered)
        return self.actor(hidden).unflatten(-1, self.shape[3:5]), self.critic(hidden), state

    def advance(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, _, state = self.tables(inputs[None], state.view(2, 1, -1))
        return logits[0], state.flatten()
