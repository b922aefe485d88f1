"""Checks an exported graph against the `native` runtime before it is written."""

from typing import Any

import numpy as np

from fxbt.errors import InputError
from fxbt.export.runtimes import Q_TOLERANCE, make_runtime
from fxbt.kernels.actions import select_actions
from fxbt.kernels.device import Cpu
from fxbt.model.bundle import Model


def verify_onnx(model: Model, graph: bytes) -> dict[str, Any]:
    features, cpu = model.sample_features, Cpu()
    if features is None or features.shape[1:] != (model.shape.features,) or not len(features):
        raise InputError("the run has no sample features to check an export on")
    q_native = make_runtime("native", model, cpu)(features)
    q_onnx = make_runtime("onnx", model, cpu, graph)(features)
    error = float(np.abs(q_onnx - q_native).max())
    if not error <= Q_TOLERANCE:
        raise InputError(
            f"the exported graph's Q values differ from the model's by {error:.2g}, "
            f"over the limit of {Q_TOLERANCE:g}; nothing was written"
        )
    native, exported = (select_actions(cpu, model.space, q).actions for q in (q_native, q_onnx))
    return {
        "checked_bars": len(features),
        "max_q_error": error,
        "decisions_differing": float((native != exported).any(axis=1).mean()),
    }
