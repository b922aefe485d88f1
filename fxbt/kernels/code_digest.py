"""A hash of fxbt's own code, for files that only the code that made them may use again."""

import hashlib
from functools import cache
from pathlib import Path

from fxbt.kernels import _cpu

PACKAGE = Path(__file__).parents[1]


@cache
def code_digest(*subpackages: str) -> bytes:
    """Hashes the compiled kernels and the sources of these subpackages, or else of all fxbt."""
    folders = [PACKAGE / name for name in subpackages] or [PACKAGE]
    paths = [
        path
        for folder in folders
        for kind in ("py", "toml")
        for path in sorted(folder.rglob(f"*.{kind}"))
    ]
    contents = (path.read_bytes() for path in (*paths, Path(_cpu.__file__)))
    return hashlib.sha256(b"".join(contents)).digest()
