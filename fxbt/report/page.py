"""A backtest as one HTML file that opens with no network."""

from html import escape
from pathlib import Path
from string import Template
from typing import Any

from fxbt.engine.results import Results
from fxbt.report import wording
from fxbt.report.charts import history_figure

# Listed, because the default set has a button that shares the chart online.
_TOOLS = ["zoom2d", "pan2d", "resetScale2d", "toImage"]
_BRANCH_TITLES = {
    "position": "Position held, share of bars",
    "exposure": "Exposure chosen, share of bars",
    "order": "Order type, share of orders",
    "urgency": "Offset, share of limit and ioc orders",
}


def render_report(results: Results, summary: dict[str, Any]) -> str:
    import plotly.io

    chart = plotly.io.to_html(
        history_figure(results),
        config={"displaylogo": False, "responsive": True, "modeBarButtons": [_TOOLS]},
        include_plotlyjs=True,
        full_html=False,
        validate=False,
        div_id="history",
    )
    figures = wording.headline_figures(summary).items()
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(f"{summary['strategy']} on {summary['instrument']['symbol'] or 'your data'}"),
        span=escape(wording.span_covered(summary)),
        verdict=escape(wording.backtest_verdict(summary)),
        outcome=summary["outcome"],
        warnings="".join(f"<li>{escape(warning)}</li>" for warning in summary["warnings"]),
        figures="".join(f"<div><dt>{k}</dt><dd>{escape(value)}</dd></div>" for k, value in figures),
        chart=chart,
        shares="".join(_shares(*branch) for branch in summary["action_shares"].items()),
        terms=escape(wording.terms_in_force(results.settings)),
        periods=f"{summary['periods_per_year']:,.0f}",
        sha256=summary["ledger_sha256"],
    )


def _shares(branch: str, shares: dict[str, float]) -> str:
    rows = "".join(
        f'<tr><th>{escape(label)}</th><td class="track"><div style="width:{share:.2%}"></div></td>'
        f"<td>{share:.1%}</td></tr>"
        for label, share in shares.items()
    )
    return f"<table><caption>{_BRANCH_TITLES[branch]}</caption>{rows}</table>"
