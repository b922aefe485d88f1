"""The files that a backtest leaves in its --out folder."""

import json
from pathlib import Path
from typing import Any

import pyarrow.parquet

from fxbt.engine.results import Results
from fxbt.files import replacing
from fxbt.report.page import render_report

REPORT_FILE = "report.html"


def write_results(folder: Path, results: Results, summary: dict[str, Any]) -> None:
    names = ("fills.csv", "equity.parquet", REPORT_FILE, "summary.json")
    with replacing(*(folder / name for name in names)) as (fills, equity, report, figures):
        results.write_fills(fills)
        pyarrow.parquet.write_table(results.equity_table(), equity)
        report.write_text(render_report(results, summary), encoding="utf-8", errors="replace")
        figures.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
