"""Parquet and Feather files, and tables in memory, a part at a time."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
import pyarrow as pa

from fxbt.core.errors import InputError
from fxbt.data.locations import first_origin
from fxbt.data.readers.compression import blocks, check_expansion, is_packed
from fxbt.data.readers.sources import File
from fxbt.data.readers.table_chunk import TableChunk, check_width

PARQUET, FEATHER = b"PAR1", b"ARROW1"
CHUNK_CELLS = 1 << 19


def table_chunks(
    parts: Iterable[pa.Table], source: int, names: Sequence[str]
) -> Iterator[TableChunk]:
    """Cuts tables into chunks of at most CHUNK_CELLS cells, numbering their rows."""
    origin = first_origin(source, "row") + 1
    for part in parts:
        check_width(part.num_columns, names[source])
        rows = _chunk_rows(part.num_columns)
        for first in range(0, len(part), rows):
            table = part.slice(first, rows)
            yield TableChunk(table, origin + first + np.arange(len(table)), names)
        origin += len(part)


def columnar_parts(file: File, head: bytes) -> Iterator[pa.Table]:
    """The record batches of a Parquet or Feather file. `head` is the start of its content."""
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        size, rows, unpacked_bytes = stream.seek(0, os.SEEK_END), 0, 0
        if is_packed(file):
            # Both formats keep their index at the end.
            stream = stack.enter_context(tempfile.TemporaryFile())
            stream.writelines(blocks(file))
        try:
            for part in _parquet(stream, size, file) if head[:4] == PARQUET else _feather(stream):
                part.validate(full=True)
                rows, unpacked_bytes = rows + len(part), unpacked_bytes + part.nbytes
                if head[:4] != PARQUET:
                    check_expansion(max(8 * rows, unpacked_bytes), size, file)
                table = pa.Table.from_batches([part])
                _ = table.column_names  # decoded here, where damage to them is reported
                yield table
        except InputError:
            raise
        except (OSError, ValueError, pa.ArrowException) as error:
            cause = (str(error).splitlines() or [type(error).__name__])[0]
            raise InputError(f"{file}: is damaged or cut off: {cause}") from None


def _chunk_rows(columns: int) -> int:
    return max(1, CHUNK_CELLS // max(1, columns))


def _parquet(stream: IO[bytes], size: int, file: File) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet

    # Arrow's own buffering would hold on to every row group that it has read.
    parquet = pyarrow.parquet.ParquetFile(
        stream, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
    )
    metadata = parquet.metadata
    check_width(metadata.num_columns, str(file))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    # Runs of one value take almost no bytes even when unpacked, so rows count too.
    check_expansion(sum(max(g.total_byte_size, 8 * g.num_rows) for g in groups), size, file)
    for part in parquet.iter_batches(_chunk_rows(metadata.num_columns), use_threads=False):
        yield part.replace_schema_metadata(parquet.schema_arrow.metadata)


def _feather(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    import pyarrow.ipc

    reader = pyarrow.ipc.open_file(stream, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
    return (reader.get_batch(index) for index in range(reader.num_record_batches))
