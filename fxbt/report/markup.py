"""The building blocks of a page. Each escapes the text that it is given, and returns HTML."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from string import Template

from fxbt.core.remarks import FEW
from fxbt.engine.account import InstrumentContext
from fxbt.engine.summary_types import LedgerSummary
from fxbt.report import wording
from fxbt.report.charts import Figure


@dataclass(frozen=True)
class Heading:
    """What every page says first, whichever command made it."""

    title: str
    span: str
    verdict: str
    outcome: str  # the class that colours the verdict
    warnings: Sequence[str]
    periods_per_year: float | None = None


def document(
    heading: Heading,
    body: Sequence[str],
    contexts: Sequence[InstrumentContext],
    *notes: str,
) -> str:
    """Returns a whole page.

    The first part of `body` comes before the warnings, and `notes` are added to the assumptions.
    """
    from plotly.offline import get_plotlyjs

    per_year = heading.periods_per_year
    assumptions = [
        *wording.terms_of_all(contexts),
        "A decision made at a bar's close executes in the next bar. Orders move no prices.",
        "A position still open at the end is marked at the last close and pays nothing to exit.",
        *([f"Ratios assume {per_year:,.0f} periods a year."] if per_year else []),
        *notes,
    ]
    terms = list(map(wording.terms_in_force, contexts)) if len(contexts) > FEW else []
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(heading.title),
        span=escape(heading.span),
        verdict=escape(heading.verdict),
        outcome=heading.outcome,
        headline="".join(body[:1]),
        warnings=tagged("li", heading.warnings),
        body="\n".join(body[1:]),
        terms=folded("Each instrument's terms", f"<ul>{tagged('li', terms)}</ul>") if terms else "",
        assumptions=tagged("li", assumptions),
        plotly=get_plotlyjs(),
    )


def ledger_heading(summary: LedgerSummary, title: str, verdict: str, outcome: str) -> Heading:
    span = wording.span_covered(summary, summary.rolls)
    return Heading(title, span, verdict, outcome, summary.warnings, summary.periods_per_year)


def tagged(tag: str, texts: Iterable[str]) -> str:
    """Wraps each text in its own element."""
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def section(title: str, *parts: str, note: str = "") -> str:
    remark = f'<p class="note">{escape(note)}</p>' if note else ""
    return f"<section>{tagged('h2', [title])}{remark}{''.join(parts)}</section>"


def folded(summary: str, *parts: str) -> str:
    """Parts that are hidden until the reader opens them."""
    return f"<details>{tagged('summary', [summary])}{''.join(parts)}</details>"


def side_by_side(*parts: str) -> str:
    return f'<div class="pair">{"".join(parts)}</div>'


def chart(figure: Figure) -> str:
    # With no < in it, nothing in the figure can end the script element.
    content = json.dumps(figure, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return (
        f'<div class="chart" style="height:{figure["layout"]["height"]}px">'
        f'<script type="application/json">{content}</script></div>'
    )


def figures(shown: Mapping[str, str]) -> str:
    """Returns a definition list of named figures."""
    items = (f"<div>{tagged('dt', [k])}{tagged('dd', [v])}</div>" for k, v in shown.items())
    return f"<dl>{''.join(items)}</dl>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return framed(header, (tagged("td", row) for row in rows))


def framed(header: Sequence[str], rows_html: Iterable[str], kind: str = "numbers") -> str:
    """Returns a table of rows that are already HTML, and so are not escaped."""
    lines = "".join(f"<tr>{row}</tr>" for row in (tagged("th", header), *rows_html))
    return f'<div class="wide"><table class="{kind}">{lines}</table></div>'


def share_bars(caption: str, shares: Mapping[str, float]) -> str:
    """Returns a table with a horizontal bar for each share."""
    rows = "".join(
        f'<tr>{tagged("th", [name])}<td class="track"><div style="width:{share:.2%}"></div></td>'
        f"<td>{share:.1%}</td></tr>"
        for name, share in shares.items()
    )
    return f'<table class="shares">{tagged("caption", [caption])}{rows}</table>'
