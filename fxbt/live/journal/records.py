"""The contents of the journal's records, where they are not a feed's own messages."""

import struct

from msgspec import Struct

from fxbt.feed.stream import protocol

NUMBER = struct.Struct("<q")


class StreamRecord(Struct):
    """The content of a STREAM or HISTORY record."""

    stream: int
    market: protocol.TopicDescription
