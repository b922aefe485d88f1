"""Summaries are typed Structs inside fxbt. Users get them as plain dicts and as JSON."""

import json
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

Wider = TypeVar("Wider", bound=Struct)


def as_dict(summary: Struct) -> dict[str, Any]:
    """A summary as plain dicts and lists, with the fields in the order they are declared."""
    return msgspec.to_builtins(summary)


def as_json(summary: Struct) -> str:
    return json.dumps(as_dict(summary), indent=2, allow_nan=False)


def widened(summary: Struct, kind: type[Wider], **fields: Any) -> Wider:
    """A `kind` that has all the fields of `summary`, with `fields` added or replaced."""
    return kind(**(msgspec.structs.asdict(summary) | fields))
