"""Value heads that learn from different samples. Their disagreement can veto a trade."""

import math

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from fxbt.configs.settings import Settings
from fxbt.model.architectures.base import LossInputs, QFunction
from fxbt.model.architectures.heads import ManyHeads
from fxbt.model.network import HUBER_DELTA

# Below 1, so that a head can never gain more by differing than it loses by being wrong.
DIVERSITY_WEIGHT = 0.1


class EnsembleNet(ManyHeads):
    """Rainbow with several bootstrapped value heads on one trunk."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, settings.network.heads)
        self._veto, self._huber_weight = settings.network.veto, settings.train.huber_weight

    def sampled(self, noise: Tensor) -> QFunction:
        """Returns the mixture of the heads, which gives the targets and the priorities."""
        heads = self.every_head(noise)
        return QFunction(lambda *given: _mixture(heads(*given).log_softmax(-1)), self.support)

    def own_loss(self, batch: LossInputs) -> Tensor:
        logs = self.every_head(self.no_noise())(batch.inputs, None, batch.held).log_softmax(-1)
        # Each head takes a random half of the batch, at twice the weight.
        shares = 2.0 * (batch.uniform(logs.shape[:2].numel()) < 0.5).view(*logs.shape[:2], 1, 1)
        # If only the mixture's mean were trained, the heads' means could drift apart and veto
        # every trade.
        q = logs.exp() @ self.support
        misses = huber_loss(q, (batch.targets @ self.support).expand_as(q), "none", HUBER_DELTA)
        errors = self._huber_weight * misses - (batch.targets * logs).sum(-1)
        return (shares * errors - DIVERSITY_WEIGHT * diversity(logs)).mean(0)

    def advance(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        q = self.every_head(self.no_noise())(inputs, None, None).softmax(-1) @ self.support
        return vetoed(q, self._veto), state


def _mixture(logs: Tensor) -> Tensor:
    return logs.logsumexp(0) - math.log(len(logs))


def diversity(logs: Tensor) -> Tensor:
    """Returns each head's KL divergence from the mixture."""
    return (logs.exp() * (logs - _mixture(logs))).sum(-1)


def vetoed(q: Tensor, veto: float) -> Tensor:
    """Returns the heads' mean Q, with a penalty on the trades that they disagree about.

    The penalty is `veto` standard deviations, across heads, of what a trade gains over holding. `q`
    is [heads, bars, levels, actions].
    """
    levels, actions = q.shape[2:]
    q_hold = (q * torch.eye(levels, actions, device=q.device)).sum(-1, keepdim=True)
    gains = q[..., :levels] - q_hold
    deviations = ((gains - gains.mean(0)).square().sum(0) / (len(q) - 1)).sqrt()
    return q.mean(0) - veto * torch.nn.functional.pad(deviations, (0, actions - levels))
