"""The seams: how an architecture decides, and what it offers the Rainbow learner."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fxbt.configs.settings import Settings
from fxbt.core.arrays import Singles
from fxbt.kernels.nn.forward import INPUT_LIMIT, Weights
from fxbt.model.artifact import network_shape
from fxbt.model.network import Network

Logits = Callable[[Tensor, int | None, Tensor | None], Tensor]


class Architecture(nn.Module):
    """It sees only the market, so it gives every held level's values at once."""

    input_mean: Tensor
    input_scale: Tensor
    state_size = 0  # of what it remembers between bars. All zeros is the start

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.shape = network_shape(settings)
        self.register_buffer("input_mean", torch.zeros(self.shape.features))
        self.register_buffer("input_scale", torch.ones(self.shape.features))

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """From consecutive bars' raw features to Q [bars, levels, actions], and the next state."""
        return self.advance(self.normalised(features), state)

    def normalised(self, features: Tensor) -> Tensor:
        return ((features - self.input_mean) * self.input_scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)

    def advance(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def variable_weights(self, features: Tensor) -> Tensor | None:
        """[bars, features], if the network weighs its inputs explicitly."""
        return None

    def frozen(self, input_mean: Singles, input_scale: Singles) -> Weights:
        own = {name: v for name, v in self.state_dict().items() if not name.startswith("aids.")}
        weights = {name: tensor.cpu().numpy().copy() for name, tensor in own.items()}
        return weights | {"input_mean": input_mean, "input_scale": input_scale}


class QFunction(NamedTuple):
    """What the teachers ask of a network under one draw of noise, as `Drawn` answers it."""

    compute: Logits
    support: Tensor

    def logits(
        self, inputs: Tensor, actions: int | None = None, held: Tensor | None = None
    ) -> Tensor:
        return self.compute(inputs, actions, held)

    def q(self, inputs: Tensor, actions: int | None = None, held: Tensor | None = None) -> Tensor:
        return self.logits(inputs, actions, held).softmax(-1) @ self.support


class LossInputs(NamedTuple):
    """What an architecture's own loss may use."""

    inputs: Tensor
    held: Tensor | None  # None if every level is taught
    targets: Tensor  # [batch, cells, actions or 1, atoms]
    moves: Tensor  # [batch, horizons]: what the price did next. NaN beyond the training bars
    uniform: Callable[[int], Tensor]


class Rainbow(Architecture):
    """The default network, as `core`, with another encoder before it or other heads on it."""

    window = 0  # the bars in a training sample. 0 is one bar, with no axis for time
    horizons_bars: tuple[int, ...] = ()

    def __init__(self, settings: Settings, trunk_inputs: int | None = None) -> None:
        super().__init__(settings)
        network, shape = settings.network, self.shape
        self.core = Network(
            shape._replace(features=trunk_inputs or shape.features),
            network.value_range,
            settings.train.seed,
            network.noise,
            torch.bfloat16 if settings.train.precision == "bf16" else torch.float32,
        )
        self.noise_size = self.core.noise_size

    @property
    def support(self) -> Tensor:
        return self.core.support

    @property
    def input_weight(self) -> Tensor:
        return self.core.input_weight

    def hidden_matrices(self) -> list[Tensor]:
        return self.core.hidden_matrices()

    def read(self, inputs: Tensor) -> Tensor:
        """The encoder's seam: from training samples to the trunk's inputs."""
        return inputs

    def encode(self, inputs: Tensor) -> Tensor:
        return self.core.encode(self.read(inputs))

    def drawn(self, noise: Tensor) -> QFunction:
        head = self.core.drawn(noise)
        return QFunction(lambda x, *only: head.logits(self.read(x), *only), self.support)

    def own_loss(self, batch: LossInputs) -> Tensor | None:
        """For each sample, or for each of its cells and actions."""
        return None

    def no_noise(self) -> Tensor:
        return self.support.new_zeros(self.noise_size)

    def advance(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.drawn(self.no_noise()).q(inputs), state


class Encoded(Rainbow):
    """With an encoder of recent bars. Its first layer is the one that `train.sparsity` thins."""

    def __init__(self, settings: Settings) -> None:
        self.width = settings.network.encoder_width
        super().__init__(settings, self.width)
        self.window = settings.network.window_bars
        self.embedding = nn.Linear(self.shape.features, self.width)

    @property
    def input_weight(self) -> Tensor:
        return self.embedding.weight

    def stream(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What `read` gives, for each of these consecutive bars."""
        raise NotImplementedError

    def advance(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        encoded, state = self.stream(inputs, state)
        return self.core.drawn(self.no_noise()).q(encoded), state


class Windowed(Encoded):
    """It sees a fixed window, so its state is the bars before this one."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.state_size = (self.window - 1) * self.shape.features

    def embed(self, inputs: Tensor) -> Tensor:
        return self.embedding(inputs)

    def mix(self, windows: Tensor) -> Tensor:
        """From [samples, window, width] to the last bar's [samples, width]."""
        raise NotImplementedError

    def read(self, inputs: Tensor) -> Tensor:
        return self.mix(self.embed(inputs))

    def stream(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        bars = torch.cat([state.view(self.window - 1, -1), inputs])
        firsts, ahead = (
            torch.arange(n, device=bars.device) for n in (inputs.shape[0], self.window)
        )
        return self.mix(self.embed(bars)[firsts[:, None] + ahead]), bars[
            1 - self.window :
        ].flatten()
