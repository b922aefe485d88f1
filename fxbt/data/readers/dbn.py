"""Reads DBN, Databento's binary format, straight into arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fxbt.core.arrays import Floats, Ints
from fxbt.core.clock import LATEST_NS
from fxbt.core.errors import InputError
from fxbt.data.events import EVENT, EventCapabilities, Events, no_levels
from fxbt.data.locations import first_origin, place
from fxbt.data.raw_bars import PRICES, FormatInfo, RawBars, refuse
from fxbt.data.readers import databento
from fxbt.data.readers.definitions import COUNTS, FIXED_POINT, WORDS, Definitions, defined
from fxbt.data.sessions import DAY_NS
from fxbt.kernels import _cpu
from fxbt.kernels.records import BOOK_DEPTH, Records, as_bytes, record

MAX_HEADER_BYTES = 1 << 30
OHLCV_FIELDS = [
    ("length", "u1"),
    ("rtype", "u1"),
    ("publisher_id", "<u2"),
    ("instrument_id", "<u4"),
    ("ts_event", "<u8"),
    *((name, "<i8") for name in PRICES),
    ("volume", "<u8"),
]
_TRADES, _LEVELS, _SAMPLES, _ORDERS = range(4)  # DbnShape in dbn.h
# By schema: its shape, the record types that it may have, and how many levels each shows.
EVENT_SCHEMAS = {
    "trades": (_TRADES, (0,), 0),
    "mbo": (_ORDERS, (160,), 0),
    "mbp-10": (_LEVELS, (10,), 10),
    "mbp-1": (_LEVELS, (1,), 1),
    "tbbo": (_LEVELS, (1, 197), 1),
    "cmbp-1": (_LEVELS, (177,), 1),
    "tcbbo": (_LEVELS, (177, 194), 1),
    "bbo-1s": (_SAMPLES, (195,), 1),
    "bbo-1m": (_SAMPLES, (196,), 1),
    "cbbo-1s": (_SAMPLES, (192,), 1),
    "cbbo-1m": (_SAMPLES, (193,), 1),
}
Bytes = NDArray[np.uint8]


def is_dbn(content: bytes) -> bool:
    return content[:3] == b"DBN" and content[3:4] < b" "


def is_consolidated(schema: str) -> bool:
    return schema.startswith(("c", "tc"))


def event_bytes(schema: str) -> int:
    shape, _, shown = EVENT_SCHEMAS[schema]
    return 56 if shape == _ORDERS else 48 + 32 * shown


def decoded_events(raw: Bytes, schema: str, origin: int) -> tuple[Records, Floats, Ints]:
    """Decodes `raw`, which is [records, bytes], up to its first invalid record.

    Returns the events, their levels, and the keys of their symbols.
    """
    (shape, rtypes, shown), (count, size) = EVENT_SCHEMAS[schema], raw.shape
    rtype = raw[0, 1] if raw[0, 1] in rtypes else rtypes[0]
    layout = record(
        "DbnLayout", shape=shape, rtype=rtype, record_bytes=size, depth=shown, latest_ns=LATEST_NS
    )
    records, levels = np.empty(count, EVENT), np.empty((count, 2, shown, 2))
    keys, result = np.empty(count, np.int64), record("DbnResult")
    _cpu.decode_dbn(
        as_bytes(layout), raw, count, origin, as_bytes(records), levels, keys, as_bytes(result)
    )
    decoded, key_count = result[0].tolist()
    return records[:decoded], levels[:decoded], keys[:key_count]


class DbnFile:
    """One DBN file. The header is read at once, and `batches` streams the records."""

    def __init__(
        self, head: bytes, rest: Iterator[bytes], source: int, names: Sequence[str]
    ) -> None:
        import databento_dbn

        self._sources = names
        self._origin = first_origin(source, "record")
        name = names[source]
        start = 8 + int.from_bytes(head[4:8].ljust(4, b"\xff"), "little")
        content = bytearray(head)
        while len(content) < start <= MAX_HEADER_BYTES and (block := next(rest, None)):
            content += block
        if len(content) < start:
            raise InputError(f"{name}: the file is cut off inside its DBN header")
        self._header = bytes(content[:start])
        self._head = bytes(content[start:])
        self._rest = rest
        try:
            metadata = databento_dbn.Metadata.decode(self._header)
            self._symbology = _Symbology(metadata.mappings)
        except (databento_dbn.DBNError, ValueError) as error:
            raise InputError(f"{name}: the DBN header is damaged: {error}") from None
        if metadata.schema is None:
            raise InputError(
                f"{name}: mixes record types, as a live recording does; "
                "save each schema to a file of its own"
            )
        self._schema = str(metadata.schema)
        self._extra_bytes = 8 if metadata.ts_out else 0  # a send time after each record
        self._done = 0

    @property
    def kind(self) -> str:
        if self._schema in EVENT_SCHEMAS:
            return self._capabilities.kind
        return "bars" if self._schema.startswith("ohlcv") else "other"

    @property
    def _capabilities(self) -> EventCapabilities:
        shape, _, shown = EVENT_SCHEMAS[self._schema]
        return databento.capabilities_of(
            BOOK_DEPTH if shape == _ORDERS else shown, shape != _SAMPLES
        )

    def batches(self) -> Iterator[RawBars | Events | Definitions]:
        read: Callable[[Bytes], RawBars | Events | Definitions]
        tail = self._head or next(self._rest, b"")
        if not tail:
            return
        if self.kind == "bars":
            read, size = self._bars, np.dtype(OHLCV_FIELDS).itemsize + self._extra_bytes
        elif self.kind != "other":
            read, size = self._events, event_bytes(self._schema) + self._extra_bytes
        else:
            # These layouts differ between versions.
            read = self._definitions if self._schema == "definition" else self._others
            size = max(4 * tail[0], 24)
        while True:
            if count := len(tail) // size:
                yield read(np.frombuffer(tail, np.uint8, count * size).reshape(count, size))
                self._done += count
            tail = tail[count * size :]
            if (block := next(self._rest, None)) is None:
                break
            tail += block
        if tail:
            raise InputError(f"{self._locate(0)}: the file is cut off inside this record")

    def _origins(self, count: int) -> Ints:
        return self._origin + self._done + 1 + np.arange(count)

    def _locate(self, row: int) -> str:
        return place(self._sources, self._origin + self._done + row + 1)

    def _check(self, raw: Bytes, time_ns: NDArray[np.uint64], is_known_type: bool = True) -> Ints:
        """Refuses records of another type or with no time, and returns the times as int64."""
        foreign = (raw[:, 0] != raw.shape[1] // 4) | (raw[:, 1] != raw[0, 1]) | (not is_known_type)
        refuse(foreign, self._locate, lambda _: f"not a valid {self._schema} record")
        refuse(time_ns >= LATEST_NS, self._locate, lambda _: "the time is undefined")
        return time_ns.astype(np.int64)

    def _symbols(self, raw: Bytes, time_ns: Ints) -> tuple[Ints, list[str]]:
        instruments = raw[:, 4:8].view("<u4")[:, 0].astype(np.int64)
        keys, ids = np.unique(instruments << 20 | time_ns // DAY_NS, return_inverse=True)
        names = self._symbology.names(keys, lambda key: self._locate(int(np.argmax(ids == key))))
        symbols, inverse = np.unique(names, return_inverse=True)
        return inverse[ids], symbols.tolist()

    def _bars(self, raw: Bytes) -> RawBars:
        records = raw[:, : np.dtype(OHLCV_FIELDS).itemsize].view(OHLCV_FIELDS)[:, 0]
        bar_ns = databento.BAR_NS.get(int(raw[0, 1]))
        stamp_ns = self._check(raw, records["ts_event"], bar_ns is not None)
        return RawBars(
            stamp_ns,
            databento.scaled_prices(np.stack([records[price] for price in PRICES])),
            records["volume"].astype(np.float64),
            *self._symbols(raw, stamp_ns),
            extra={},
            origins=self._origins(len(raw)),
            sources=self._sources,
            format_info=FormatInfo(bar_ns, "open"),
        )

    def _events(self, raw: Bytes) -> Events:
        records, levels, keys = decoded_events(raw, self._schema, self._origin + self._done + 1)
        if len(records) < len(raw):
            raise InputError(f"{self._locate(len(records))}: not a valid {self._schema} record")
        symbols = self._symbology.names(
            keys, lambda key: self._locate(int(np.argmax(records["symbol"] == key)))
        )
        if is_consolidated(self._schema):
            records["venue"] = 0  # a consolidated book is one book, whoever last changed it
        return Events(self._capabilities, records, levels, symbols)

    def _others(self, raw: Bytes) -> Events:
        records = np.zeros(len(raw), EVENT)
        records["time_ns"] = self._check(raw, raw[:, 16:24].view("<u8")[:, 0])
        records["origin"] = self._origins(len(raw))
        records["symbol"], symbols = self._symbols(raw, records["time_ns"])
        return Events(EventCapabilities("other"), records, no_levels(len(raw)), symbols)

    def _definitions(self, raw: Bytes) -> Definitions:
        import databento_dbn

        time_ns = self._check(raw, raw[:, 16:24].view("<u8")[:, 0], raw[0, 1] == 19)
        try:
            decoder = databento_dbn.DBNDecoder()
            decoder.write(self._header + raw.tobytes())
            found: Sequence[Any] = decoder.decode()[1:]
            numbers, counts = (
                np.array([[getattr(each, name) for each in found] for name in names])
                for names in (FIXED_POINT, COUNTS)
            )
            words = [[str(getattr(each, name)) for each in found] for name in WORDS]
        except (databento_dbn.DBNError, ValueError) as error:
            raise InputError(f"{self._locate(0)}: a definition is damaged: {error}") from None
        if len(found) != len(raw):
            raise InputError(f"{self._locate(len(found))}: not a valid definition record")
        return defined(time_ns, words, databento.scaled_prices(numbers), counts)


class _Symbology:
    """Maps instrument ids to symbols. An id is unique only within a day, so it goes by date."""

    def __init__(self, mappings: dict[str, Any]) -> None:
        spans = sorted(
            (
                int(str(span["symbol"])) << 20 | _day(span["start_date"]),
                _day(span["end_date"]),
                index,
            )
            for index, listed in enumerate(mappings.values())
            for span in listed
            if str(span["symbol"]).isdecimal() and int(str(span["symbol"])) < 2**32
        )
        self._starts, self._end_days, self._indices = (
            np.array(spans, np.int64).reshape(-1, 3).T.copy()
        )
        self._names = list(mappings)
        self._known: dict[int, str] = {}

    def names(self, keys: Ints, locate: Callable[[int], str]) -> list[str]:
        """The contract's name for each key, which is an instrument id << 20 | a day."""
        if len(self._known) > 100_000:
            self._known.clear()
        for index, key in enumerate(keys.tolist()):
            if key not in self._known:
                if (name := self._look_up(key)) is None:
                    raise InputError(
                        f"{locate(index)}: instrument id {key >> 20} has no symbol on this date"
                    )
                self._known[key] = databento.contract_name(name, key >> 20)
        return [self._known[key] for key in keys.tolist()]

    def _look_up(self, key: int) -> str | None:
        if not len(self._starts):
            return ""
        span = int(self._starts.searchsorted(key, "right")) - 1
        covers = span >= 0 and self._starts[span] >> 20 == key >> 20
        return (
            self._names[self._indices[span]]
            if covers and key % 2**20 < self._end_days[span]
            else None
        )


def _day(date: object) -> int:
    return max(0, min(int(np.datetime64(str(date), "D").astype(np.int64)), 2**20 - 1))
