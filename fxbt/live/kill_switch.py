"""The kill switch. It is a file, so it needs no running session and outlasts any restart."""

from pathlib import Path

from fxbt.core.errors import InputError, StorageError
from fxbt.live.journal.wal import JOURNAL_FILE

HALT_FILE = "HALT"


def set_kill_switch(folder: Path, is_on: bool) -> None:
    # A mistyped folder must not pass for a halted session.
    if not (folder / JOURNAL_FILE).is_file():
        raise InputError(
            f"{folder}: has no journal of fxbt paper, nor the audit trail of a gateway"
        )
    set_file(folder / HALT_FILE, is_on)


def set_file(path: Path, is_on: bool) -> None:
    try:
        if is_on:
            path.touch()
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"{path}: cannot change it: {error.strerror}") from None
