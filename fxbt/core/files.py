"""Reading text as people save it, and writing files so that a crash leaves no half of one."""

import codecs
import fcntl
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from fxbt.core.errors import InputError

Stored = TypeVar("Stored")


def wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = {"utf-16-le": head[1:8:2], "utf-16-be": head[0:8:2]}
    return next((encoding for encoding, found in zeros.items() if found == bytes(4)), None)


def to_utf8(raw: bytes) -> bytes:
    """Text saved as UTF-8, UTF-16 or Windows-1252, as UTF-8 with no byte-order mark."""
    if encoding := wide_encoding(raw):
        return raw.decode(encoding, errors="replace").encode()
    raw = raw.removeprefix(codecs.BOM_UTF8)
    try:
        if not raw.isascii():
            raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace").encode()
    return raw


def cache_folder() -> Path:
    if chosen := os.environ.get("FXBT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fxbt"


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make this folder: {error.strerror}") from None
    if not os.access(path, os.W_OK):
        raise InputError(f"{path}: cannot write to this folder")


@contextmanager
def locked(folder: Path, doing: str, files: Iterable[str]) -> Iterator[None]:
    """The lock goes with the process, so a killed one leaves only drafts of `files` behind."""
    make_folder(folder)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another process is {doing} this folder") from None
        except OSError:
            pass  # some network file systems have no locks
        for name in files:
            for draft in folder.glob(f".{name}.*.tmp"):
                draft.unlink()
        yield
    finally:
        os.close(handle)


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yield a draft for each path. Only when all are written do they replace the paths."""
    drafts = [path.parent / f".{path.name}.{secrets.token_hex(4)}.tmp" for path in paths]
    try:
        yield drafts
        for draft in drafts:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        for draft, path in zip(drafts, paths, strict=True):
            draft.replace(path)
    except OSError as error:
        where = paths[0] if len(paths) == 1 else paths[0].parent
        raise InputError(f"{where}: cannot write it: {error.strerror or error}") from None
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file to write")
    make_folder(path.parent)
    with replacing(path) as (draft,):
        draft.write_bytes(content)


def decode_versioned(
    content: str | bytes, kind: type[Stored], source: object, damaged: str, **known: object
) -> Stored:
    """Stored JSON. The `known` fields are checked first, since a newer file may not fit `kind`."""
    try:
        fields = msgspec.json.decode(content, type=dict)
        for key, value in known.items():
            if fields.get(key) != value:
                raise InputError(
                    f"{source}: has {key} {fields.get(key)!r}, and this fxbt reads {value!r}; "
                    "upgrade fxbt"
                )
        return msgspec.convert(fields, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{source}: {damaged}: {error}") from None
