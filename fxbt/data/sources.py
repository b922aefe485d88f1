"""Finds the user's files, unpacks them, and hands each to its reader by content, not by name."""

import glob
import io
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fxbt.configs.settings import Data
from fxbt.data.columns import extra_column
from fxbt.data.databento import is_dbn, read_dbn
from fxbt.data.delimited import read_delimited
from fxbt.data.rows import PRICES, Rows, joined, refuse
from fxbt.data.tables import rows_from_table
from fxbt.errors import InputError
from fxbt.files import read_bytes

# What is taken from a folder or a zip. A file that is named outright may be called anything.
SUFFIXES = (".dbn", ".csv", ".tsv", ".txt", ".parquet", ".pq", ".feather", ".arrow", ".zip")
_CODECS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd", b"\x1f\x8b": "gzip"}


@dataclass(frozen=True)
class Table:
    """Bars that are in memory already."""

    content: pa.Table
    name: str = "table"

    def __str__(self) -> str:
        return f"the {self.name}"


Source = Path | Table


def is_table(item: object) -> bool:
    return hasattr(item, "__arrow_c_stream__")


def find_sources(data: Sequence[Any]) -> list[Source]:
    """Files, folders and globs, and pandas, Polars or Arrow tables."""
    for item in data:
        if not (is_table(item) or isinstance(item, str | PathLike)):
            raise InputError(f"data is a path or a table, not a {type(item).__name__}")
    tables = [_as_table(item) for item in data if is_table(item)]
    names = [item for item in data if not is_table(item)]
    return [*tables, *(find_files(names) if names or not tables else [])]


def _as_table(item: Any) -> Table:
    try:
        # Arrow takes only text as a pandas column's name; yfinance gives (field, ticker) pairs.
        if getattr(getattr(item, "columns", None), "nlevels", 1) > 1:
            item = item.set_axis(item.columns.get_level_values(0), axis=1)
        return Table(pa.table(item))
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"the table cannot be read: {error}") from None


def find_files(data: Iterable[str | Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for item in data:
        path = Path(item).expanduser()
        matches = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)
        files = []
        for match in sorted(map(Path, matches)):
            if match.is_dir():
                files += [file for file in sorted(match.iterdir()) if _is_data(file.name)]
            else:
                files.append(match)
        if not files:
            cause = "holds no data files" if path.is_dir() else "no such file"
            raise InputError(f"{item}: {cause}")
        found |= {file.resolve(): file for file in files}
    if not found:
        raise InputError("no data files were given")
    return list(found.values())


def read_rows(paths: Sequence[Source], data: Data, extra: Sequence[str] | None = ()) -> Rows:
    """Every bar in the files. `extra` names more columns to read; None takes all numeric ones."""
    parts = [_read_file(path, data, extra) for path in paths]
    parts = [replace(part, stamp=part.stamp or data.stamp) for part in parts]
    for path, part in zip(paths, parts, strict=True):
        if part.stamp != parts[0].stamp:
            raise InputError(f"{path} stamps bars at the {part.stamp}, unlike {paths[0]}")
    return joined(parts)


def priced(rows: Rows) -> Rows:
    """Some vendors write a row with no prices for a holiday. Half a bar is damage."""
    absent = np.isnan(rows.prices)
    empty = np.all(absent, axis=0)
    refuse(
        absent.any(axis=0) & ~empty,
        rows.locate,
        lambda row: f"the {PRICES[int(absent[:, row].argmax())]} price is missing",
    )
    if empty.all():
        raise InputError(f"{rows.locate(0)}: neither this bar nor any other has prices")
    rows.warn(empty, "have no prices and were skipped")
    return rows.take(~empty) if empty.any() else rows


def _is_data(name: str) -> bool:
    base = name.rpartition("/")[2].lower().removesuffix(".zst").removesuffix(".gz")
    # Databento puts a symbology table in each download.
    return base.endswith(SUFFIXES) and not base.startswith((".", "symbology.", "readme"))


def _unpacked(path: Path) -> bytes:
    content = read_bytes(path)
    try:
        if content.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                members = [name for name in archive.namelist() if _is_data(name)]
                # A .txt beside a .csv is the vendor's notes.
                members = [name for name in members if not name.endswith(".txt")] or members
                if len(members) != 1:
                    raise InputError(
                        f"{path}: a zip must hold one data file, not {len(members)}; "
                        "unzip it, or save a workbook as CSV"
                    )
                content = archive.read(members[0])
        for magic, codec in _CODECS.items():
            if content.startswith(magic):
                return bytes(pa.input_stream(pa.py_buffer(content), compression=codec).read())
    except InputError:
        raise
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: the archive is damaged or cut off: {error}") from None
    return content


def _read_file(path: Source, data: Data, extra: Sequence[str] | None) -> Rows:
    if isinstance(path, Table):
        return rows_from_table(path.content, str(path), None, data, extra)
    content, name = _unpacked(path), str(path)
    if is_dbn(content):
        for wanted in extra or ():
            extra_column([], wanted, name)
        return read_dbn(content, name)
    if content.startswith((b"PAR1", b"ARROW1")):
        return rows_from_table(_columnar(content, name), name, None, data, extra)
    table, lines, has_header = read_delimited(content, name)
    rows = rows_from_table(table, name, lines, data, extra)
    if not has_header:
        if rows.inconsistent().mean() > 0.05:
            raise InputError(f"{name}: has no header and is not open, high, low, close; add one")
        rows.warnings.append(f"{name} has no header: read as time, open, high, low, close, volume")
    return rows


def _columnar(content: bytes, name: str) -> pa.Table:
    import pyarrow.ipc
    import pyarrow.parquet

    try:
        if content.startswith(b"PAR1"):
            table = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
        else:
            table = pyarrow.ipc.open_file(pa.BufferReader(content)).read_all()
        table.validate(full=True)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{name}: is damaged or cut off: {str(error).splitlines()[0]}") from None
    return table
