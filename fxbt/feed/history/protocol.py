"""The replay protocol, version 1, by which a backtest pulls history from a server.

It is public: docs/reference/replay-feed.md is its specification.
"""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fxbt.configs.settings import Instrument
from fxbt.core.clock import EARLIEST_NS, LATEST_NS
from fxbt.data.market import BarSeries
from fxbt.data.raw_bars import BarSpec
from fxbt.data.ticks import MAX_TICKS
from fxbt.feed.frames import TICK_FIELDS, WIRE_BAR, WIRE_BOOK, Count, WireError, checked_books
from fxbt.kernels import _cpu
from fxbt.kernels.records import BAR, Records, as_bytes, record

VERSION = 1
MAX_CHUNK_BARS = 65_536
MAX_BOOK_CHUNK_BARS = 32_768


class Message(Struct, tag_field="type", kw_only=True):
    version: int = VERSION


class Describe(Message, tag="describe"):
    """Asks the server for its Description."""


class Fetch(Message, tag="fetch"):
    """Asks for `count` bars, from the one at index `first`."""

    first: Count
    count: Annotated[int, Meta(ge=1, le=MAX_CHUNK_BARS)]
    columns: Annotated[list[str], Meta(max_length=4096)] = []
    books: bool = False


class Description(Message, tag="description"):
    """What the server holds. `stream` is new at each start, so a client notices a restart."""

    stream: str
    bars: Count
    bar_ns: Annotated[int, Meta(ge=1, le=2**62)]
    instrument: Instrument
    contracts: Annotated[list[str], Meta(min_length=1)]
    known_contract: str = ""
    columns: list[str] = []
    warnings: list[str] = []
    bar_spec: BarSpec = msgspec.field(default=BarSpec(), name="making")


class BarsReply(Message, tag="bars"):
    """The answer to a Fetch. The frames of `chunk_frames` follow it."""

    stream: str
    first: Count
    count: Count


class Refusal(Message, tag="error"):
    cause: str


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message)


def decode(frame: bytes | memoryview) -> Message:
    try:
        # The version comes first, because a newer message may not fit these types.
        head = msgspec.json.decode(frame, type=dict)
        if head.get("version") != VERSION:
            raise WireError(f"protocol version {head.get('version')}, where fxbt has {VERSION}")
        return msgspec.convert(head, Describe | Fetch | Description | BarsReply | Refusal)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WireError(f"a malformed message ({error})") from None


def chunk_frames(chunk: BarSeries, columns: Sequence[str], books: bool = False) -> list[memoryview]:
    """Encodes bars as frames: the bars, each of `columns`, and then the books if asked for."""
    arrays = [chunk.bars.astype(WIRE_BAR, copy=False)]
    arrays += [chunk.extra[name].astype("<f8", copy=False) for name in columns]
    if books and chunk.books is not None:
        arrays.append(chunk.books.astype(WIRE_BOOK, copy=False))
    return [np.ascontiguousarray(array).view(np.uint8).data for array in arrays]


def frames_chunk(
    frames: Sequence[memoryview],
    count: int,
    columns: Sequence[str],
    contracts: int,
    books: bool = False,
) -> BarSeries:
    """Decodes what `chunk_frames` made.

    Kernels trust their input, so whatever they rely on is checked here.
    """
    sizes = [WIRE_BAR.itemsize] + [8] * len(columns)
    if books:
        sizes.append(WIRE_BOOK.itemsize)
    if [frame.nbytes for frame in frames] != [count * size for size in sizes]:
        raise WireError(f"frames of the wrong size for {count} bars")
    bars = np.frombuffer(frames[0], WIRE_BAR).astype(BAR, copy=False)
    _check_bars(bars, contracts)
    extra = {name: np.frombuffer(f, "<f8") for name, f in zip(columns, frames[1:], strict=False)}
    return BarSeries(bars, extra, checked_books(frames[-1]) if books else None)


def _check_bars(bars: Records, contracts: int) -> None:
    limits = {
        **dict.fromkeys(TICK_FIELDS, (-MAX_TICKS, MAX_TICKS)),
        "open_ns": (EARLIEST_NS, LATEST_NS),
        "close_ns": (EARLIEST_NS, LATEST_NS),
        "volume": (0, 1e300),
        "contract": (0, contracts - 1),
    }
    ends = (record("Bar", **{name: pair[end] for name, pair in limits.items()}) for end in (0, 1))
    is_sound, aligned = np.zeros(1, np.int64), np.require(bars, requirements=["A"])
    _cpu.check_bars(as_bytes(aligned), len(bars), *(end.tobytes() for end in ends), is_sound)
    if is_sound[0]:
        return
    # The rest is slow, and finds the cause.
    opens_ns, closes_ns = bars["open_ns"], bars["close_ns"]
    if np.any(opens_ns >= closes_ns) or np.any(closes_ns[:-1] > opens_ns[1:]):
        raise WireError("bars that overlap or are out of order")
    for name, (lowest, highest) in limits.items():
        if not lowest <= bars[name].min() <= bars[name].max() <= highest:
            raise WireError(f"a bar whose {name} is out of range")
