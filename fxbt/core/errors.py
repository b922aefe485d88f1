"""The errors that fxbt raises on purpose. docs/reference/python.md lists them for users.

Every failure is an `InputError`, so that one `except` clause catches them all. Its class, or its
`kind`, says whether a caller should fix the request, fix the machine or try again.
"""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names the cause in one line."""

    kind = "input"


class StrategyError(InputError):
    """A user's strategy raised an error, looked ahead or returned what is not an exposure."""

    kind = "strategy"


class FormatError(InputError):
    """A file that fxbt stored, such as a model or a journal, is damaged or from a newer fxbt."""

    kind = "format"


class FeedError(InputError):
    """A feed does not answer, refuses the connection or breaks its protocol."""

    kind = "feed"


class StorageError(InputError):
    """A file or folder cannot be written: the disk is full, say, or permission is denied."""

    kind = "storage"


class ResourceError(InputError):
    """The machine lacks something: memory, a GPU, a package, a worker, a port or a lock."""

    kind = "resource"


class DivergenceError(InputError):
    """Training became numerically unstable."""

    kind = "divergence"


class CancelledError(Exception):
    """The caller's `cancel` event was set. Nothing is wrong, so this is not an `InputError`."""

    kind = "cancelled"


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(names)}"


def require_extra(module: str, extra: str, need: str = "") -> None:
    if not find_spec(module):
        raise ResourceError(f"{need or f'this needs {module}'}: pip install 'fxbt[{extra}]'")
