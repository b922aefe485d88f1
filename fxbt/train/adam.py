"""The Adam optimiser, on torch's fused Adam function.

`torch.optim.Adam` is avoided because it imports torch's compiler, which takes seconds.
"""

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Adam with its learning rate and all its state in tensors, so a CUDA graph can hold it."""

    def __init__(self, parameters: list[Tensor], learning_rate: Tensor) -> None:
        self._parameters, self._learning_rate = parameters, learning_rate
        self.state = {
            "step": [parameter.new_zeros(()) for parameter in parameters],
            "exp_avg": list(map(torch.zeros_like, parameters)),
            "exp_avg_sq": list(map(torch.zeros_like, parameters)),
        }

    @torch.no_grad()
    def step(self) -> None:
        gradients = [each.grad for each in self._parameters if each.grad is not None]
        adam(
            self._parameters,
            gradients,
            self.state["exp_avg"],
            self.state["exp_avg_sq"],
            [],
            self.state["step"],
            capturable=self._learning_rate.is_cuda,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
