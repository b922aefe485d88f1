"""The report's charts, as Plotly figures."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fxbt.core.arrays import Floats, Ints
from fxbt.core.long_arrays import blocks, count_where, each_block, picked
from fxbt.engine.metrics import drawdowns_by_block, plain
from fxbt.engine.results import Results

MAX_POINTS = 4000
MAX_CELLS_PER_AXIS = 250
LOG_RATIO = 3  # equity that spans more than this is first shown on a log scale
SERIES = ("#c47f17", "#2d7d46", "#7a4fa3", "#17909c", "#b03a77", "#6b6b1f", "#5a5f66")
INK, MUTED, GAIN, LOSS, GRID = "#1f5fa8", "#8a929c", "#2d7d46", "#b5443c", "#e8eaed"
PALE_INK = "#b5cde8"
DIVERGING = [[0, LOSS], [0.5, "#f4f5f7"], [1, INK]]

Figure = dict[str, Any]


def layout(height: int, **own: Any) -> dict[str, Any]:
    """Returns a Plotly layout in the common style, with the chart's `own` entries on top."""
    axis: dict[str, Any] = {
        "gridcolor": GRID,
        "zerolinecolor": MUTED,
        "automargin": True,
        "exponentformat": "none",
    }
    axis |= {"title": {"standoff": 12}, "ticklabelstandoff": 4}
    return {
        "height": height,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#3d4651"},
        "margin": {"l": 80, "r": 10, "t": 30, "b": 40},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "separators": ".,",
        "template": {"layout": {"xaxis": axis, "yaxis": axis}},
        **own,
    }


class Thinned(NamedTuple):
    """The points of a series that are drawn."""

    indices: Ints
    values: Floats


def thinned(parts: Iterable[Floats], count: int, max_points: int = MAX_POINTS) -> Thinned:
    """Thins a series of `count` values, but keeps its ends and each bucket's low and high."""
    if count <= max_points:
        return Thinned(np.arange(count), np.concatenate(list(parts)))
    width = -(-2 * count // max_points)
    indices, values, first, rest = [], [], 0, np.zeros(0)
    for part in parts:
        rest = np.concatenate([rest, part])
        is_last = first + len(rest) == count
        own, rest = np.split(rest, [len(rest) if is_last else len(rest) // width * width])
        if len(own):
            buckets = (np.pad(own, (0, -len(own) % width), "edge") if is_last else own).reshape(
                -1, width
            )
            starts = np.arange(len(buckets)) * width
            ends = [0] * (first == 0) + [len(own) - 1] * is_last
            kept = np.r_[starts + buckets.argmin(1), starts + buckets.argmax(1), ends].astype(int)
            indices.append(first + (kept := np.unique(kept)))
            values.append(own[kept])
            first += len(own)
    return Thinned(np.concatenate(indices), np.concatenate(values))


def history_figure(
    results: Results,
    name: str = "Strategy",
    baselines: Mapping[str, Floats] | None = None,
    seeds: Sequence[Floats] = (),
    bounds_ns: Sequence[int] = (),
) -> Figure:
    """Charts equity, drawdown and position over time, with a dotted line at each of `bounds_ns`.

    With several instruments, the lowest panel shows each one's or each group's profit instead.
    """
    history = results.history

    def line(
        name: str, values: Floats | Thinned, axis: str, colour: str, **style: Any
    ) -> dict[str, Any]:
        return time_line(name, history.close_ns, values, axis, colour, **style)

    def axis(title: str, low: float, high: float, **style: Any) -> dict[str, Any]:
        return {"title": {"text": title}, "domain": [low, high], **style}

    if len(results.contexts) == 1:
        position, lowest_title = _readable_position(results.positions[0])
        lowest = [line("Position", position, "y3", INK, fill="tozeroy", shape="hv")]
    else:
        pnls = results.group_pnls if len(results.contexts) > len(SERIES) else {}
        lowest_title = f"Profit by<br>{'group' if pnls else 'instrument'}"
        pnls = pnls or {
            c.symbol: pnl for c, pnl in zip(results.contexts, results.pnls, strict=True)
        }
        count = len(pnls)
        style: dict[str, Any] = {"points": max(16, 2 * MAX_POINTS // count), "legend": "legend2"}
        style |= {"showlegend": True} if count <= len(SERIES) else {"hoverinfo": "skip"}
        lowest = [
            line(escape(name, quote=False), pnl, "y3", colour, **style)
            for (name, pnl), colour in zip(pnls.items(), cycle(SERIES))
        ]
    faint = {"points": MAX_POINTS // 4, "hoverinfo": "skip", "legendgroup": "seeds"}
    dotted = {"type": "line", "line": {"color": MUTED, "width": 1, "dash": "dot"}}
    closes, cash = len(history.equity), float(history.equity[0])
    equity, market = (
        thinned(each_block(own), closes) for own in (history.equity, history.buy_and_hold_equity)
    )
    falls = thinned((-depths for depths in drawdowns_by_block(history.equity)), closes)
    deepest = float(-falls.values.min()) or 0.01
    held = [line("Buy and hold", market, "y", MUTED)]
    benchmark = Thinned(market.indices, results.benchmark(market.indices))
    if not np.array_equal(benchmark.values, market.values):
        held[0] |= {"visible": "legendonly", "line": {"color": PALE_INK, "width": 1.4}}
        held.append(line("Held at equal risk", benchmark, "y", MUTED))
    scale, switch = log_scale([equity.values, benchmark.values])
    return {
        "data": [
            *held,
            *(
                line(label, curve, "y", colour)
                for (label, curve), colour in zip((baselines or {}).items(), SERIES, strict=False)
            ),
            *(
                line("Other seeds", curve, "y", PALE_INK, showlegend=not index, **faint)
                for index, curve in enumerate(seeds)
            ),
            line(name, equity, "y", INK),
            line("Drawdown", falls, "y2", LOSS, fill="tozeroy"),
            *lowest,
        ],
        "layout": layout(
            680,
            updatemenus=switch,
            legend2={"orientation": "h", "x": 0, "y": -0.06, "yanchor": "top"},
            hovermode="x unified",
            xaxis={"type": "date", "anchor": "y3"},
            yaxis=axis("Equity", 0.44, 1, tickformat=",.10~r", zeroline=False, type=scale),
            yaxis2=axis("Drawdown", 0.23, 0.39, tickformat=".2~%", range=[-1.05 * deepest, 0]),
            yaxis3=axis(lowest_title, 0, 0.18),
            shapes=[
                dotted | {"xref": "paper", "x0": 0, "x1": 1, "y0": cash, "y1": cash},
                *(
                    dotted
                    | {"yref": "paper", "y0": 0, "y1": 1, "x0": ns // 10**6, "x1": ns // 10**6}
                    for ns in bounds_ns
                ),
            ],
        ),
    }


def log_scale(curves: Sequence[Floats]) -> tuple[str, list[dict[str, Any]]]:
    """The first type of the axis of these curves, and buttons that change it if it can be log."""
    low, high = min(curve.min() for curve in curves), max(curve.max() for curve in curves)
    if low <= 0:
        return "linear", []
    is_log = bool(high > LOG_RATIO * low)
    buttons = [
        {"label": kind.capitalize(), "method": "relayout", "args": [{"yaxis.type": kind}]}
        for kind in ("linear", "log")
    ]
    place = {"x": 0.01, "xanchor": "left", "y": 0.99, "yanchor": "top", "direction": "right"}
    switch = {"type": "buttons", "buttons": buttons, "active": int(is_log), **place}
    return "log" if is_log else "linear", [switch]


def time_line(
    name: str, time_ns: Ints, values: Floats | Thinned, axis: str, colour: str, **style: Any
) -> Figure:
    """One series over time, thinned to `points`."""
    points = style.pop("points", MAX_POINTS)
    kept = (
        values if isinstance(values, Thinned) else thinned(each_block(values), len(values), points)
    )
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": (picked(time_ns, kept.indices) // 10**6).tolist(),
        "y": [float(f"{value:.10g}") for value in kept.values],
        "yaxis": axis,
        "showlegend": axis == "y",
        "line": {"color": colour, "width": 1.4, "shape": style.pop("shape", "linear")},
        **style,
    }


def _readable_position(position: Floats) -> tuple[Floats | Thinned, str]:
    """Returns the position to plot, and its axis title.

    Thousands of flips in a few pixels would paint a solid band, so long runs show a mean.
    """
    count = len(position)
    if count_where(np.not_equal, position[1:], position[:-1]) <= MAX_POINTS // 8:
        return position, "Position"
    width = -(-count // (MAX_POINTS // 8))
    firsts = np.arange(0, count, width)
    means = np.zeros(len(firsts))
    for part in blocks(position):
        own = slice(part.start // width, -(-part.stop // width))
        means[own] += np.add.reduceat(position[part], (firsts[own] - part.start).clip(0))
    means /= np.diff(firsts, append=count)
    steps = Thinned(np.r_[firsts, count - 1], np.r_[means, means[-1]])
    return steps, f"Position, mean<br>of {width:,} bars"


def heat_map(table: pa.Table, keys: list[str]) -> Figure:
    """Charts a sweep's Sharpe ratio over the first two keys that vary.

    A cell shows the best run over any other keys.
    """
    varied = [key for key in keys if len(table[key].unique()) > 1] or keys[:1]
    coded = [table[key].combine_chunks().dictionary_encode() for key in varied[:2]]
    # Wider axes are binned, so that the page stays small.
    widths = [-(-len(axis.dictionary) // MAX_CELLS_PER_AXIS) for axis in coded]
    labels = [
        [escape(str(value), quote=False) for value in axis.dictionary.to_pylist()[::width]]
        for axis, width in zip(coded, widths, strict=True)
    ]
    cells = np.full([len(names) for names in labels], np.nan)
    places = tuple(a.indices.to_numpy() // w for a, w in zip(coded, widths, strict=True))
    np.fmax.at(cells, places, table["sharpe"].to_numpy())
    rows = np.atleast_2d(cells.T).round(3).tolist()
    titles = [*map(escape, varied), ""]
    is_pooled = len(varied) > 2 or max(widths) > 1
    return {
        "data": [
            {
                "type": "heatmap",
                "x": labels[0],
                "y": labels[1] if len(labels) > 1 else [""],
                "z": [[plain(value) for value in row] for row in rows],
                "zmid": 0,
                "colorscale": DIVERGING,
                "colorbar": {"title": {"text": "Best Sharpe" if is_pooled else "Sharpe"}},
                "hovertemplate": "%{x}, %{y}: %{z}<extra></extra>",
            }
        ],
        "layout": layout(
            560 if len(labels) > 1 else 240,
            xaxis={"type": "category", "title": {"text": titles[0]}, "showgrid": False},
            yaxis={"type": "category", "title": {"text": titles[1]}, "showgrid": False},
        ),
    }
