"""The replay protocol, version 1. It is public: docs/feed.md is its specification."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fxbt.configs.settings import Instrument
from fxbt.data.books import BEST
from fxbt.data.market import Chunk
from fxbt.data.readers.times import EARLIEST_NS, LATEST_NS
from fxbt.data.rows import Making
from fxbt.data.ticks import MAX_TICKS
from fxbt.kernels import _cpu
from fxbt.kernels.records import BAR, BOOK, Records, as_bytes, record

VERSION = 1
MAX_CHUNK_BARS = 65_536
MAX_BOOK_CHUNK_BARS = 32_768
MAX_FRAME_BYTES = 16 << 20

# Spelled out, not derived from the kernels' struct: that may change, and this may not.
WIRE_BAR = np.dtype(
    [
        ("open_ns", "<i8"),
        ("close_ns", "<i8"),
        ("open_ticks", "<i8"),
        ("high_ticks", "<i8"),
        ("low_ticks", "<i8"),
        ("close_ticks", "<i8"),
        ("volume", "<f8"),
        ("adjust_ticks", "<i8"),
        ("roll_open_ticks", "<i8"),
        ("contract", "<i8"),
    ]
)
WIRE_BOOK = np.dtype(
    [
        ("touch_ticks", "<i8", 2),
        ("level_ticks", "<i8", 20),
        ("level_size", "<f8", 20),
        ("crossed_ticks", "<i8", 2),
        ("spare_size", "<f8", 2),
    ]
)
TICK_FIELDS = tuple(name for name in WIRE_BAR.names or () if name.endswith("_ticks"))

Count = Annotated[int, Meta(ge=0, le=2**62)]


class WireError(ValueError):
    """A message does not follow the protocol."""


class Message(Struct, tag_field="type", kw_only=True):
    version: int = VERSION


class Describe(Message, tag="describe"):
    pass


class Fetch(Message, tag="fetch"):
    first: Count
    count: Annotated[int, Meta(ge=1, le=MAX_CHUNK_BARS)]
    columns: Annotated[list[str], Meta(max_length=4096)] = []
    books: bool = False


class Description(Message, tag="description"):
    stream: str
    bars: Count
    bar_ns: Annotated[int, Meta(ge=1, le=2**62)]
    instrument: Instrument
    contracts: Annotated[list[str], Meta(min_length=1)]
    known_contract: str = ""
    columns: list[str] = []
    warnings: list[str] = []
    making: Making = Making()


class Bars(Message, tag="bars"):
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
        return msgspec.convert(head, Describe | Fetch | Description | Bars | Refusal)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WireError(f"a malformed message ({error})") from None


def chunk_frames(chunk: Chunk, columns: Sequence[str], books: bool = False) -> list[memoryview]:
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
) -> Chunk:
    """Kernels trust their input, so whatever they rely on is checked here."""
    sizes = [WIRE_BAR.itemsize, *[8] * len(columns), *[WIRE_BOOK.itemsize] * books]
    if [frame.nbytes for frame in frames] != [count * size for size in sizes]:
        raise WireError(f"frames of the wrong size for {count} bars")
    bars = np.frombuffer(frames[0], WIRE_BAR).astype(BAR, copy=False)
    _check_bars(bars, contracts)
    extra = {name: np.frombuffer(f, "<f8") for name, f in zip(columns, frames[1:], strict=False)}
    return Chunk(bars, extra, checked_books(frames[-1]) if books else None)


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


def checked_books(frame: memoryview) -> Records:
    books = np.frombuffer(frame, WIRE_BOOK).astype(BOOK, copy=False)
    for name in WIRE_BOOK.names or ():
        lowest, highest = (-MAX_TICKS, MAX_TICKS) if name.endswith("_ticks") else (0, np.inf)
        if not lowest <= books[name].min() <= books[name].max() <= highest:
            raise WireError(f"a book whose {name} is out of range")
    (bid, ask), (has_bid, has_ask) = (
        books["level_ticks"][:, BEST].T,
        books["level_size"][:, BEST].T > 0,
    )
    if np.any((has_bid != has_ask) | (has_bid & (bid > ask))):
        raise WireError("a book that is crossed or has one side")
    return books
