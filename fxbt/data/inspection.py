"""Describes files as they were read, before rolls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import Layer, unchecked
from fxbt.data import symbols
from fxbt.data.rows import iso
from fxbt.data.sources import Source, priced, read_rows
from fxbt.data.ticks import infer_tick


def inspect_files(paths: Sequence[Source], layer: Layer) -> dict[str, Any]:
    rows = read_rows(paths, unchecked(layer).data)
    wanted = layer.get("instrument.symbol", "")
    if wanted:
        rows = symbols.select_instrument(rows, wanted, str(paths[0]))
    count, rows = len(rows), priced(rows)
    names = sorted(rows.symbols[index] for index in np.unique(rows.symbol_ids))
    tradable = [name for name in names if not symbols.is_spread(name)]
    is_one = len(set(map(symbols.instrument_of, tradable))) == 1
    known = symbols.known_contract(wanted, tradable[0] if is_one else "", layer)
    tick_size = (contract_layer(known, layer) | layer).get("instrument.tick_size")

    order = np.lexsort((rows.stamp_ns, rows.symbol_ids))
    repeats = np.zeros(len(rows), bool)
    repeats[order[1:]] = (np.diff(rows.stamp_ns[order]) == 0) & (
        np.diff(rows.symbol_ids[order]) == 0
    )
    rows.warn(repeats, "repeat an earlier time")
    rows.warn(rows.inconsistent(), "have a price outside their high and low")
    first, last = rows.stamp_ns.argmin(), len(rows) - 1 - rows.stamp_ns[::-1].argmax()
    has_volume = rows.volume >= 0
    return {
        "kind": "bars",
        "rows": count,
        "first_ts": iso(rows.stamp_ns[first]),
        "last_ts": iso(rows.stamp_ns[last]),
        "first_price": float(rows.prices[3, first]),
        "last_price": float(rows.prices[3, last]),
        "volume": float(rows.volume[has_volume].sum()) if has_volume.any() else None,
        "symbols": [name for name in names if name],
        "tick_size": tick_size or infer_tick(rows.prices),
        "warnings": rows.warnings,
    }
