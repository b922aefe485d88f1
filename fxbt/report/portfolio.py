"""What a portfolio manager reads: risk over time, drawdowns, and where the profit came from."""

from collections.abc import Mapping
from html import escape

import numpy as np

from fxbt.core.arrays import Floats, Ints
from fxbt.core.clock import iso
from fxbt.core.long_arrays import blocks, picked
from fxbt.data.sessions import DAY_NS
from fxbt.engine import metrics
from fxbt.engine.results import Results
from fxbt.engine.summary_types import LedgerSummary
from fxbt.report import markup
from fxbt.report.charts import (
    DIVERGING,
    GAIN,
    INK,
    LOSS,
    MUTED,
    Figure,
    Thinned,
    layout,
    thinned,
    time_line,
)
from fxbt.report.markup import chart, section
from fxbt.report.wording import money, number

SHOWN_DRAWDOWNS = 5
LEAST_WINDOW = 20  # periods, for a rolling figure or a correlation
# Of more instruments than this, the charts show those that gained and lost the most.
MOST_CHARTED = 100
_ROLLING_POINTS = 1500


def risk_sections(results: Results) -> list[str]:
    history = results.history
    ends, per_year = results.periods
    returns = metrics.period_returns(history.equity, ends)
    window = min(round(per_year), len(returns) // 3)
    panels: dict[str, tuple[Ints, Floats | Thinned, str]] = {}
    if window >= LEAST_WINDOW:
        sums, squares = (np.r_[0, np.cumsum(returns**power)] for power in (1, 2))
        means = (sums[window:] - sums[:-window]) / window
        variances = (
            ((squares[window:] - squares[:-window]) / window - means**2) * window / (window - 1)
        )
        deviations, time_ns = (
            np.sqrt(variances.clip(0)),
            picked(history.close_ns, ends[window - 1 :]),
        )
        sharpes = np.divide(means, deviations, np.zeros(len(means)), where=deviations > 1e-8)
        panels["Rolling Sharpe"] = time_ns, sharpes * per_year**0.5, ".2~f"
        panels["Rolling volatility"] = time_ns, deviations * per_year**0.5, ".1~%"
    leverage = thinned(results.leverage_by_block(), len(history.equity), _ROLLING_POINTS)
    panels["Leverage"] = history.close_ns, leverage, ".2~f"
    note = f"Rolling figures are yearly, over {window:,} periods. " if len(panels) > 1 else ""
    note += "Leverage is gross notional over equity, at the data's prices even if back-adjusted."
    return [
        section("Risk over time", chart(_panels(panels)), note=note),
        _drawdowns(history.close_ns, history.equity),
    ]


def _panels(panels: Mapping[str, tuple[Ints, Floats | Thinned, str]]) -> Figure:
    """Charts each series in a panel of its own, over one axis of time."""
    data, axes, count = [], {}, len(panels)
    for index, (name, (time_ns, values, form)) in enumerate(panels.items()):
        suffix, top = str(index + 1) if index else "", 1 - index / count
        style = {"points": _ROLLING_POINTS, "showlegend": False}
        data.append(time_line(name, time_ns, values, f"y{suffix}", INK, **style))
        domain = [max(0, top - 0.88 / count), top]
        axes[f"yaxis{suffix}"] = {
            "title": {"text": name},
            "domain": domain,
            "tickformat": form,
            "rangemode": "tozero",
        }
    time_axis = {"type": "date", "anchor": data[-1]["yaxis"]}
    return {
        "data": data,
        "layout": layout(60 + 140 * count, hovermode="x unified", xaxis=time_axis, **axes),
    }


def longest_drawdowns(close_ns: Ints, equity: Floats) -> list[tuple[int, int, int, float]]:
    """The closes of the peak, the trough and the recovery or the end, and the depth, of each."""
    changes, first, was_under = [], 0, False
    for depths in metrics.drawdowns_by_block(equity):
        is_under = np.r_[was_under, depths > 0]
        changes.append(first + np.flatnonzero(np.diff(is_under)))
        first, was_under = first + len(depths), bool(is_under[-1])
    edges = np.concatenate([*changes, np.full(int(was_under), first)]).reshape(-1, 2)
    peaks, ends = edges[:, 0] - 1, edges[:, 1].clip(max=len(equity) - 1)
    lengths_ns, found = picked(close_ns, ends) - picked(close_ns, peaks), []
    for spell in np.argsort(-lengths_ns, kind="stable")[:SHOWN_DRAWDOWNS]:
        peak, end = int(peaks[spell]), int(ends[spell])
        own = equity[peak : end + 1]
        low, at = min((own[part].min(), part.start + own[part].argmin()) for part in blocks(own))
        found.append((peak, peak + int(at), end, float(1 - low / equity[peak])))
    return found


def _drawdowns(close_ns: Ints, equity: Floats) -> str:
    rows = []
    for peak, trough, end, depth in longest_drawdowns(close_ns, equity):
        # A close at midnight belongs to the day that it ends.
        dates = [iso(close_ns[at] - 1)[:10] for at in (peak, trough, end)]
        days = (close_ns[end] - close_ns[peak]) / DAY_NS
        recovery = dates[2] if equity[end] >= equity[peak] else "not yet"
        rows.append([*dates[:2], recovery, f"{days:,.{0 if days >= 10 else 2}f}", f"{depth:.2%}"])
    header = ["Peak", "Trough", "Recovery", "Days", "Depth"]
    return section("Longest drawdowns", markup.table(header, rows)) if rows else ""


def attribution_sections(results: Results, summary: LedgerSummary) -> list[str]:
    """Profit by side and, for a portfolio, by group and instrument, with their correlations."""
    if len(results.contexts) == 1:
        return [_by_side(results, summary)]
    history = results.history
    ends, per_year = results.periods
    points = np.r_[0, ends]
    opening = history.equity[points[:-1]] if history.equity.min() > 0 else history.equity[0]
    by_group = sorted(
        zip(results.contexts, results.pnls, strict=True), key=lambda own: own[0].settings.risk.group
    )
    ranked = sorted(summary.instruments, key=lambda symbol: -summary.instruments[symbol].net_pnl)
    charted = ranked[: MOST_CHARTED // 2] + ranked[MOST_CHARTED // 2 :][-MOST_CHARTED // 2 :]
    groups = {name: np.diff(pnl[points]) / opening for name, pnl in results.group_pnls.items()}
    instruments = {
        c.symbol: np.diff(pnl[points]) / opening for c, pnl in by_group if c.symbol in charted
    }
    note = (
        f"The {len(charted)} that gained and lost the most." if len(charted) < len(ranked) else ""
    )
    profits = {symbol: summary.instruments[symbol].net_pnl for symbol in charted}
    parts = [
        markup.side_by_side(_by_group(results, groups, per_year), _by_side(results, summary)),
        section("Profit by instrument", chart(_bars(profits)), note=note),
    ]
    if len(ends) >= LEAST_WINDOW:
        maps = [chart(_correlations(own)) for own in (groups, instruments) if own]
        parts.append(
            section("Correlations", *maps, note="Of each period's profit, while both traded.")
        )
    return parts


def _by_group(results: Results, returns: Mapping[str, Floats], per_year: float) -> str:
    if not returns:
        return ""
    total, rows = np.sum(list(returns.values()), axis=0), []
    for name, own in sorted(returns.items(), key=lambda item: -results.group_pnls[item[0]][-1]):
        deviation = float(own.std(ddof=1)) if len(own) > 1 else 0
        share = np.cov(own, total)[0, 1] / total.var(ddof=1) if deviation and total.std() else None
        sharpe = own.mean() / deviation * per_year**0.5 if deviation else None
        volatility, profit = f"{deviation * per_year**0.5:.1%}", results.group_pnls[name][-1]
        rows.append(
            [name, money(profit, "+"), number(sharpe, ".2f"), volatility, number(share, ".0%")]
        )
    header = ["Group", "Net profit", "Sharpe", "Volatility", "Of risk"]
    return section("Profit by group", markup.table(header, rows))


def _by_side(results: Results, summary: LedgerSummary) -> str:
    fills, rows = results.history.fills, []
    pnls, lots = (fills[name][fills["ends_trip"] != 0] for name in ("trip_pnl", "lots"))
    for side, own in ("Long", pnls[lots < 0]), ("Short", pnls[lots > 0]):
        hit_rate = np.mean(own > 0) if len(own) else None
        rows.append([side, money(own.sum(), "+"), f"{len(own):,}", number(hit_rate, ".0%")])
    rest = round(summary.net_pnl - pnls.sum(), 6)
    rows.append(["Still open, funding, hidden rolls", money(rest, "+"), "", ""])
    return section(
        "Profit by side", markup.table(["Side", "Net profit", "Round trips", "Hit rate"], rows)
    )


def _labels(names: Mapping[str, object]) -> list[str]:
    return [escape(name, quote=False) for name in names]


def _category_axis(count: int) -> dict[str, object]:
    """An axis that names every one of its categories."""
    return {
        "type": "category",
        "dtick": 1,
        "showgrid": False,
        "tickfont": {"size": 12 if count < 40 else 9},
    }


def _bars(profits: Mapping[str, float]) -> Figure:
    values = list(profits.values())
    colours = [GAIN if value > 0 else LOSS if value else MUTED for value in values]
    bars = {"type": "bar", "x": _labels(profits), "y": values, "marker": {"color": colours}}
    return {
        "data": [bars],
        "layout": layout(340, xaxis=_category_axis(len(values)), yaxis={"tickformat": ",.10~r"}),
    }


def _correlations(returns: Mapping[str, Floats]) -> Figure:
    values = np.array(list(returns.values()))
    # A market counts from its first profit or loss to its last.
    is_moved = values != 0
    is_on = (is_moved.cumsum(1) > 0) & (is_moved[:, ::-1].cumsum(1)[:, ::-1] > 0)
    on = is_on.astype(float)
    counts, sums, squares = on @ on.T, values @ on.T, values**2 @ on.T
    with np.errstate(all="ignore"):
        spreads = squares - sums**2 / counts
        found = (values @ values.T - sums * sums.T / counts) / np.sqrt(spreads * spreads.T)
    cells = np.where(counts >= LEAST_WINDOW, found, np.nan).round(2).tolist()
    labels, axis = _labels(returns), _category_axis(len(returns))
    heat = {
        "type": "heatmap",
        "x": labels,
        "y": labels,
        "zmin": -1,
        "zmax": 1,
        "colorscale": DIVERGING,
    }
    heat |= {
        "z": [list(map(metrics.plain, row)) for row in cells],
        "hovertemplate": "%{x}, %{y}: %{z}<extra></extra>",
    }
    if len(labels) <= 12:
        heat["texttemplate"] = "%{z:.2f}"
    height = max(300, 140 + 10 * len(labels))
    return {
        "data": [heat],
        "layout": layout(height, xaxis=axis, yaxis=axis | {"autorange": "reversed"}),
    }
