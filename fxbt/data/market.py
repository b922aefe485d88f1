"""From files to one instrument's bars: in time order, in ticks, and rolled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fxbt.configs.contracts import contract_layer
from fxbt.configs.layers import Layer, resolve, scoped, section_layer, unchecked
from fxbt.configs.settings import Instrument, Session, Settings
from fxbt.data import symbols
from fxbt.data.rolls import front_month, stitch
from fxbt.data.rows import PRICES, Floats, Ints, Mask, Rows, commonest_gap_ns, iso, refuse
from fxbt.data.sessions import DAY_NS, sessions
from fxbt.data.sources import Source, priced, read_rows
from fxbt.data.ticks import MAX_TICKS, infer_tick, snap
from fxbt.data.times import EARLIEST_NS, LATEST_NS
from fxbt.errors import InputError
from fxbt.kernels.records import BAR, Records


@dataclass(frozen=True)
class Span:
    """Bars that open at or after the start and before the end."""

    start_ns: int = EARLIEST_NS
    end_ns: int = LATEST_NS

    def of(self, bars: Records) -> slice:
        return slice(*map(int, np.searchsorted(bars["open_ns"], [self.start_ns, self.end_ns])))


@dataclass(frozen=True)
class Chunk:
    """Consecutive bars, with the user's extra columns."""

    bars: Records
    extra: dict[str, Floats]

    def __len__(self) -> int:
        return len(self.bars)

    def __getitem__(self, part: slice) -> "Chunk":
        return Chunk(self.bars[part], {name: values[part] for name, values in self.extra.items()})

    def split(self, bars: int) -> list["Chunk"]:
        return [self[first : first + bars] for first in range(0, len(self), bars)]

    @staticmethod
    def joined(chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        extra = {name: np.concatenate([c.extra[name] for c in chunks]) for name in chunks[0].extra}
        return Chunk(np.concatenate([chunk.bars for chunk in chunks]), extra)


@dataclass(frozen=True)
class MarketInfo:
    """What the bars are. A feed sends this first."""

    instrument: Instrument
    known_contract: str  # whose typical costs apply; "" if none
    contracts: list[str]  # the names behind each bar's `contract`
    bar_ns: int
    warnings: list[str]

    def settings(self, layer: Layer) -> Settings:
        """The market's own settings under those that the model and the user chose."""
        symbol = layer.get("instrument.symbol") or self.instrument.symbol
        named = symbols.known_contract(layer.get("instrument.symbol", ""), "", layer)
        return resolve(
            contract_layer(self.known_contract, layer),
            section_layer(instrument=self.instrument),
            scoped(layer, "contracts", self.known_contract),
            {} if self.known_contract else contract_layer(named, layer),
            layer,
            scoped(layer, "portfolio", symbol),
        )


@dataclass(frozen=True)
class Market:
    info: MarketInfo
    series: Chunk


def load_market(
    sources: Sequence[Source],
    layer: Layer,
    extra: Sequence[str] | None = (),
    span: Span | None = None,
    must_be_named: bool = False,
) -> Market:
    """`extra` names columns that must be complete; None takes every numeric one as it is."""
    source = str(sources[0]) + (f" and {len(sources) - 1} more" if len(sources) > 1 else "")
    wanted = layer.get("instrument.symbol", "")
    rows = read_rows(sources, unchecked(layer).data, extra)
    rows = priced(symbols.select_instrument(rows, wanted, source, must_be_named))
    found = rows.symbols[rows.symbol_ids[0]]
    known = symbols.known_contract(wanted, found, layer)
    layer = contract_layer(known, layer) | layer
    layer["instrument.symbol"] = wanted or symbols.instrument_of(found)

    rows, contracts = _in_order(rows)
    if layer.get("instrument.tick_size") is None:
        layer["instrument.tick_size"] = infer_tick(rows.prices)
    instrument = resolve(layer).instrument
    open_ns, close_ns, bar_ns = _bar_times(rows, source)
    kept = _tradable(rows, contracts, open_ns, instrument.session)
    ticks, off_grid = snap(rows.prices, instrument.tick)
    refuse(
        np.abs(ticks).max(axis=0) > MAX_TICKS,
        rows.locate,
        lambda _: f"the price is over {MAX_TICKS:.0e} ticks of {instrument.tick_size:g}",
    )
    opens, _, _, closes = ticks = ticks.astype(np.int64)
    rolled = stitch(open_ns, contracts, opens, closes, kept)

    rows = rows.take(kept)
    used, contract_ids = np.unique(rows.symbol_ids, return_inverse=True)
    bars = np.empty(len(rows), BAR)
    bars["open_ns"], bars["close_ns"] = open_ns[kept], close_ns[kept]
    for price, values in zip(PRICES, ticks, strict=True):
        bars[f"{price}_ticks"] = values[kept]
    bars["volume"] = np.where(rows.volume > 0, rows.volume, 0.0)
    bars["adjust_ticks"], bars["roll_open_ticks"] = rolled.adjust_ticks, rolled.roll_open_ticks
    bars["contract"] = contract_ids

    part = (span or Span()).of(bars)
    if not len(bars[part]):
        raise InputError(
            f"{source}: no bar is between --start and --end; "
            f"the data runs from {iso(bars['open_ns'][0])} to {iso(bars['close_ns'][-1])}"
        )
    rows = rows.take(np.arange(len(rows))[part])
    rows.warnings.extend(rolled.warnings)
    rows.warn(
        np.any(off_grid, axis=0)[kept][part], f"were snapped to ticks of {instrument.tick_size:g}"
    )
    _check_values(rows, extra or ())
    unnamed = instrument.symbol or sources[0].name.partition(".")[0]
    names = [rows.symbols[index] or unnamed for index in used]
    info = MarketInfo(instrument, known, names, bar_ns, rows.warnings)
    return Market(info, Chunk(bars[part], rows.extra))


def _in_order(rows: Rows) -> tuple[Rows, Ints]:
    """Sorted by time, less exact repeats. Also each row's contract: its expiry, if it has one."""
    contracts = rows.symbol_ids.copy()
    for index in np.unique(rows.symbol_ids):
        symbol, own = rows.symbols[index], rows.symbol_ids == index
        if symbols.is_outright(symbol):
            contracts[own] = symbols.expiry_months(symbol, rows.stamp_ns[own])
    order = np.lexsort((contracts, rows.stamp_ns))
    rows, contracts = rows.take(order), contracts[order]

    repeat = np.r_[False, np.diff(rows.stamp_ns) == 0]
    if _has_expiries(rows):
        repeat[1:] &= np.diff(contracts) == 0
    if not repeat.any():
        return rows, contracts
    values = np.vstack([rows.prices, rows.volume, *rows.extra.values()])
    same = (values[:, 1:] == values[:, :-1]) | (np.isnan(values[:, 1:]) & np.isnan(values[:, :-1]))
    refuse(
        repeat & np.r_[False, ~same.all(axis=0)],
        rows.locate,
        lambda row: f"has the same time as {rows.locate(row - 1)}, but other values",
    )
    rows.warn(repeat, "repeat an earlier one exactly and were skipped")
    return rows.take(~repeat), contracts[~repeat]


def _has_expiries(rows: Rows) -> bool:
    return all(symbols.is_outright(rows.symbols[index]) for index in np.unique(rows.symbol_ids))


def _bar_times(rows: Rows, source: str) -> tuple[Ints, Ints, int]:
    """Opens, closes and the usual length. A bar is cut short rather than overlap its neighbour."""
    stamps_ns, position = np.unique(rows.stamp_ns, return_inverse=True)
    gaps_ns = np.diff(stamps_ns)
    usual_ns = rows.bar_ns or commonest_gap_ns(stamps_ns)
    if usual_ns is None:
        raise InputError(f"{source}: has one bar only, so its length is unknown")
    bar_ns = min(usual_ns, 366 * DAY_NS)
    # The day that the clocks go back lasts 25 hours.
    is_longer_day = (gaps_ns == bar_ns + DAY_NS // 24) & (bar_ns >= DAY_NS)
    lengths_ns = np.where(is_longer_day, gaps_ns, np.minimum(gaps_ns, bar_ns))
    if rows.stamp == "close":
        return rows.stamp_ns - np.r_[bar_ns, lengths_ns][position], rows.stamp_ns, bar_ns
    length_ns = np.r_[lengths_ns, bar_ns][position]
    return rows.stamp_ns, rows.stamp_ns + length_ns, bar_ns


def _tradable(rows: Rows, contracts: Ints, open_ns: Ints, session: Session) -> Mask:
    if not _has_expiries(rows) or np.all(contracts == contracts[0]):
        return np.ones(len(rows), bool)
    if not np.any(rows.volume > 0):
        raise InputError(f"{rows.locate(0)}: choosing among several contracts needs their volume")
    days, _ = sessions(session, open_ns)
    kept = front_month(open_ns, days, contracts, np.nan_to_num(rows.volume))
    rows.warn(
        ~np.isin(days, days[kept]), "were skipped, in sessions where the front month has no bar"
    )
    return kept


def _check_values(rows: Rows, required: Sequence[str]) -> None:
    for name in required:
        refuse(
            np.isnan(rows.extra[name]),
            rows.locate,
            lambda _, name=name: f"{name} is empty; fill it in, or skip such bars with --start",  # type: ignore[misc]
        )
    rows.warn(rows.inconsistent(), "have a price outside their high and low, and were left so")
    if not np.isnan(rows.volume).all():
        rows.warn(~(rows.volume >= 0), "have no volume, which counts as 0")
