"""The sentences, tables and page of `fxbt compare`."""

from collections.abc import Sequence
from html import escape
from itertools import cycle
from typing import Any

from fxbt.core.numbers import beside
from fxbt.core.remarks import some_of
from fxbt.engine.metrics import drawdowns
from fxbt.report import markup
from fxbt.report.charts import INK, SERIES, Figure, layout, log_scale, time_line
from fxbt.report.wording import counted, money, number
from fxbt.study.comparison import ComparisonSummary, Difference, StoredResult
from fxbt.study.verdict import MIN_PERIODS

SIGNIFICANCE = 0.05
SHOWN_SETTINGS = 20


def verdicts(summary: ComparisonSummary) -> list[str]:
    return [_verdict(difference, summary.results[0].name) for difference in summary.differences]


def _verdict(difference: Difference, first: str) -> str:
    name, p_value, interval = difference.name, difference.p_value, difference.sharpe_interval
    if p_value is None or interval is None or difference.sharpe is None:
        shared = counted(difference.periods, "period")
        return (
            f"{name} cannot be tested against {first}: they share {shared} of the "
            f"{MIN_PERIODS} needed, or one was ruined."
        )
    found = "cannot be told from"
    if p_value < SIGNIFICANCE:
        found = "did better than" if difference.sharpe > 0 else "did worse than"
    return (
        f"{name} {found} {first}: its Sharpe ratio differs by {difference.sharpe:+.2f} "
        f"(95% interval {interval[0]:+.2f} to {interval[1]:+.2f}, "
        f"p = {beside(p_value, SIGNIFICANCE, 3)})."
    )


def figure_rows(summary: ComparisonSummary) -> list[list[str]]:
    """A header, and then a row for each figure."""
    columns = [
        {
            "": own.name,
            "From": own.start[:10],
            "To": own.end[:10],
            "Net profit": money(own.net_pnl, "+"),
            "Yearly return": number(own.annual_return, "+.2%"),
            "Yearly volatility": number(own.annual_volatility, ".2%"),
            "Sharpe": number(own.sharpe, ".2f"),
            "Max drawdown": f"{own.max_drawdown:.2%}",
            "Fills": f"{own.fills:,}",
        }
        for own in summary.results
    ]
    return [[name, *(column[name] for column in columns)] for name in columns[0]]


def setting_rows(summary: ComparisonSummary) -> list[list[str]]:
    """A row for what was run, and for each of the first settings that differ."""

    def shown(value: Any) -> str:
        return (
            some_of(value) if isinstance(value, list) else "unset" if value is None else str(value)
        )

    rows = [[key, *map(shown, values)] for key, values in summary.settings.items()]
    rows.sort(key=lambda row: row[0].startswith("portfolio."))
    if (more := len(rows) - SHOWN_SETTINGS) > 0:
        rows[SHOWN_SETTINGS:] = [
            [f"and {more:,} more, in the summary", *[""] * len(summary.results)]
        ]
    titles = [own.title for own in summary.results]
    return [["Run", *titles], *rows] if len(set(titles)) > 1 else rows


def comparison_page(summary: ComparisonSummary, results: Sequence[StoredResult]) -> str:
    header, *figures = figure_rows(summary)
    body = [markup.table(header, figures), markup.chart(_curves(results))]
    if settings := setting_rows(summary):
        body.append(markup.section("What differs", markup.table(header, settings)))
    span = counted(len(results), "result")
    heading = markup.Heading("Comparison", span, " ".join(verdicts(summary)), "", summary.warnings)
    test = (
        "Each result is tested against the first by a block bootstrap of their returns on the same "
        "dates. A p-value is multiplied by the number of tests, and knows of no other tries."
    )
    return markup.document(heading, body, [], test)


def _curves(results: Sequence[StoredResult]) -> Figure:
    data, growths = [], [result.equity / result.equity[0] for result in results]
    for result, growth, colour in zip(results, growths, cycle((INK, *SERIES))):
        name = escape(result.figures.name, quote=False)
        data.append(time_line(name, result.close_ns, growth, "y", colour, legendgroup=name))
        data.append(
            time_line(name, result.close_ns, -drawdowns(growth), "y2", colour, legendgroup=name)
        )
    scale, switch = log_scale(growths)
    axes = {
        "xaxis": {"type": "date", "anchor": "y2"},
        "yaxis": {"title": {"text": "Equity over cash"}, "domain": [0.3, 1], "type": scale},
        "yaxis2": {"title": {"text": "Drawdown"}, "domain": [0, 0.24], "tickformat": ".2~%"},
    }
    return {"data": data, "layout": layout(560, hovermode="x unified", updatemenus=switch, **axes)}
