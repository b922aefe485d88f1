"""Reads an Excel workbook, by turning its sheet of market data into delimited text."""

import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from fxbt.core.errors import InputError
from fxbt.data.readers.compression import check_expansion
from fxbt.data.readers.delimited import HEAD_LINES, as_text, text_chunks
from fxbt.data.readers.sources import ZIP_ERRORS, File
from fxbt.data.readers.table_chunk import TableChunk, check_width

MAX_CELLS = 50_000_000


def workbook_chunks(
    file: File, source: int, names: Sequence[str], warn: Callable[[str], None]
) -> Iterator[TableChunk]:
    """The rows of the one sheet that holds market data. Their line numbers are the sheet's."""
    import openpyxl

    try:
        with file.open() as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not read
            members = zipfile.ZipFile(stream).infolist()
            check_expansion(sum(m.file_size for m in members), stream.seek(0, 2), file)
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            found = [sheet for sheet in sheets if _is_market_data(sheet, source, names)]
            if len(found) > 1:
                titles = ", ".join(sheet.title for sheet in found)
                raise InputError(f"{file}: has market data in the sheets {titles}; keep one")
            if found and len(sheets) > 1:
                warn(f"was read from its sheet {found[0].title}")
            text = _text((found or sheets)[0], None, str(file))
    except InputError:
        raise
    except (*ZIP_ERRORS, LookupError, SyntaxError, TypeError) as error:
        raise InputError(f"{file}: the workbook is damaged: {error}") from None
    return text_chunks(iter([text]), source, names)


def _is_market_data(sheet: Any, source: int, names: Sequence[str]) -> bool:
    head = _text(sheet, HEAD_LINES, names[source])
    try:
        return any(text_chunks(iter([head]), source, names))
    except InputError:
        return False


def _text(sheet: Any, most_rows: int | None, name: str) -> bytes:
    sheet.reset_dimensions()  # a sheet may claim any size
    rows, width = [], 2
    for cells in islice(sheet.iter_rows(values_only=True), most_rows):
        rows.append(row := list(cells))
        while row and row[-1] is None:
            row.pop()
        check_width(width := max(width, len(row)), name)
        if width * len(rows) > MAX_CELLS:
            raise InputError(f"{name}: has more than {MAX_CELLS:,} cells; save it as CSV")
    return as_text(row + [None] * (width - len(row)) for row in rows)
