"""Databento OHLCV: DBN decoded straight into arrays, and what its CSV export shares with it."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fxbt.data.rows import PRICES, Floats, Ints, Rows, refuse
from fxbt.data.sessions import DAY_NS, SECOND_NS
from fxbt.data.symbols import is_continuous
from fxbt.errors import InputError

# Bar length by record type. 36 is a daily bar cut at the session's end.
BAR_NS = {32: SECOND_NS, 33: 60 * SECOND_NS, 34: 3600 * SECOND_NS, 35: DAY_NS, 36: DAY_NS}
PRICE_SCALE = 1e9
UNDEFINED_PRICE = 2**63 - 1

OHLCV_FIELDS = [
    ("length", "u1"),
    ("rtype", "u1"),
    ("publisher_id", "<u2"),
    ("instrument_id", "<u4"),
    ("ts_event", "<u8"),
    *((name, "<i8") for name in PRICES),
    ("volume", "<u8"),
]


def is_dbn(content: bytes) -> bool:
    return content[:3] == b"DBN" and content[3:4] < b" "


def scaled_prices(fixed_point: NDArray[np.int64] | Floats) -> Floats:
    return np.where(fixed_point >= UNDEFINED_PRICE, np.nan, fixed_point / PRICE_SCALE)


def named_by_contract(symbols: list[str], ids: Ints, instruments: Ints) -> tuple[list[str], Ints]:
    """Split a continuous symbol (NQ.v.0) by instrument id, since its prices jump at each roll."""
    continuous = np.array([is_continuous(symbol) or not symbol for symbol in symbols])
    if not continuous.any():
        return symbols, ids
    pairs, ids = np.unique(
        ids << 32 | np.where(continuous[ids], instruments, 0), return_inverse=True
    )
    names = [
        f"{symbols[pair >> 32]}#{pair & 0xFFFFFFFF}"
        if continuous[pair >> 32]
        else symbols[pair >> 32]
        for pair in pairs.tolist()
    ]
    return names, ids


def read_dbn(content: bytes, name: str) -> Rows:
    import databento_dbn

    start = 8 + struct.unpack("<I", content[4:8].ljust(4, b"\xff"))[0]
    if start > len(content):
        raise InputError(f"{name}: the file is cut off inside its DBN header")
    try:
        metadata = databento_dbn.Metadata.decode(content[:start])
    except databento_dbn.DBNError as error:
        raise InputError(f"{name}: the DBN header is damaged: {error}") from None
    if not str(metadata.schema).startswith("ohlcv"):
        schema = metadata.schema or "mixed"
        raise InputError(f"{name}: holds {schema} records, but fxbt reads only OHLCV bars")

    layout = np.dtype(OHLCV_FIELDS + [("ts_out", "<u8")] * metadata.ts_out)
    count, rest = divmod(len(content) - start, layout.itemsize)

    def locate(row: int) -> str:
        return f"{name}, record {row + 1}"

    if rest:
        raise InputError(f"{locate(count)}: the file is cut off inside this record")
    if not count:
        raise InputError(f"{name}: holds no bars")
    records = np.frombuffer(content, layout, offset=start)
    rtype = int(records["rtype"][0])
    foreign = (records["length"] != layout.itemsize // 4) | (records["rtype"] != rtype)
    foreign[0] |= rtype not in BAR_NS
    refuse(foreign, locate, lambda _: f"not a valid {metadata.schema} record")
    refuse(records["ts_event"] >= 2**63 - 2 * DAY_NS, locate, lambda _: "the time is undefined")

    stamp_ns = records["ts_event"].astype(np.int64)
    instruments = records["instrument_id"].astype(np.int64)
    symbols, ids = _symbols(metadata.mappings, instruments, stamp_ns // DAY_NS, locate)
    symbols, ids = named_by_contract(symbols, ids, instruments)
    return Rows(
        stamp_ns,
        scaled_prices(np.stack([records[price] for price in PRICES])),
        records["volume"].astype(np.float64),
        ids,
        symbols,
        extra={},
        locate=locate,
        bar_ns=BAR_NS[rtype],
        stamp="open",
    )


def _symbols(
    mappings: dict[str, Any],
    instruments: Ints,
    days: Ints,
    locate: Callable[[int], str],
) -> tuple[list[str], Ints]:
    """An instrument id is unique only within a day, so it is looked up by date."""
    spans = sorted(
        (
            int(str(span["symbol"])) << 20 | _day(span["start_date"]),
            _day(span["end_date"]),
            index,
        )
        for index, listed in enumerate(mappings.values())
        for span in listed
        if str(span["symbol"]).isdigit() and int(str(span["symbol"])) < 2**32
    )
    if not spans:
        return [""], np.zeros(len(days), np.int64)
    keys, end_days, indices = np.array(spans, np.int64).T
    found = np.searchsorted(keys, instruments << 20 | days, side="right") - 1
    refuse(
        (found < 0) | (keys[found] >> 20 != instruments) | (days >= end_days[found]),
        locate,
        lambda row: f"instrument id {instruments[row]} has no symbol on this date",
    )
    used, ids = np.unique(indices[found], return_inverse=True)
    names = list(mappings)
    return [names[index] for index in used], ids


def _day(date: object) -> int:
    return int(np.datetime64(str(date), "D").astype(np.int64))
