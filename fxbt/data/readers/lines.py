"""Blocks of bytes as blocks of whole UTF-8 lines."""

from collections.abc import Iterable, Iterator

from fxbt.core.errors import InputError
from fxbt.core.text import NotTextError, utf8_blocks

MAX_LINE_BYTES = 1 << 20


def whole_lines(texts: Iterable[bytes], name: str) -> Iterator[bytes]:
    """Cuts decoded text again, into blocks that end at the end of a row."""
    tail, lines_before = b"", 0
    for block in texts:
        text = tail + block
        # Old Macs end lines with a bare return. One at the very end may be half of a pair.
        newline = b"\n" if b"\n" in text else b"\r"
        start = 0
        while len(text) - start > MAX_LINE_BYTES:
            if not (end := text.rfind(newline, start, start + MAX_LINE_BYTES + 1) + 1):
                line = lines_before + text.count(newline, 0, start) + 1
                raise InputError(f"{name}, line {line}: is longer than {MAX_LINE_BYTES:,} bytes")
            start = end
        cut = _outside_quotes(text, text.rfind(newline, 0, len(text) - (newline == b"\r")) + 1)
        text, tail = text[:cut], text[cut:]
        lines_before += text.count(newline)
        if text:
            yield text
    if tail:
        yield tail


def decoded(blocks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """A file of no other known format, as UTF-8."""
    try:
        yield from utf8_blocks(blocks, name)
    except NotTextError:
        raise InputError(f"{name}: not a DBN, Parquet, Feather or text file") from None


def _outside_quotes(text: bytes, cut: int) -> int:
    """Moves a cut that is inside a quoted cell to before that cell's row. A stray quote stays."""
    earlier, quotes = cut, text.count(b'"', 0, cut)
    while quotes % 2 and cut - earlier < MAX_LINE_BYTES // 16:
        line = text.rfind(b"\n", 0, text.rfind(b'"', 0, earlier)) + 1
        earlier, quotes = line, quotes - text.count(b'"', line, earlier)
    return earlier if cut - earlier < MAX_LINE_BYTES // 16 else cut
