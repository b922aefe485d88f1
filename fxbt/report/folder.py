"""The files that a backtest or a sweep leaves in its --out folder."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
from msgspec import Struct

from fxbt.core.files import make_folder, replacing
from fxbt.core.summaries import as_json
from fxbt.engine.account import InstrumentContext
from fxbt.engine.results import Results
from fxbt.engine.summary_types import BacktestSummary, SweepSummary
from fxbt.report.csv_files import write_csv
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
    page = partial(backtest_page, results, summary, samples)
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
    folder: Path,
    files: Mapping[str, pa.Table | bytes],
    page: str | Callable[[], str],
    summary: Struct,
) -> None:
    """Writes the files, the report and the summary, in place of the whole of any earlier result.

    All are drafted first, so a failed write leaves that result as it was. If `page` is a
    function, it runs while the tables are written.
    """
    make_folder(folder)
    names = (*files, report_name(folder), SUMMARY_FILE)
    with replacing(*(folder / name for name in names)) as (*drafts, report, figures):
        with ThreadPoolExecutor(1) as helper:
            written = helper.map(_write_file, files, files.values(), drafts)
            text = page() if callable(page) else page
            list(written)
        report.write_text(text, encoding="utf-8", errors="replace")
        figures.write_text(as_json(summary) + "\n", encoding="utf-8")
        # The folder was claimed before the work began, and may have changed since.
        spare_strangers(folder / name for name in names)
        remove_earlier_result(folder, names)


def _write_file(name: str, content: pa.Table | bytes, draft: Path) -> None:
    if isinstance(content, bytes):
        draft.write_bytes(content)
    elif name.endswith(".csv"):
        write_csv(content, draft)
    else:
        with draft.open("wb") as file:  # Arrow takes only names that are UTF-8
            pyarrow.parquet.write_table(content, file)
