"""FIX 4.4 messages as bytes. simplefix checks neither length nor checksum, so that is done here."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal

import simplefix

from fxbt.core.remarks import one_line
from fxbt.gateway.records import plain

BEGIN_STRING = "FIX.4.4"
MAX_MESSAGE_BYTES = 1 << 20
_START = b"8=FIX"
_HEAD = re.compile(rb"8=[^\x01]{1,16}\x019=([0-9]{1,9})\x01")
_LONGEST_HEAD, _TRAILER_BYTES = 32, 7
_NUMBER = re.compile(r"-?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})")

Value = str | int | Decimal | None
Fields = Iterable[tuple[int, Value]]


class FieldError(ValueError):
    def __init__(self, tag: int, is_missing: bool) -> None:
        super().__init__(f"tag {tag} is {'missing' if is_missing else 'malformed'}")
        self.tag, self.is_missing = tag, is_missing


class Message:
    def __init__(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        self.pairs = [(int(tag), value.decode("latin-1")) for tag, value in pairs]
        self._first = dict(reversed(self.pairs))
        self.type = self.text(35)

    def text(self, tag: int) -> str:
        """The value of a tag, or "" if there is none."""
        return self._first.get(tag, "")

    def required(self, tag: int) -> str:
        if not (value := self.text(tag)):
            raise FieldError(tag, True)
        return value

    def number(self, tag: int) -> Decimal:
        return number_of(tag, self.required(tag))

    def optional(self, tag: int) -> Decimal | None:
        return self.number(tag) if self.text(tag) else None

    def count(self, tag: int) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", value := self.required(tag)):
            raise FieldError(tag, False)
        return int(value)

    def time_ns(self, tag: int) -> int:
        try:
            whole, _, fraction = self.required(tag).partition(".")
            moment = datetime.strptime(whole, "%Y%m%d-%H:%M:%S").replace(tzinfo=UTC)
            return int(moment.timestamp()) * 10**9 + int(fraction[:9].ljust(9, "0"))
        except ValueError:
            raise FieldError(tag, not self.text(tag)) from None

    @property
    def remark(self) -> str:
        """The broker's own words, made safe for a terminal."""
        return one_line(self.text(58)[:500])


def number_of(tag: int, value: str) -> Decimal:
    if not _NUMBER.fullmatch(value):
        raise FieldError(tag, False)
    return Decimal(value)


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y%m%d-%H:%M:%S.%f")[:-3]


def present(fields: Fields) -> list[tuple[int, str]]:
    """The fields that have a value, as text."""
    return [
        (tag, plain(value) if isinstance(value, Decimal) else str(value))
        for tag, value in fields
        if value is not None and value != ""
    ]


def encode(kind: str, fields: Fields) -> bytes:
    message = simplefix.FixMessage()
    for tag, value in [(8, BEGIN_STRING), (35, kind), *present(fields)]:
        message.append_pair(tag, value)
    return bytes(message.encode())


class Decoder:
    """Finds the messages in a stream. It skips a garbled one, whose number is then missed."""

    def __init__(self) -> None:
        self._buffer = b""
        self.garbled = 0

    def feed(self, data: bytes) -> Iterator[Message]:
        self._buffer += data
        while (start := self._buffer.find(_START)) >= 0:
            buffer = self._buffer = self._buffer[start:]
            head = _HEAD.match(buffer)
            if not head and len(buffer) < _LONGEST_HEAD:
                return
            end = head.end() + int(head[1]) if head else 0
            if 0 < end <= MAX_MESSAGE_BYTES and len(buffer) < end + _TRAILER_BYTES:
                return
            message = _parsed(buffer, end) if 0 < end <= MAX_MESSAGE_BYTES else None
            self._buffer = buffer[end + _TRAILER_BYTES if message else 1 :]
            if message:
                yield message
            else:
                self.garbled += 1
        self._buffer = self._buffer[-len(_START) :]


def _parsed(buffer: bytes, end: int) -> Message | None:
    if buffer[end : end + _TRAILER_BYTES] != b"10=%03d\x01" % (sum(buffer[:end]) % 256):
        return None
    parser = simplefix.FixParser(allow_empty_values=True)
    parser.append_buffer(buffer[: end + _TRAILER_BYTES])
    try:
        parsed = parser.get_message()
    except simplefix.errors.ParsingError:
        return None
    return Message(parsed.pairs) if parsed else None
