"""Stored formats, which are read by their version and migrated to the current one.

Whatever a released fxbt wrote must open in every later one. To change a format, append a
migration to its `StoredFormat`, which raises the version that is written, and add a fixture of
the new version beside the old ones under tests/.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from fxbt.core.errors import FormatError

Stored = TypeVar("Stored")
Fields = dict[str, Any]
# From the JSON fields of one version to those of the next.
Migration = Callable[[Fields], Fields]


@dataclass(frozen=True)
class StoredFormat:
    """One file format that fxbt writes, with the migrations from each of its older versions."""

    damaged: str = "is damaged"  # how a message says that a file does not fit the format
    migrations: list[Migration] = field(default_factory=list)  # the first is from version 1 to 2

    @property
    def version(self) -> int:
        """The version that is written. It and every earlier one can be read."""
        return 1 + len(self.migrations)

    def require_readable(self, version: object, source: object) -> int:
        """Returns `version` if this fxbt can read it, and raises FormatError otherwise."""
        if type(version) is not int or version < 1:
            raise FormatError(f"{source}: {self.damaged}: it has version {version!r}")
        if version > self.version:
            known = f"1 to {self.version}" if self.migrations else "1"
            raise FormatError(
                f"{source}: has version {version}, and this fxbt reads {known}; upgrade fxbt"
            )
        return version

    def decode(
        self, content: str | bytes, kind: type[Stored], source: object, version: int | None = None
    ) -> Stored:
        """JSON of any known version, as `kind`. Pass `version` if the JSON does not state it."""
        try:
            fields = msgspec.json.decode(content, type=dict)
            # The version is checked before any other field, since a newer file may not fit `kind`.
            stated = fields.get("version") if version is None else version
            for migration in self.migrations[self.require_readable(stated, source) - 1 :]:
                fields = migration(fields)
            if version is None:
                fields["version"] = self.version
            return msgspec.convert(fields, kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FormatError(f"{source}: {self.damaged}: {error}") from None
        except (KeyError, TypeError) as error:  # from a migration
            raise FormatError(f"{source}: {self.damaged}: {error!r}") from None
