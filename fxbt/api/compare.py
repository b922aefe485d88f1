"""`fxbt.compare`: set stored results side by side."""

from collections.abc import Sequence
from pathlib import Path

from fxbt.api.notices import warn
from fxbt.api.request import PathName
from fxbt.api.results import Comparison
from fxbt.api.tables import listed
from fxbt.core.errors import InputError
from fxbt.report.comparison import comparison_page
from fxbt.report.folder import write_files
from fxbt.report.outputs import claim_folder
from fxbt.study.comparison import STORED_FILES, compared, read_result

MAX_RESULTS = 50


def compare(results: Sequence[PathName], *, out: PathName | None = None) -> Comparison:
    """Set results side by side, and test whether each one's Sharpe ratio differs from the first's.

    The result has a `summary` dict, and the DataFrame `figures`.

    Args:
        results: The `out` folders of backtests, walk-forward tests, searches or paper sessions.
        out: A folder for a report with their curves. Without it, nothing is written.
    """
    folders = [Path(each).expanduser() for each in listed(results)]
    if not 2 <= len(folders) <= MAX_RESULTS:
        raise InputError(f"give from 2 to {MAX_RESULTS} results to compare")
    folder = None if out is None else Path(out).expanduser()
    if folder:
        claim_folder(folder, "compare", (own / name for own in folders for name in STORED_FILES))
    stored = list(map(read_result, folders))
    summary = compared(stored)
    warn(summary.warnings)
    if folder:
        write_files(folder, {}, comparison_page(summary, stored), summary)
    return Comparison(summary)
