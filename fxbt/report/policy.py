"""Charts of which features a network depends on, and which exposures it chooses."""

from html import escape
from typing import Any

import numpy as np

from fxbt.core.arrays import Floats, Singles
from fxbt.data.features.pipeline import feature_names
from fxbt.export.runtimes import reference_runtime
from fxbt.export.streaming import module_of
from fxbt.kernels.device import Cpu
from fxbt.kernels.records import ACTION
from fxbt.kernels.sim.actions import select_actions
from fxbt.model.artifact import Model
from fxbt.report.charts import DIVERGING, INK, Figure, layout

MIN_ROWS, BINS, SHOWN_FEATURES, MAX_LABEL = 40, 16, 10, 28
# Bounds the time that a model with hundreds of columns takes.
MAX_SHUFFLED_ROWS = 100_000
_PLAIN: dict[str, Any] = {"showgrid": False, "zeroline": False}


def importances(model: Model, rows: Singles) -> Floats:
    """Returns each feature's permutation importance, as shares that add up to 1.

    It is how far shuffling the feature moves the value of going long over going short.
    """
    rows = rows[: max(MIN_ROWS, MAX_SHUFFLED_ROWS // rows.shape[1])]
    order = np.random.default_rng(0).permutation(len(rows))

    def long_over_short(features: Singles) -> Singles:
        q = reference_runtime(model, Cpu())(features)
        return q[:, :, model.space.levels - 1] - q[:, :, 0]

    usual, moved = long_over_short(rows), np.zeros(rows.shape[1])
    for feature in range(len(moved)):
        shuffled = rows.copy()
        shuffled[:, feature] = rows[order, feature]
        moved[feature] = np.abs(long_over_short(shuffled) - usual).mean()
    return moved / (moved.sum() or 1)


def policy_map(model: Model, rows: Singles, feature: int, gap: float) -> tuple[Floats, Floats]:
    """Bins the rows by one feature, to show how the policy responds to it.

    Returns each bin's mean value of the feature, and the mean exposure chosen [held level, bin].
    """
    cpu, values = Cpu(), rows[:, feature]
    q = reference_runtime(model, cpu)(rows)
    actions = cpu.download(select_actions(cpu, model.space, q, gap).actions, ACTION)
    chosen = np.take(model.space.exposures, actions["exposure"], mode="clip").reshape(len(rows), -1)
    edges = np.quantile(values, np.arange(1, BINS) / BINS)
    bins = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
    counts = np.bincount(bins)
    means = np.array([np.bincount(bins, level) for level in chosen.T]) / counts
    return np.bincount(bins, values) / counts, means


def policy_figures(model: Model, rows: Singles, gap: float) -> tuple[Figure, Figure]:
    """Returns the policy map of the most important feature, and the chart of importances."""
    names = [_label(name) for name in feature_names(model.settings.features)]
    shares = importances(model, rows)
    leader = int(shares.argmax())
    centres, exposures = policy_map(model, rows, leader, gap)
    ticks = list(range(0, len(centres), 1 + len(centres) // 7))
    cells = {
        "type": "heatmap",
        "y": [f"{exposure:+.3g}" if exposure else "0" for exposure in model.space.exposures],
        "z": exposures.round(3).tolist(),
        "zmin": -1,
        "zmax": 1,
        "xgap": 1,
        "ygap": 1,
        "colorscale": DIVERGING,
        "colorbar": {"title": {"text": "Chosen"}, "thickness": 12},
        "hovertemplate": "held %{y}, chose %{z}<extra></extra>",
    }
    by_value = {"tickvals": ticks, "ticktext": [f"{centres[index]:.3g}" for index in ticks]}
    axes = {
        "xaxis": _PLAIN | by_value | {"title": {"text": names[leader]}},
        "yaxis": _PLAIN | {"title": {"text": "Exposure held"}, "type": "category"},
    }
    return {"data": [cells], "layout": layout(300, **axes)}, _ranking(model, shares)


def variable_weights_figure(model: Model, rows: Singles) -> Figure | None:
    """Charts the network's own weights of its inputs, if it has any."""
    if model.is_native:
        return None
    import torch

    weights = module_of(model).variable_weights(torch.tensor(rows))
    return None if weights is None else _ranking(model, weights.mean(0).double().numpy())


def _ranking(model: Model, shares: Floats) -> Figure:
    """Charts the features with the largest shares as bars."""
    names = feature_names(model.settings.features)
    ranked = np.argsort(-shares, kind="stable")[:SHOWN_FEATURES]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": shares[ranked].round(4).tolist(),
        "y": list(range(len(ranked))),
        "marker": {"color": INK},
        "hovertemplate": "%{x:.1%}<extra></extra>",
    }
    labels = {"tickvals": bars["y"], "ticktext": [_label(names[index]) for index in ranked]}
    axes = {"xaxis": {"tickformat": ".0%"}, "yaxis": _PLAIN | labels | {"autorange": "reversed"}}
    return {"data": [bars], "layout": layout(300, **axes)}


def _label(name: str) -> str:
    name = name.removeprefix("column:")
    return escape(name if len(name) <= MAX_LABEL else f"{name[: MAX_LABEL - 1]}…", quote=False)
