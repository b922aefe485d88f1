"""A temporal fusion transformer's encoder (Lim et al. 2021), with its quantile forecast."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fxbt.configs.settings import Settings
from fxbt.model.architectures.attention import LatestAttention
from fxbt.model.architectures.base import LossInputs, Windowed
from fxbt.model.architectures.lstm import Lstm

QUANTILES = (0.1, 0.5, 0.9)


class GatedSum(nn.Module):
    """A gated skip connection, followed by layer normalisation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.norm = nn.Linear(width, 2 * width), nn.LayerNorm(width)

    def forward(self, skip: Tensor, x: Tensor) -> Tensor:
        return self.norm(skip + functional.glu(self.gate(x)))


class GatedResidual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(width, width), nn.ELU(), nn.Linear(width, width))
        self.sum = GatedSum(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.sum(x, self.inner(x))


class TftNet(Windowed):
    """Rainbow with a TFT encoder, which also learns to forecast quantiles of the price's moves.

    Each variable's own transform is linear, where the paper gives each a network.
    """

    horizons_bars = (1, 5, 20)
    quantiles: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        features, width = self.shape.features, self.width
        self.selection = nn.Sequential(
            nn.Linear(features, width), nn.ELU(), nn.Linear(width, features)
        )
        self.lstm, self.after_lstm = Lstm(width), GatedSum(width)
        self.attention = LatestAttention(width, self.window, shares_values=True)
        self.after_attention, self.feed_forward = GatedSum(width), GatedResidual(width)
        self.forecaster = nn.Linear(width, len(self.horizons_bars) * len(QUANTILES))
        self.register_buffer("quantiles", torch.tensor(QUANTILES))

    def variable_weights(self, features: Tensor) -> Tensor:
        return self.selection(self.normalised(features)).softmax(-1)

    def embed(self, inputs: Tensor) -> Tensor:
        return self.embedding(inputs * self.selection(inputs).softmax(-1) * self.shape.features)

    def mix(self, windows: Tensor) -> Tensor:
        local = self.after_lstm(windows, self.lstm(windows)[0])
        return self.feed_forward(self.after_attention(local[:, -1], self.attention(local)))

    def forecast(self, inputs: Tensor) -> Tensor:
        """Returns the moves [samples, horizons, quantiles], in volatilities of each horizon."""
        return self.forecaster(self.read(inputs)).unflatten(-1, (-1, len(QUANTILES)))

    def own_loss(self, batch: LossInputs) -> Tensor:
        moves = batch.moves[..., None]
        errors = moves.nan_to_num() - self.forecast(batch.inputs)
        pinball = torch.maximum(self.quantiles * errors, (self.quantiles - 1) * errors)
        return (pinball * moves.isfinite()).mean((1, 2))
