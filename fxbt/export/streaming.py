"""Runtimes for the architectures that `native` does not cover. They carry a state between bars."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fxbt.core.arrays import Buffer, Singles
from fxbt.core.errors import FormatError
from fxbt.kernels.device import Device
from fxbt.model import architectures
from fxbt.model.artifact import Model

if TYPE_CHECKING:
    from fxbt.model.architectures.base import Architecture

# From features and the state, to Q and the next state.
Step = Callable[[Singles, Singles], tuple[Singles, Singles]]


class StatefulRuntime:
    """A runtime that carries the network's state. It must be given each bar once, in order."""

    def __init__(self, step: Step, state_size: int, device: Device) -> None:
        self._step, self._device = step, device
        self.state = np.zeros(state_size, np.float32)

    def restarted(self) -> "StatefulRuntime":
        """Returns a runtime of the same network, with a fresh state."""
        return StatefulRuntime(self._step, len(self.state), self._device)

    def __call__(self, features: Singles) -> Buffer:
        q, self.state[:] = self._step(features, self.state)
        return self._device.upload(q)


def _in_calls(
    model: Model, call: Callable[[Any, Any], Sequence[Any]], features: Any, state: Any
) -> tuple[list[Any], Any]:
    """Runs the bars in calls of bounded size. Returns each call's Q, and the last state."""
    call_bars, parts = model.settings.architecture.call_bars, []
    for first in range(0, len(features), call_bars):
        q, state = call(features[first : first + call_bars], state)
        parts.append(q)
    return parts, state


def module_of(model: Model) -> "Architecture":
    """Builds the model's torch module, with its weights loaded, for inference."""
    import torch

    module = architectures.build(model.settings)
    try:
        module.load_state_dict({name: torch.tensor(v) for name, v in model.weights.items()})
    except RuntimeError as error:
        raise FormatError(
            f"the {model.architecture} model's weights do not fit it: {error}"
        ) from None
    return module.eval().requires_grad_(False)


def torch_runtime(model: Model, device: Device) -> StatefulRuntime:
    import torch

    module = module_of(model).to(device.name)

    def step(features: Singles, state: Singles) -> tuple[Singles, Singles]:
        given = (torch.tensor(x, device=device.name) for x in (features, state))
        with torch.inference_mode():
            parts, after = _in_calls(model, module, *given)
        return torch.cat(parts).cpu().numpy(), after.cpu().numpy()

    return StatefulRuntime(step, module.state_size, device)


def session_runtime(model: Model, session: Any, device: Device) -> StatefulRuntime:
    """Wraps an ONNX Runtime session, whose graph has a state only if its network needs one."""
    size = sum(given.shape[0] for given in session.get_inputs() if given.name == "state")

    def call(features: Singles, state: Singles) -> Sequence[Singles]:
        if size:
            return session.run(["q", "next_state"], {"features": features, "state": state})
        return session.run(["q"], {"features": features})[0], state

    def step(features: Singles, state: Singles) -> tuple[Singles, Singles]:
        parts, after = _in_calls(model, call, features, state)
        return np.concatenate(parts), after

    return StatefulRuntime(step, size, device)
