"""The files that a backtest or a sweep leaves in its --out folder."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fxbt.engine.account import Holding
from fxbt.engine.results import Results
from fxbt.files import replacing
from fxbt.report.page import backtest_page, sweep_page

REPORT_FILE = "report.html"


def write_backtest(
    folder: Path,
    results: Results,
    summary: dict[str, Any],
    more: Mapping[str, pa.Table] | None = None,
) -> None:
    tables = {
        **(more or {}),
        "fills.csv": results.fills_table(),
        "trades.csv": results.trades_table(),
        "interventions.csv": results.interventions_table(),
        "equity.parquet": results.equity_table(),
    }
    write_files(folder, tables, backtest_page(results, summary), summary)


def write_sweep(
    folder: Path, table: pa.Table, summary: dict[str, Any], holdings: Sequence[Holding]
) -> None:
    write_files(folder, {"results.parquet": table}, sweep_page(table, summary, holdings), summary)


def write_files(
    folder: Path, tables: Mapping[str, pa.Table], page: str, summary: dict[str, Any]
) -> None:
    names = (*tables, REPORT_FILE, "summary.json")
    with replacing(*(folder / name for name in names)) as (*drafts, report, figures):
        for (name, table), draft in zip(tables.items(), drafts, strict=True):
            (_write_csv if name.endswith(".csv") else pyarrow.parquet.write_table)(table, draft)
        report.write_text(page, encoding="utf-8", errors="replace")
        figures.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _write_csv(table: pa.Table, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(table.column_names)
        writer.writerows(zip(*map(_cells, table.columns), strict=True))


def _cells(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        time_ns = column.cast(pa.int64()).to_numpy()
        times = time_ns.view("M8[ns]").astype("M8[ns]" if np.any(time_ns % 10**9) else "M8[s]")
        return list(np.datetime_as_string(times, timezone="UTC"))
    values = column.to_pylist()
    if not pa.types.is_string(column.type):
        return values
    # A spreadsheet would run text that starts like a formula.
    return [f"'{v}" if v.lstrip().startswith(("=", "+", "-", "@")) else v for v in values]
