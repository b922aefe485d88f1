"""Constraints on the weights, applied between each optimiser step and the next forward pass."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def shrink_inputs(weight: Tensor, amount: Tensor) -> None:
    """Applies the group lasso's proximal step: each input's weights lose `amount` of their length.

    The layer is normalised, so shrinking all of it would only raise its learning rate. Its total
    length is therefore restored, and the inputs compete for it.
    """
    lengths = weight.norm(dim=0)
    shrunk = (lengths - torch.minimum(amount, lengths.max() / 2)).clamp_min(0)
    weight.mul_(shrunk * (lengths.norm() / shrunk.norm()) / lengths.clamp_min(1e-12))


class SpectralLimit:
    """Scales down a matrix whose largest singular value is over the limit (Miyato et al. 2018)."""

    def __init__(self, weights: list[Tensor], limit: float) -> None:
        self._weights, self._limit = weights, limit
        # Exact at the start. Weights then move so slowly that one power iteration keeps up.
        self.vectors = [
            torch.linalg.svd(w.detach().cpu(), False).Vh[0].to(w.device).contiguous()
            for w in weights
        ]

    def apply(self) -> None:
        for weight, vector in zip(self._weights, self.vectors, strict=True):
            image = normalize(weight @ vector, dim=0) @ weight
            largest = image.norm()
            vector.copy_(torch.where(largest > 0, image / largest, vector))
            weight.mul_((self._limit / largest).clamp_max(1))
