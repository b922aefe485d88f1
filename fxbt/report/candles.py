"""Candlestick charts with the fills on them.

The axis counts candles rather than time, so a closed market leaves no gap.
"""

from typing import Any

import numpy as np

from fxbt.core.arrays import Mask
from fxbt.data.ticks import scaled
from fxbt.kernels.records import Records
from fxbt.report.charts import GAIN, LOSS, MUTED, Figure, layout
from fxbt.report.sampling import WINDOW_BARS, ReportSample

READABLE_FILLS, CROWDED_MARKERS = 12, 60


def close_up(sample: ReportSample, fills: Records) -> Records | None:
    """Picks the window of bars to show in detail, or None if there is no need or none fits.

    It is the latest one with about as many fills as can be read. Profit plays no part.
    """
    times_ns = np.sort(fills["open_ns"])

    def distance(window: Records) -> float:
        first, end = np.searchsorted(times_ns, [window["open_ns"][0], window["close_ns"][-1]])
        is_fit = end > first and len(window) > WINDOW_BARS // 2
        return abs(end - first - READABLE_FILLS) if is_fit else np.inf

    window = min(reversed(sample.windows), key=distance)
    return window if sample.candle_bars > 1 and distance(window) < np.inf else None


def candle_figure(
    sample: ReportSample, candles: Records, fills: Records, may_hide: bool = False
) -> Figure:
    """Charts the candles and fills. With `may_hide`, markers that would bury them start hidden."""
    tick, count = sample.context.settings.instrument.tick, len(candles)
    unit = "s" if np.median(candles["close_ns"] - candles["open_ns"]) < 60e9 else "m"
    times = np.datetime_as_string(candles["open_ns"].astype("M8[ns]"), unit)  # type: ignore[call-overload]
    labels = [time.replace("T", " ") for time in times]
    inside = (fills["open_ns"] >= candles["open_ns"][0]) & (
        fills["open_ns"] < max(candles["close_ns"][-1], candles["open_ns"][-1] + 1)
    )

    is_hidden = may_hide and len(fills) > 3 * CROWDED_MARKERS

    def markers(name: str, is_own: Mask, symbol: str, colour: str) -> dict[str, Any]:
        """Returns one marker for each candle with fills, at their mean price."""
        place = np.searchsorted(candles["open_ns"], fills["open_ns"][is_own], "right") - 1
        lots = np.abs(fills["lots"][is_own]).astype(float)
        counts, traded, paid = (
            np.bincount(place, weights, count)
            for weights in (None, lots, lots * fills["price_halfticks"][is_own])
        )
        at = np.flatnonzero(counts)
        return {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": at.tolist(),
            "y": (paid[at] / traded[at] * float(tick) / 2).tolist(),
            "text": [f"{n:,}" for n in counts[at]],
            "marker": {
                "symbol": symbol,
                "color": colour,
                "size": 10 if len(at) < CROWDED_MARKERS else 6,
            },
            "visible": "legendonly" if is_hidden else True,
            "hovertemplate": "%{y}, fills: %{text}",
        }

    ticks = np.unique(np.linspace(0, count - 1, 13).round().astype(int)[1::2]).tolist()
    return {
        "data": [
            {
                "type": "candlestick",
                "x": list(range(count)),
                **{
                    name: scaled(candles[f"{name}_ticks"], tick).tolist()
                    for name in ("open", "high", "low", "close")
                },
                "text": labels,
                "name": "Price",
                "showlegend": False,
                "increasing": {"line": {"color": MUTED, "width": 1}, "fillcolor": "#fff"},
                "decreasing": {"line": {"color": MUTED, "width": 1}, "fillcolor": MUTED},
            },
            markers("Bought", inside & (fills["lots"] > 0), "triangle-up", GAIN),
            markers("Sold", inside & (fills["lots"] < 0), "triangle-down", LOSS),
        ],
        "layout": layout(
            320,
            xaxis={
                "rangeslider": {"visible": False},
                "tickvals": ticks,
                "ticktext": [labels[index] for index in ticks],
                "range": [-1, count],
                "zeroline": False,
            },
            yaxis={"title": {"text": "Price"}, "tickformat": ",~r"},
        ),
    }
