"""A training run's learning curves, as one Plotly figure."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from fxbt.report.charts import GRID, INK, MAX_POINTS, MUTED, SERIES, Figure

Records = Sequence[dict[str, Any]]


def learning_curves(readings: Records, trials: Records, exposures: Sequence[float]) -> Figure:
    readings = readings[:: -(-len(readings) // MAX_POINTS)]

    def line(records: Records, key: str, colour: str = INK) -> dict[str, Any]:
        return {
            "name": key.replace("_", " "),
            "x": [record["update"] for record in records],
            "y": [record[key] for record in records],
            "mode": "lines+markers" if len(records) < 25 else "lines",
            "line": {"color": colour, "width": 1.6},
            "showlegend": False,
        }

    labels = [f"{exposure:+.3g}" if exposure else "0" for exposure in exposures]
    shares = [
        {"update": r["update"], **dict(zip(labels, r["action_shares"]["exposure"], strict=True))}
        for r in readings
    ]
    panels = {
        "Held-out profit": [line(trials, "net_pnl")],
        "Loss": [line(readings, "loss")],
        "Reward a bar": [line(readings, "reward_mean")],
        "Q: mean, lowest and highest": [
            line(readings, "q_mean"),
            *(line(readings, key, MUTED) for key in ("q_min", "q_max")),
        ],
        "Gradient norm: mean and highest": [
            line(readings, "gradient_norm"),
            line(readings, "gradient_norm_max", MUTED),
        ],
        "Clipped mass": [line(readings, "clipped_mass")],
        "Learning rate": [line(readings, "learning_rate")],
        "Exposure chosen, share": [
            line(shares, label, colour) | {"stackgroup": "shares", "showlegend": True}
            for label, colour in zip(labels, cycle(SERIES))
        ],
    }
    layout: dict[str, Any] = {
        "height": 900,
        "margin": {"l": 60, "r": 10, "t": 30, "b": 40},
        "grid": {"rows": 4, "columns": 2, "pattern": "independent", "ygap": 0.35, "xgap": 0.14},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": -0.04},
        "annotations": [],
    }
    data = []
    for index, (title, lines) in enumerate(panels.items(), 1):
        axis = str(index) * (index > 1)
        data += [
            each | {"type": "scatter", "xaxis": f"x{axis}", "yaxis": f"y{axis}"} for each in lines
        ]
        layout |= {
            f"{name}axis{axis}": {"gridcolor": GRID, "zerolinecolor": MUTED, "exponentformat": "e"}
            for name in "xy"
        }
        place = {
            "xref": f"x{axis} domain",
            "yref": f"y{axis} domain",
            "x": 0,
            "y": 1,
            "yanchor": "bottom",
        }
        layout["annotations"].append({"text": title, "showarrow": False, **place})
    return {"data": data, "layout": layout}
