"""The live protocol, version 1, by which a publisher pushes market data to subscribers.

It is public: docs/reference/live-feed.md is its specification.
"""

import struct
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fxbt.data.events import EventCapabilities
from fxbt.data.raw_bars import BarSpec
from fxbt.feed.frames import WIRE_BAR, WIRE_BOOK, Count, WireError
from fxbt.kernels.records import BOOK_DEPTH

VERSION = 1
MAX_MESSAGE_BYTES = 1 << 20
HEARTBEAT_S = 1.0

# The header of a binary message: the magic, the version, the payload (BARS, EVENTS or DBN), the
# levels a side in each event, the stream's id and the sequence number.
HEAD = struct.Struct("<2sBBIQQ")
MAGIC = b"FX"
BARS, EVENTS, DBN = 1, 2, 3
# The fixed part of a binary event. Its levels of the book follow it.
_EVENT_FIELDS = [
    ("time_ns", "<i8"),
    ("price", "<f8"),
    ("size", "<f8"),
    ("order_id", "<u8"),
    ("side", "i1"),
    ("action", "u1"),
    ("flags", "u1"),
    ("shows_book", "u1"),
    ("spare", "<u4"),
]

Time = int | datetime
Name = Annotated[str, Meta(max_length=200)]
Side = Literal["buy", "sell"]


def bar_record(columns: int, has_books: bool) -> np.dtype[np.void]:
    """The layout of one bar in a binary message."""
    book = [("book", WIRE_BOOK)] if has_books else []
    return np.dtype([("bar", WIRE_BAR), ("columns", "<f8", (columns,)), *book])


def event_record(shown: int) -> np.dtype[np.void]:
    """The layout of one event in a binary message, with `shown` levels on each side."""
    return np.dtype([*_EVENT_FIELDS, ("levels", "<f8", (2, shown, 2))])


EVENT_BYTES = event_record(0).itemsize
LEVEL_BYTES = event_record(1).itemsize - EVENT_BYTES  # one level of both sides


class TopicDescription(Struct, frozen=True, omit_defaults=True):
    """What a topic carries. On the wire it is a heartbeat's `market`."""

    kind: Literal["bars", "trades", "quotes", "book"]
    instrument: dict[str, Any] = {}
    known_contract: Name | None = None
    contracts: Annotated[list[Name], Meta(max_length=4096)] = []
    bar_ns: Count = 0
    columns: Annotated[list[Name], Meta(max_length=4096)] = []
    bar_spec: BarSpec = msgspec.field(default=BarSpec(), name="making")
    depth: Annotated[int, Meta(ge=1, le=BOOK_DEPTH)] = BOOK_DEPTH
    has_trades: bool = False
    has_trade_sizes: bool = True
    has_level_sizes: bool = True
    warnings: list[str] = []

    def continues(self, earlier: "TopicDescription | None") -> bool:
        """Whether this may replace `earlier` within one stream.

        Messages may still be on their way, so the only change allowed is to add contracts.
        """
        known = self.contracts[: len(earlier.contracts)] if earlier else []
        return earlier == msgspec.structs.replace(self, contracts=known)

    @property
    def capabilities(self) -> EventCapabilities:
        depth = {"quotes": 1, "book": self.depth}.get(self.kind, 0)
        traded = self.has_trades or self.kind == "trades"
        return EventCapabilities(
            self.kind, depth, traded, traded and self.has_trade_sizes, self.has_level_sizes
        )


class Message(Struct, tag_field="type", kw_only=True):
    """The base of the JSON messages. `stream` is an id that is new at each start of a publisher."""

    version: int = VERSION
    stream: Annotated[int, Meta(ge=1, le=2**63 - 1)]


class Numbered(Message, kw_only=True):
    """A message with a sequence number, which counts from 1 on each topic."""

    seq: Count


class Heartbeat(Numbered, tag="heartbeat"):
    """Describes a topic and shows that its publisher is alive.

    `seq` is that of the last message sent. `watermark` promises that all data from before that time
    has been sent.
    """

    market: TopicDescription | None = None
    watermark: Time | None = None
    recovery: str = ""
    topics: list[str] = []
    end: bool = False
    status: dict[str, Any] | None = None


class Bar(Numbered, tag="bar"):
    time: Time
    open: float
    high: float
    low: float
    close: float
    volume: float = 0.0
    close_time: Time | None = None
    contract: Name = ""
    columns: dict[str, float | None] = {}


class Trade(Numbered, tag="trade"):
    time: Time
    price: float
    size: float | None = None
    side: Side | None = None


class Quote(Numbered, tag="quote"):
    time: Time
    bid: float
    ask: float
    bid_size: float | None = None
    ask_size: float | None = None


class Book(Numbered, tag="book"):
    time: Time
    bids: list[tuple[float, float]]
    asks: list[tuple[float, float]]


class Level(Numbered, tag="level"):
    time: Time
    side: Side
    price: float
    size: float
    snapshot: bool = False


class Recover(Message, tag="recover"):
    """A subscriber's request to send `count` messages again, from the number `first`."""

    topic: str
    first: Count
    count: Count


class Recovered(Message, tag="recovered"):
    """The answer to a Recover, which the messages follow as further frames.

    `first` is the number of the first frame after this one, and `last` of the newest sent.
    """

    topic: str
    first: Count
    last: Count


class Ack(Numbered, tag="ack"):
    """A subscriber's report of how far it has read, and whether it has seen the end."""

    topic: str
    client: Name
    end: bool = False


class Refusal(Struct, tag_field="type", tag="error"):
    cause: str
    version: int = VERSION


class _Version(Struct):
    version: int


# Not strict, since a language with only doubles must send nanoseconds as a string, and since
# exchanges send prices so.
_VERSIONS = msgspec.json.Decoder(_Version)
_MESSAGES = msgspec.json.Decoder(
    Heartbeat | Bar | Trade | Quote | Book | Level | Recover | Recovered | Ack | Refusal,
    strict=False,
)
# Today is less than this in seconds, milliseconds or microseconds.
_LEAST_NS = 10**16
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
encode = msgspec.json.Encoder().encode


def decode(frame: bytes) -> Message | Refusal:
    try:
        # The version comes first, because a newer message may not fit these types.
        _require_version(_VERSIONS.decode(frame).version)
        return _MESSAGES.decode(frame)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WireError(f"a malformed message ({error})") from None


def sequence_of(frame: bytes) -> tuple[int, int, Heartbeat | None]:
    """Reads a topic's message as far as its stream id and sequence number.

    The third result is the message itself if it is a heartbeat, and otherwise None.
    """
    if len(frame) > MAX_MESSAGE_BYTES:
        raise WireError(f"a message of {len(frame):,} bytes, over the limit of 1 MiB")
    if frame[:2] == MAGIC and len(frame) >= HEAD.size:
        _, version, _, _, stream, seq = HEAD.unpack_from(frame)
        if version != VERSION:
            _require_version(version)
        return stream, seq, None
    if not isinstance(message := decode(frame), Numbered):
        raise WireError("a message that does not belong on a topic")
    return message.stream, message.seq, message if isinstance(message, Heartbeat) else None


def nanoseconds(time: Time, is_watermark: bool = False) -> int:
    """A message's time as UTC nanoseconds. It refuses one that has no zone or another unit."""
    if isinstance(time, int):
        if abs(time) < _LEAST_NS and not is_watermark:
            raise WireError(f"the time {time}, which is too small to be in nanoseconds")
        return time
    if time.tzinfo is None:
        raise WireError(f"the time {time.isoformat()}, which has no Z or offset")
    # A pandas Timestamp has digits beyond a datetime's.
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000 + getattr(time, "nanosecond", 0)


def _require_version(version: int) -> None:
    if version != VERSION:
        raise WireError(f"protocol version {version}, where fxbt has {VERSION}")
