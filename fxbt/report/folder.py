"""The files that a backtest or a sweep leaves in its --out folder."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from msgspec import Struct

from fxbt.core.files import make_folder, replacing
from fxbt.core.summaries import as_json
from fxbt.engine.account import InstrumentContext
from fxbt.engine.results import Results
from fxbt.engine.summary_types import BacktestSummary, SweepSummary
from fxbt.report.outputs import SUMMARY_FILE, remove_earlier_result, report_name, spare_strangers
from fxbt.report.page import backtest_page, sweep_page
from fxbt.report.sampling import ReportSample
from fxbt.report.sections import BacktestView


def write_backtest(
    folder: Path,
    results: Results,
    summary: BacktestSummary,
    samples: Sequence[ReportSample],
    more: Mapping[str, pa.Table] | None = None,
) -> None:
    page = backtest_page(results, summary, samples)
    write_files(folder, {**(more or {}), **ledger_tables(results)}, page, summary)


def ledger_tables(results: Results) -> dict[str, pa.Table]:
    return {
        "fills.csv": results.fills_table(),
        "trades.csv": results.trades_table(),
        "interventions.csv": results.interventions_table(),
        "equity.parquet": results.equity_table(),
    }


def write_sweep(
    folder: Path,
    table: pa.Table,
    summary: SweepSummary,
    contexts: Sequence[InstrumentContext],
    best: BacktestView | None,
) -> None:
    page = sweep_page(table, summary, contexts, best)
    write_files(folder, {"results.parquet": table}, page, summary)


def write_files(
    folder: Path, files: Mapping[str, pa.Table | bytes], page: str, summary: Struct
) -> None:
    """Writes the files, the report and the summary, in place of the whole of any earlier result.

    All are drafted first, so a failed write leaves that result as it was.
    """
    make_folder(folder)
    names = (*files, report_name(folder), SUMMARY_FILE)
    with replacing(*(folder / name for name in names)) as (*drafts, report, figures):
        for (name, content), draft in zip(files.items(), drafts, strict=True):
            if isinstance(content, bytes):
                draft.write_bytes(content)
            elif name.endswith(".csv"):
                _write_csv(content, draft)
            else:
                with draft.open("wb") as file:  # Arrow takes only names that are UTF-8
                    pyarrow.parquet.write_table(content, file)
        report.write_text(page, encoding="utf-8", errors="replace")
        figures.write_text(as_json(summary) + "\n", encoding="utf-8")
        # The folder was claimed before the work began, and may have changed since.
        spare_strangers(folder / name for name in names)
        remove_earlier_result(folder, names)


def _write_csv(table: pa.Table, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(table.column_names)
        writer.writerows(zip(*map(_cells, table.columns), strict=True))


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Returns a column's values as they are written to CSV."""
    if pa.types.is_timestamp(column.type):
        time_ns = column.cast(pa.int64()).to_numpy()
        times = time_ns.view("M8[ns]").astype("M8[ns]" if np.any(time_ns % 10**9) else "M8[s]")
        return list(np.datetime_as_string(times, timezone="UTC"))
    values = column.to_pylist()
    if not pa.types.is_string(column.type):
        return values
    # A spreadsheet would run text that starts like a formula.
    return [f"'{v}" if v and v.lstrip().startswith(("=", "+", "-", "@")) else v for v in values]
