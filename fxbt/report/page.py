"""A backtest, a sweep or a training run as one HTML file that opens with no network."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from fxbt.engine.account import InstrumentContext
from fxbt.report import markup, wording
from fxbt.report.charts import heat_map, history_figure
from fxbt.report.curves import learning_curves
from fxbt.report.markup import chart, document, section
from fxbt.report.sections import BacktestView, details

BUY_AND_HOLD = "Buy and hold takes the largest position, with the same costs and no risk rules."


def backtest_page(shown: BacktestView) -> str:
    summary = shown.summary
    body = [markup.figures(wording.headline_figures(summary)), chart(history_figure(shown.results))]
    if "paper" in summary:
        body.append(section("The feed", markup.figures(wording.session_figures(summary["paper"]))))
    return document(
        summary,
        wording.backtest_verdict(summary),
        summary["outcome"],
        body + details(shown),
        shown.results.contexts,
        BUY_AND_HOLD,
        f"Ledger SHA-256: {summary['ledger_sha256']}",
    )


def empty_page(summary: dict[str, Any]) -> str:
    return document(summary, wording.backtest_verdict(summary), summary["outcome"], [], [])


def sweep_page(
    table: pa.Table,
    summary: dict[str, Any],
    contexts: Sequence[InstrumentContext],
    best: BacktestView | None,
) -> str:
    keys, leading = summary["keys"], table.sort_by([("sharpe", "descending")])[:10].to_pylist()
    shown = ("Sharpe", "Net profit", "Max drawdown", "Fills")
    rows = [
        [*(str(run[key]) for key in keys), *map(wording.run_figures(run).__getitem__, shown)]
        for run in leading
    ]
    body = [
        markup.figures(wording.headline_figures(best.summary)) if best else "",
        chart(heat_map(table, keys)),
        section("Best runs", markup.table([*keys, *shown], rows)),
    ]
    if best:
        note = "It was chosen on these same bars, so it flatters. All below is of this run."
        body += [section("The best run", chart(history_figure(best.results)), note=note)]
        body += details(best)
    swept = f"The sweep replaces {', '.join(keys)}."
    return document(
        summary, wording.sweep_verdict(summary), "", body, contexts, swept, BUY_AND_HOLD
    )


def training_page(
    summary: dict[str, Any],
    readings: Sequence[dict[str, Any]],
    contexts: Sequence[InstrumentContext],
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
        "",
        chart(learning_curves(readings, summary["history"], exposures)),
        section(
            "Held-out bars", markup.table(["Update", "Loss", "Net profit", "t", "Fills"], rows)
        ),
    ]
    title = f"Training on {', '.join(summary['instruments'])}"
    outcome = "profit" if summary["beats_luck"] else ""
    held_out = f"Held out: {wording.span_covered(summary['validation'])}."
    units = (
        "Rewards and Q are in bar volatilities of the largest position. The loss is of the bars "
        "drawn, so it can rise as replay learns to draw the hard ones."
    )
    about = summary | summary["training"] | {"title": title}
    return document(
        about, wording.training_verdict(summary), outcome, body, contexts, held_out, units
    )
