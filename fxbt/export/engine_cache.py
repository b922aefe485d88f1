"""A disk cache of TensorRT engines. Each fits only one graph, one GPU and one TensorRT version."""

import hashlib
import logging
from pathlib import Path

from fxbt.core.errors import InputError
from fxbt.core.files import cache_folder, write_bytes

# Raise it when the layout of an entry, or the way that engines are built, changes.
VERSION = 1

log = logging.getLogger(__name__)


class CachedEngine:
    """One entry of the cache. Its file is a SHA-256 of the key and engine, then the engine."""

    def __init__(self, graph: bytes, gpu: str, tensorrt: str) -> None:
        self._key = hashlib.sha256(f"{VERSION}\n{gpu}\n{tensorrt}\n".encode() + graph).digest()
        self.path: Path = cache_folder() / "engines" / f"{self._key.hex()[:32]}.bin"

    def read(self) -> bytes | None:
        """Returns the serialised engine, or None if it is absent or damaged."""
        try:
            content = self.path.read_bytes()
        except OSError:
            return None
        checksum, plan = content[:32], content[32:]
        # TensorRT trusts an engine's bytes, so it must never see damaged ones.
        if checksum == self._checksum(plan):
            return plan
        log.warning("%s is damaged or was built for something else; building it again", self.path)
        return None

    def write(self, plan: bytes) -> None:
        try:
            write_bytes(self.path, self._checksum(plan) + plan)
        except InputError as error:
            log.warning("the engine is not cached, and will be built each time: %s", error)

    def _checksum(self, plan: bytes) -> bytes:
        return hashlib.sha256(self._key + plan).digest()
