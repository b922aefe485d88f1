"""Learning curves, as Plotly figures."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from msgspec import to_builtins

from fxbt.report.charts import INK, MAX_POINTS, MUTED, SERIES, Figure, layout
from fxbt.train.run_folder import TrainingLog
from fxbt.train.summary import ValidationFigures

Rows = Sequence[dict[str, Any]]

SHOWN_FOLDS = 10


def line(records: Rows, key: str, colour: str = INK, most: int = MAX_POINTS) -> dict[str, Any]:
    """Returns a trace of `key` against the update, thinned to at most `most` points."""
    records = records[:: -(-len(records) // most)]
    return {
        "name": key.replace("_", " "),
        "x": [record["update"] for record in records],
        "y": [record[key] for record in records],
        "mode": "lines+markers" if len(records) < 25 else "lines",
        "line": {"color": colour, "width": 1.6},
        "showlegend": False,
    }


def fold_curves(folds: Sequence[TrainingLog]) -> Figure:
    """Charts the held-out profit and the loss of the latest SHOWN_FOLDS folds."""
    panels: dict[str, list[dict[str, Any]]] = {"Held-out profit": [], "Loss": []}
    shown = list(enumerate(folds, 1))[-SHOWN_FOLDS:]
    for (number, fold), colour in zip(shown, cycle((INK, *SERIES))):
        named, most = {"name": f"Fold {number}", "legendgroup": str(number)}, MAX_POINTS // 10
        profit = line(to_builtins(fold.summary.history), "net_pnl", colour, most)
        panels["Held-out profit"].append(profit | named | {"showlegend": True})
        panels["Loss"].append(line(fold.readings, "loss", colour, most) | named)
    return _panelled(panels)


def learning_curves(
    stats: Rows,
    validations: Sequence[ValidationFigures],
    exposures: Sequence[float],
    is_brief: bool = False,
) -> Figure:
    """Charts one run's statistics by update. `is_brief` keeps only the profit and the loss."""
    labels = [f"{exposure:+.3g}" if exposure else "0" for exposure in exposures]
    shares = [
        {
            "update": row["update"],
            **dict(zip(labels, row["action_shares"]["exposure"], strict=True)),
        }
        for row in stats
    ]
    panels = {
        "Held-out profit": [line(to_builtins(validations), "net_pnl")],
        "Loss": [line(stats, "loss")],
        "Reward a bar": [line(stats, "reward_mean")],
        "Q: mean, lowest and highest": [
            line(stats, "q_mean"),
            *(line(stats, key, MUTED) for key in ("q_min", "q_max")),
        ],
        "Gradient norm: mean and highest": [
            line(stats, "gradient_norm"),
            line(stats, "gradient_norm_max", MUTED),
        ],
        "Clipped mass": [line(stats, "clipped_mass")],
        "Learning rate": [line(stats, "learning_rate")],
        "Exposure chosen, share": [
            line(shares, label, colour) | {"stackgroup": "shares", "showlegend": True}
            for label, colour in zip(labels, cycle(SERIES))
        ],
    }
    return _panelled(dict(list(panels.items())[: 2 if is_brief else None]))


def _panelled(panels: dict[str, list[dict[str, Any]]]) -> Figure:
    """Lays out the traces in titled panels, two to a row."""
    rows = len(panels) // 2
    look = layout(
        60 + 210 * rows,
        grid={"rows": rows, "columns": 2, "pattern": "independent", "ygap": 0.35, "xgap": 0.14},
        legend={"orientation": "h", "x": 1, "xanchor": "right", "y": -0.15 / rows},
        annotations=[],
    )
    data = []
    for index, (title, lines) in enumerate(panels.items(), 1):
        axis = str(index) if index > 1 else ""
        data += [
            each | {"type": "scatter", "xaxis": f"x{axis}", "yaxis": f"y{axis}"} for each in lines
        ]
        look |= {f"{name}axis{axis}": {"exponentformat": "e", "minexponent": 5} for name in "xy"}
        place = {
            "xref": f"x{axis} domain",
            "yref": f"y{axis} domain",
            "x": 0,
            "y": 1,
            "yanchor": "bottom",
        }
        look["annotations"].append({"text": title, "showarrow": False, **place})
    return {"data": data, "layout": look}
