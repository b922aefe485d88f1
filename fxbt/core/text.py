"""Turns bytes into text. chardet names the encoding; fxbt does no guessing of its own."""

import codecs
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from fxbt.core.errors import InputError
from fxbt.core.files import read_bytes

# What Excel, Notepad and trading platforms write.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


class NotTextError(InputError):
    """The bytes are binary data."""


def utf8_blocks(blocks: Iterable[bytes], name: object) -> Iterator[bytes]:
    """The blocks of a text file as UTF-8, with no byte-order mark."""
    rest = iter(blocks)
    for block in rest:
        # Plain ASCII is UTF-8 already, and says nothing about what follows it.
        if block.isascii() and b"\0" not in block:
            yield block
            continue
        import chardet  # slow to import, and most files never get here

        sample = b"".join([block, *islice(rest, 1)])  # a block may end within a character
        found = chardet.detect(sample, max_bytes=len(sample), include_encodings=ENCODINGS)
        if found["encoding"] is None:
            raise NotTextError(f"{name}: not a text file")
        texts = codecs.iterdecode(chain([sample], rest), found["encoding"], "replace")
        yield from (text.encode() for text in texts)


def path_text(path: Path | str) -> str:
    """A file's name for messages and files. Bytes of it that are not UTF-8 are shown as escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def read_text(path: Path) -> str:
    """A small text file, with every kind of line ending as a newline."""
    return b"\n".join(b"".join(utf8_blocks([read_bytes(path)], path)).splitlines()).decode()


def as_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
