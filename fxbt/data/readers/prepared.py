"""Reads the Parquet file of `fxbt data prepare`. docs/guides/data.md specifies it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct, field

from fxbt.configs.bar_rule import bar_rule
from fxbt.configs.settings import Instrument
from fxbt.core.clock import LATEST_NS
from fxbt.core.errors import FormatError, InputError
from fxbt.core.formats import StoredFormat
from fxbt.data.books import RAW_BOOK, RAW_BOOK_NUMBERS
from fxbt.data.market import instrument_layer
from fxbt.data.raw_bars import PRICES, BarSpec, FormatInfo, RawBars, refuse
from fxbt.data.readers.table_chunk import TableChunk

PREPARED_FORMAT = StoredFormat("its metadata is damaged")
METADATA_KEY = b"fxbt"
OWN_COLUMNS = (
    "timestamp",
    *PRICES,
    "volume",
    "symbol",
    "close_time",
    "roll_gap",
    "roll_open",
    "book",
)


class PreparedMetadata(Struct, frozen=True):
    """What a prepared file says of its market, as JSON in the Parquet metadata."""

    version: int
    instrument: Instrument
    known_contract: str
    bar_spec: BarSpec = field(name="making")
    bar_ns: Annotated[int, Meta(ge=1, le=2**62)] | None  # for bars that are cut by time


def is_prepared(names: Sequence[str]) -> bool:
    """Whether a table is a prepared file.

    It goes by the columns, since pandas drops the metadata of a file that it saves again.
    """
    return {"close_time", "roll_gap", "roll_open"} <= set(names)


def as_prepared(rows: RawBars, chunk: TableChunk) -> RawBars:
    """Adds a prepared file's close times, rolls, books and instrument to its plain bars."""
    closes = chunk.cells(chunk.names.index("close_time"))
    try:
        if not pa.types.is_timestamp(closes.type):
            closes = closes.cast(pa.timestamp("ns", "UTC"))
        close_ns = closes.cast(pa.timestamp("ns", closes.type.tz)).cast(pa.int64()).fill_null(0)
        stated = {"close_ns": close_ns.to_numpy()}
        stated |= {name: rows.extra[name] for name in ("roll_gap", "roll_open")}
        if "book" in chunk.names:
            lists = chunk.cells(chunk.names.index("book")).cast(
                pa.list_(pa.float64(), RAW_BOOK_NUMBERS)
            )
            numbers = lists.flatten().to_numpy(zero_copy_only=False)
            stated["books"] = (
                np.array(numbers).reshape(len(rows), -1).view(RAW_BOOK).reshape(len(rows))
            )
    except (pa.ArrowException, KeyError, ValueError):
        raise InputError(
            f"{chunk.source}: close_time, roll_gap, roll_open or book is not as "
            "fxbt data prepare wrote it; keep such a file as Parquet"
        ) from None
    is_after = (rows.stamp_ns < stated["close_ns"]) & (stated["close_ns"] < LATEST_NS)
    refuse(~is_after, rows.locate, lambda _: "close_time is not after timestamp")
    extra = {name: values for name, values in rows.extra.items() if name not in OWN_COLUMNS}
    metadata = _metadata_of(chunk)
    bar_spec = metadata.bar_spec if metadata else BarSpec()
    latency_ms = (bar_spec.latency_ms or 0.0) if "books" in stated else None
    bar_spec = BarSpec(bar_spec.bars, bar_spec.price, latency_ms, bar_spec.regular_hours)
    rows = replace(
        rows, extra=extra, stated=stated, format_info=FormatInfo(stamp="open", bar_spec=bar_spec)
    )
    if not metadata:
        return rows
    spec = instrument_layer(metadata.instrument)
    del spec["instrument.symbol"]
    return replace(
        rows,
        format_info=FormatInfo(
            metadata.bar_ns, "open", bar_spec, known_contract=metadata.known_contract
        ),
        specs=dict.fromkeys(rows.symbols, spec),
    )


def _metadata_of(chunk: TableChunk) -> PreparedMetadata | None:
    if not (text := (chunk.table.schema.metadata or {}).get(METADATA_KEY)):
        return None
    metadata = PREPARED_FORMAT.decode(text, PreparedMetadata, chunk.source)
    try:
        bar_rule(metadata.bar_spec.bars)
    except InputError as error:
        raise FormatError(f"{chunk.source}: {PREPARED_FORMAT.damaged}: {error}") from None
    return metadata
