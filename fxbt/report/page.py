"""A backtest or a sweep as one HTML file that opens with no network."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import pyarrow as pa

from fxbt.engine.account import Holding
from fxbt.engine.results import Results
from fxbt.report import wording
from fxbt.report.charts import Figure, heat_map, history_figure
from fxbt.report.curves import learning_curves

# Listed, because the default set has a button that shares the chart online.
_TOOLS = ["zoom2d", "pan2d", "resetScale2d", "toImage"]
_BRANCH_TITLES = {
    "position": "Position held, share of bars",
    "exposure": "Exposure chosen, share of bars",
    "order": "Order type, share of orders",
    "urgency": "Offset, share of limit and ioc orders",
}
_PROFIT_STEPS = {
    "Before costs": "gross_pnl",
    "Spread": "spread_cost",
    "Slippage": "slippage_cost",
    "Fees": "fees",
    "Funding": "funding",
    "Net profit": "net_pnl",
}


def backtest_page(results: Results, summary: dict[str, Any]) -> str:
    instruments = summary["instruments"]
    rows = [*instruments.items(), *[("All", summary)] * (len(instruments) > 1)]
    body = [
        _figures(wording.headline_figures(summary)),
        _chart(history_figure(results)),
        "<h2>Profit and costs</h2>",
        _table(
            ["", *_PROFIT_STEPS],
            (
                [name, *(wording.money(row[k]) for k in _PROFIT_STEPS.values())]
                for name, row in rows
            ),
        ),
        "<h2>Trades and risk</h2>",
        _figures(wording.more_figures(summary)),
    ]
    if causes := summary["intervention_causes"]:
        body += [
            "<h2>Interventions</h2>",
            _table(list(causes), [[f"{n:,}" for n in causes.values()]]),
        ]
    if "paper" in summary:
        body += ["<h2>The feed</h2>", _figures(wording.session_figures(summary["paper"]))]
    for symbol, instrument in instruments.items():
        shares = "".join(_shares(*branch) for branch in instrument["action_shares"].items())
        body.append(f'<h2>Actions on {escape(symbol)}</h2><div class="shares">{shares}</div>')
    return _page(
        summary,
        wording.backtest_verdict(summary),
        summary["outcome"],
        body,
        results.holdings,
        "Buy and hold takes the largest position, with the same costs and no risk rules.",
        f"Ledger SHA-256: {summary['ledger_sha256']}",
    )


def empty_page(summary: dict[str, Any]) -> str:
    return _page(summary, wording.backtest_verdict(summary), summary["outcome"], [], [])


def sweep_page(table: pa.Table, summary: dict[str, Any], holdings: Sequence[Holding]) -> str:
    keys, best = summary["keys"], table.sort_by([("sharpe", "descending")])[:10].to_pylist()
    shown = ("Sharpe", "Net profit", "Max drawdown", "Fills")
    rows = [
        [*(str(run[key]) for key in keys), *map(wording.run_figures(run).__getitem__, shown)]
        for run in best
    ]
    body = [_chart(heat_map(table, keys)), "<h2>Best runs</h2>", _table([*keys, *shown], rows)]
    swept = f"The sweep replaces {', '.join(keys)}."
    return _page(summary, wording.sweep_verdict(summary), "", body, holdings, swept)


def training_page(
    summary: dict[str, Any],
    readings: Sequence[dict[str, Any]],
    holdings: Sequence[Holding],
    exposures: Sequence[float],
) -> str:
    rows = [
        [
            f"{trial['update']:,}" + " (kept)" * (trial == summary["best"]),
            *(f"{trial['loss']:.4f}", wording.money(trial["net_pnl"], "+")),
            *(f"{trial['t_statistic']:.1f}", f"{trial['fills']:,}"),
        ]
        for trial in summary["history"]
    ]
    body = [
        _chart(learning_curves(readings, summary["history"], exposures)),
        "<h2>Held-out bars</h2>",
        _table(["Update", "Loss", "Net profit", "t", "Fills"], rows),
    ]
    title = f"Training on {', '.join(summary['instruments'])}"
    outcome = "profit" if summary["beats_luck"] else ""
    held_out = f"Held out: {wording.span_covered(summary['validation'])}."
    units = (
        "Rewards and Q are in bar volatilities of the largest position. The loss is of the bars "
        "drawn, so it can rise as replay learns to draw the hard ones."
    )
    about = summary | summary["training"] | {"title": title}
    return _page(about, wording.training_verdict(summary), outcome, body, holdings, held_out, units)


def _page(
    summary: dict[str, Any],
    verdict: str,
    outcome: str,
    body: list[str],
    holdings: Sequence[Holding],
    *notes: str,
) -> str:
    per_year = summary.get("periods_per_year")
    assumptions = [
        *(wording.terms_in_force(holding) for holding in holdings),
        "A decision made at a bar's close executes in the next bar. Orders move no prices.",
        "A position still open at the end is marked at the last close and pays nothing to exit.",
        *([f"Ratios assume {per_year:,.0f} periods a year."] if per_year else []),
        *notes,
    ]
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(summary["title"]),
        span=escape(wording.span_covered(summary)),
        verdict=escape(verdict),
        outcome=outcome,
        warnings=_tagged("li", summary["warnings"]),
        body="\n".join(body),
        assumptions=_tagged("li", assumptions),
    )


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _chart(figure: Figure) -> str:
    import plotly.io

    config = {"displaylogo": False, "responsive": True, "modeBarButtons": [_TOOLS]}
    return plotly.io.to_html(figure, config, full_html=False, validate=False, div_id="chart")


def _figures(figures: Mapping[str, str]) -> str:
    items = (f"<div>{_tagged('dt', [k])}{_tagged('dd', [v])}</div>" for k, v in figures.items())
    return f"<dl>{''.join(items)}</dl>"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = "".join(f"<tr>{_tagged('td', row)}</tr>" for row in rows)
    return f'<table class="numbers"><tr>{_tagged("th", header)}</tr>{lines}</table>'


def _shares(branch: str, shares: dict[str, float]) -> str:
    rows = "".join(
        f'<tr><th>{escape(label)}</th><td class="track"><div style="width:{share:.2%}"></div></td>'
        f"<td>{share:.1%}</td></tr>"
        for label, share in shares.items()
    )
    return f"<table><caption>{_BRANCH_TITLES[branch]}</caption>{rows}</table>"
