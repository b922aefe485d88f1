"""The report's charts, as Plotly figures."""

from typing import Any

import numpy as np

from fxbt.data.rows import Floats, Ints
from fxbt.engine.metrics import drawdowns
from fxbt.engine.results import Results

MAX_POINTS = 4000
INK, MUTED, LOSS, GRID = "#1f5fa8", "#8a929c", "#b5443c", "#e8eaed"

Figure = dict[str, Any]


def extremes(values: Floats, max_points: int = MAX_POINTS) -> Ints:
    """Indices that thin a series but keep its ends and every stretch's lowest and highest."""
    if len(values) <= max_points:
        return np.arange(len(values))
    width = -(-2 * len(values) // max_points)
    stretches = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    firsts = np.arange(len(stretches)) * width
    lows, highs = firsts + stretches.argmin(1), firsts + stretches.argmax(1)
    return np.unique(np.r_[0, lows, highs, len(values) - 1])


def history_figure(results: Results) -> Figure:
    history = results.history

    def line(name: str, values: Floats, axis: str, colour: str, **style: Any) -> dict[str, Any]:
        kept = extremes(values)
        return {
            "type": "scatter",
            "mode": "lines",
            "name": name,
            "x": (history.close_ns[kept] // 10**6).tolist(),
            "y": values[kept].tolist(),
            "yaxis": axis,
            "showlegend": axis == "y",
            "line": {"color": colour, "width": 1.4, "shape": style.pop("shape", "linear")},
            **style,
        }

    def axis(title: str, low: float, high: float, **style: Any) -> dict[str, Any]:
        return {"title": {"text": title}, "domain": [low, high], "gridcolor": GRID, **style}

    # Thousands of flips in a few pixels would paint a solid band, so long runs show the mean.
    position, position_title = results.position, "Position"
    if np.count_nonzero(np.diff(position)) > MAX_POINTS // 8:
        width = -(-len(position) // (MAX_POINTS // 8))
        stretch = np.arange(len(position)) // width
        position = (np.bincount(stretch, position) / np.bincount(stretch))[stretch]
        position_title = f"Position, mean<br>of {width:,} bars"
    return {
        "data": [
            line("Buy and hold", history.buy_and_hold_equity, "y", MUTED),
            line("Strategy", history.equity, "y", INK),
            line("Drawdown", -drawdowns(history.equity), "y2", LOSS, fill="tozeroy"),
            line("Position", position, "y3", INK, fill="tozeroy", shape="hv"),
        ],
        "layout": {
            "height": 680,
            "margin": {"l": 80, "r": 10, "t": 30, "b": 40},
            "hovermode": "x unified",
            "legend": {"orientation": "h", "x": 0, "y": 1.05},
            "xaxis": {"type": "date", "anchor": "y3", "gridcolor": GRID},
            "yaxis": axis("Equity", 0.46, 1),
            "yaxis2": axis("Drawdown", 0.24, 0.41, tickformat=".2~%", rangemode="tozero"),
            "yaxis3": axis(position_title, 0, 0.19),
        },
    }
