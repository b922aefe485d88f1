"""Reads JSON and JSON Lines, by turning their records or arrays into delimited text."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from fxbt.core.errors import InputError
from fxbt.data.locations import first_origin
from fxbt.data.readers.delimited import as_text, text_chunks
from fxbt.data.readers.lines import whole_lines
from fxbt.data.readers.table_chunk import TableChunk, check_width

# One document is parsed in memory. JSON Lines are streamed, and have no limit.
MAX_DOCUMENT_BYTES = 256 << 20
_BATCH_ROWS = 10_000
_FREQTRADE_TRADES = ["timestamp", "id", "type", "side", "price", "amount", "cost"]
_KRAKEN_BARS = ["time", "open", "high", "low", "close", "vwap", "volume", "count"]


def is_json(head: bytes) -> bool:
    return re.match(rb'\s*(\[\s*([\[{\]"]|\d+\s*,)|\{\s*")', head) is not None


def json_chunks(texts: Iterator[bytes], source: int, names: Sequence[str]) -> Iterator[TableChunk]:
    """The rows of a decoded file, numbered as records from 1."""
    name = names[source]
    rows = _rows(texts, name)
    if not (first := list(islice(rows, _BATCH_ROWS))):
        raise InputError(f"{name}: the file has no records")
    header = _header(first)
    check_width(len(header), name)

    def cells(row: Any) -> list[Any]:
        if not isinstance(row, type(first[0])) or not isinstance(row, dict | list):
            raise InputError(f"{name}: holds {json.dumps(row)[:40]}, where a record should be")
        return row if isinstance(row, list) else list(map(_flat(row).get, header))

    batches = chain([first], iter(lambda: list(islice(rows, _BATCH_ROWS)), []))
    tables = chain([as_text([header] if header else [])], (as_text(map(cells, b)) for b in batches))
    shift = first_origin(source, "record") - first_origin(source) - bool(header)
    for chunk in text_chunks(filter(None, tables), source, names):
        yield replace(chunk, origins=chunk.origins + shift)


def _rows(texts: Iterator[bytes], name: str) -> Iterator[Any]:
    head = next(texts, b"")
    line, _, rest = head.lstrip().partition(b"\n")
    is_lines = False
    with suppress(InputError):
        is_lines = bool(rest.strip()) and _parsed(line, name) is not None
    if is_lines:
        blocks = whole_lines(chain([head], texts), name)
        lines = (line for text in blocks for line in text.splitlines())
        yield from (_parsed(line, name, n) for n, line in enumerate(lines) if line.strip())
        return
    content = bytearray(head)
    for text in texts:
        content += text
        if len(content) > MAX_DOCUMENT_BYTES:
            limit = f"{MAX_DOCUMENT_BYTES >> 20} MiB"
            raise InputError(f"{name}: is one JSON document of over {limit}; save it as JSON Lines")
    yield from _table_in(_parsed(content, name), name)


def _parsed(text: bytes | bytearray, name: str, lines_before: int = 0) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"{name}, line {lines_before + error.lineno}"
        raise InputError(f"{where}: is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{name}: is nested too deeply to be market data") from None
    except ValueError as error:
        raise InputError(f"{name}: is not valid JSON: {error}") from None


def _table_in(document: Any, name: str) -> list[Any]:
    """The rows of a document: a list, pandas' other layouts, or a reply that wraps one list."""
    if isinstance(document, list):
        return document
    values = list(document.values())
    try:
        if {"columns", "data"} <= document.keys():
            rows = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
            times = document.get("index", [None] * len(rows))
            return [{"": time} | row for time, row in zip(times, rows, strict=True)]
        tables = [v for v in values if v and isinstance(v, list) and isinstance(v[0], dict | list)]
        if len(tables) == 1:
            return tables[0]
        if all(isinstance(value, dict) for value in values) and len(values) > 1:
            if next(iter(document))[:1].isdigit():
                return [{"timestamp": time} | row for time, row in document.items()]
            return [
                {key: column.get(time) for key, column in document.items()} | {"": time}
                for time in values[0]
            ]
        arrays = {key: value for key, value in document.items() if isinstance(value, list)}
        if len(arrays) > 1 and not tables:
            return [
                dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)
            ]
    except (TypeError, ValueError):
        raise InputError(f"{name}: its columns and rows differ in length") from None
    if len(wrapped := [value for value in values if isinstance(value, dict)]) == 1 and not tables:
        return _table_in(wrapped[0], name)
    raise InputError(f"{name}: holds no single table, among the keys {list(document)[:8]}")


def _header(rows: Sequence[Any]) -> list[str]:
    """The columns' names, or none if they are to be guessed as for text with no header."""
    if isinstance(first := rows[0], list):
        if len(first) == len(_FREQTRADE_TRADES) and first[3] in ("buy", "sell"):
            return _FREQTRADE_TRADES
        is_kraken = len(first) == len(_KRAKEN_BARS) and list(map(type, first[6:])) == [str, int]
        return _KRAKEN_BARS if is_kraken else []
    return list(dict.fromkeys(key for row in rows if isinstance(row, dict) for key in _flat(row)))


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """A record's plain values, with those of Databento's header and levels."""
    flat = {key: value for key, value in record.items() if not isinstance(value, dict | list)}
    if len(str(index := flat.pop("", ""))) > 8:  # a pandas index that is a time
        flat.setdefault("timestamp", index)
    if isinstance(record.get("hd"), dict):
        flat = record["hd"] | flat
        for number, level in enumerate(record.get("levels") or ()):
            flat |= {f"{key}_{number:02}": value for key, value in dict(level).items()}
    return flat
