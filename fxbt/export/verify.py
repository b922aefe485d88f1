"""Checks other runtimes against `native`: an export before it is written, `fast` as it runs."""

from typing import Any

import numpy as np

from fxbt.errors import InputError
from fxbt.export.runtimes import Q_TOLERANCE, Runtime, make_runtime
from fxbt.kernels.actions import select_actions
from fxbt.kernels.device import Buffer, Cpu, Device
from fxbt.kernels.forward import Singles
from fxbt.model.bundle import Model

# Of each call's bars, evenly spaced.
AUDITED_BARS = 512
# Paper trading makes a call for every bar, without end.
AUDITED_CALLS = 4096


def agreement(model: Model, features: Singles, q: Singles, device: Device) -> dict[str, Any]:
    """Decisions are counted for every bar and held level."""
    q_native = device.download(make_runtime("native", model, device)(features))
    native, other = (select_actions(Cpu(), model.space, each).actions for each in (q_native, q))
    return {
        "checked_bars": len(features),
        "max_q_error": float(np.abs(q - q_native).max()),
        "decisions_differing": float((native != other).any(axis=1).mean()),
    }


def verify_onnx(model: Model, graph: bytes) -> dict[str, Any]:
    features, cpu = model.sample_features, Cpu()
    if features is None or features.shape[1:] != (model.shape.features,) or not len(features):
        raise InputError("the run has no sample features to check an export on")
    check = agreement(model, features, make_runtime("onnx", model, cpu, graph)(features), cpu)
    if not check["max_q_error"] <= Q_TOLERANCE:
        raise InputError(
            f"the exported graph's Q values differ from the model's by {check['max_q_error']:.2g}, "
            f"over the limit of {Q_TOLERANCE:g}; nothing was written"
        )
    return check


class Audited:
    """A runtime that keeps a sample of what it was given and what it answered."""

    def __init__(self, model: Model, runtime: Runtime, device: Device) -> None:
        self._model, self._runtime, self._device = model, runtime, device
        self._samples: list[tuple[Singles, Singles]] = []
        self._calls, self._every = 0, 1

    def __call__(self, features: Singles) -> Buffer:
        q, step = self._runtime(features), -(-len(features) // AUDITED_BARS)
        if self._calls % self._every == 0:
            sample = features[::step].copy(), self._device.download(q[::step]).copy()
            self._samples.append(sample)
        if len(self._samples) > AUDITED_CALLS:
            self._samples, self._every = self._samples[::2], 2 * self._every
        self._calls += 1
        return q

    @property
    def has_run(self) -> bool:
        return bool(self._samples)

    def agreement(self) -> dict[str, Any]:
        features, q = map(np.concatenate, zip(*self._samples, strict=True))
        return agreement(self._model, features, q, self._device)
