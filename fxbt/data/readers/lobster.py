"""Reads LOBSTER's pair of files: messages, and the book after each.

Their names hold the symbol and the date, so this format alone is recognised by name.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fxbt.core.arrays import Floats
from fxbt.core.errors import InputError
from fxbt.data.events import EVENT, TRADE, EventCapabilities, Events
from fxbt.data.locations import first_origin
from fxbt.data.readers.compression import blocks
from fxbt.data.readers.lines import decoded, whole_lines
from fxbt.data.readers.sources import File, Source
from fxbt.data.sessions import SECOND_NS
from fxbt.kernels.records import BOOK_DEPTH

_NAME = re.compile(r"(.+)_(\d{4}-\d\d-\d\d)_(\d+_\d+)_(message|orderbook)_(\d+)\.csv(\.\w+)?")
_PRICE_SCALE, _NO_PRICE = 10_000, 9_999_999_999
_EXECUTIONS, _AUCTION = (4, 5), 6


def name_parts(source: Source) -> tuple[str, ...] | None:
    """The symbol, date, hours, role and depth in the name of a file of LOBSTER's, or None."""
    if not isinstance(source, File):
        return None
    found = _NAME.fullmatch((source.member or source.name).rpartition("/")[2])
    return found.groups()[:5] if found else None


def lobster_events(sources: Sequence[Source], index: int) -> Iterator[Events]:
    """The events of a message file. A file of books gives none, as it is read with its messages."""
    own = sources[index]
    symbol, date, hours, role, depth = name_parts(own) or ()
    wanted = symbol, date, hours, "orderbook" if role == "message" else "message", depth
    partner = next((source for source in sources if name_parts(source) == wanted), None)
    if not (isinstance(own, File) and isinstance(partner, File)):
        raise InputError(f"{own}: is half of LOBSTER's pair; give its {wanted[3]} file too")
    if role != "message":
        return
    try:
        # Clocks change before any session opens, so the day is counted back from noon.
        noon = datetime.fromisoformat(f"{date}T12").replace(tzinfo=ZoneInfo("America/New_York"))
    except ValueError:
        raise InputError(f"{own}: its name has no real date") from None
    midnight_ns, origin = (int(noon.timestamp()) - 12 * 3600) * SECOND_NS, first_origin(index) + 1
    books, waiting = _numbers(partner, 4 * int(depth)), np.zeros((0, 4 * int(depth)))
    for messages in _numbers(own, 6):
        while len(waiting) < len(messages) and (more := next(books, None)) is not None:
            waiting = np.r_[waiting, more]
        if len(waiting) < len(messages):
            raise InputError(f"{partner}: has fewer rows than {own}")
        shown, waiting = np.split(waiting, [len(messages)])
        yield _events(messages, shown, symbol, midnight_ns, origin)
        origin += len(messages)
    if len(waiting) or next(books, None) is not None:
        raise InputError(f"{partner}: has more rows than {own}")


def _events(messages: Floats, books: Floats, symbol: str, midnight_ns: int, origin: int) -> Events:
    seconds, kinds, _, sizes, prices, directions = messages.T
    records, is_execution = np.zeros(len(messages), EVENT), np.isin(kinds, _EXECUTIONS)
    is_trade = (is_execution | (kinds == _AUCTION)) & (sizes > 0)
    records["time_ns"] = midnight_ns + np.rint(seconds * SECOND_NS).astype(np.int64)
    records["origin"], records["shows_book"] = origin + np.arange(len(messages)), 1
    records["action"] = np.where(is_trade, TRADE, 0)
    records["price"] = np.where(is_trade, prices / _PRICE_SCALE, np.nan)
    records["size"] = np.where(is_trade, sizes, 0)
    # The direction is the resting order's, and the aggressor is on the other side.
    records["side"] = np.where(is_execution, -np.sign(directions), 0)
    # Each level is the ask's price and size, and then the bid's.
    levels = books.reshape(len(books), -1, 2, 2)[:, :BOOK_DEPTH, ::-1].transpose(0, 2, 1, 3).copy()
    levels[..., 0] = np.where(
        abs(levels[..., 0]) < _NO_PRICE, levels[..., 0] / _PRICE_SCALE, np.nan
    )
    depth = levels.shape[2]
    capabilities = EventCapabilities("book" if depth > 1 else "quotes", depth, True, True, True)
    return Events(capabilities, records, levels, [symbol])


def _numbers(file: File, width: int) -> Iterator[Floats]:
    """The first `width` columns of a file, a block at a time."""
    kinds = {f"f{column}": pa.float64() for column in range(width)}
    with closing(blocks(file)) as content:
        for text in filter(bytes.strip, whole_lines(decoded(content, str(file)), str(file))):
            try:
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(text),
                    pyarrow.csv.ReadOptions(autogenerate_column_names=True, use_threads=False),
                    convert_options=pyarrow.csv.ConvertOptions(
                        column_types=kinds, include_columns=list(kinds), null_values=[]
                    ),
                )
            except pa.ArrowException as error:
                raise InputError(f"{file}: is not {width} columns of numbers: {error}") from None
            yield np.column_stack([column.to_numpy() for column in table.columns])
