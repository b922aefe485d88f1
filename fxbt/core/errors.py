"""The errors that fxbt raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting, model or device cannot be used. The message names the cause in one line."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(names)}"
