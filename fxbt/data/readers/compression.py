"""Reads a file's bytes a block at a time, unpacking zip, gzip and zstd."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import IO

import pyarrow as pa

from fxbt.core.errors import InputError
from fxbt.data.readers.sources import ZIP_ERRORS, File

BLOCK_BYTES = 2 << 20
# Ten-level books, the most repetitive real data, shrink about 20 times.
MAX_EXPANSION, FREE_BYTES = 250, 64 << 20

_CODECS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd", b"\x1f\x8b": "gzip"}


def check_expansion(unpacked_bytes: int, packed_bytes: int, name: object) -> None:
    """Refuses a file that unpacks to far more than market data would."""
    if unpacked_bytes > FREE_BYTES + MAX_EXPANSION * packed_bytes:
        raise InputError(
            f"{name}: unpacks to over {MAX_EXPANSION} times its size, which market data does not; "
            "if it is sound, save it uncompressed"
        )


def blocks(file: File) -> Generator[bytes, None, None]:
    """Yields a file's content. The next block is unpacked on another thread meanwhile."""
    try:
        with ExitStack() as stack:
            stream, consumed = _opened(file, stack)
            pool = stack.enter_context(ThreadPoolExecutor(1))

            def read() -> tuple[bytes, int]:
                return stream.read(BLOCK_BYTES), consumed()

            held, total, coming = [], 0, pool.submit(read)
            while (result := coming.result())[0]:
                coming, (block, packed_bytes) = pool.submit(read), result
                held.append(block)
                total += len(block)
                check_expansion(total, packed_bytes, file)
                # Suspect blocks wait unparsed, so that a refusal costs only their unpacking.
                if total <= MAX_EXPANSION * packed_bytes:
                    yield from held
                    held.clear()
            yield from held
    except InputError:
        raise
    except (*ZIP_ERRORS, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(f"{file}: the archive is damaged or cut off: {error}") from None


def is_packed(file: File) -> bool:
    with file.open() as stream:
        return file.member is not None or _codec(stream) is not None


def _codec(stream: IO[bytes]) -> str | None:
    magic = stream.read(4)
    stream.seek(0)
    return next((codec for start, codec in _CODECS.items() if magic.startswith(start)), None)


def _opened(file: File, stack: ExitStack) -> tuple[IO[bytes], Callable[[], int]]:
    """The content, and a way to ask how many of the file's own bytes it has taken so far."""
    raw = stream = stack.enter_context(file.open())
    start = 0
    if file.member is not None:
        archive = stack.enter_context(zipfile.ZipFile(raw))
        stream = stack.enter_context(archive.open(file.member))
        start = archive.getinfo(file.member).header_offset
    if codec := _codec(stream):
        if file.member is None and file.piped is None:
            # Arrow reads its own files without taking the GIL.
            raw = stream = stack.enter_context(pa.OSFile(os.fsencode(file.path)))
        stream = stack.enter_context(pa.input_stream(stream, compression=codec))
    return stream, lambda: raw.tell() - start
