"""From files to one instrument's bars: in time order, in ticks, rolled and resampled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as with_fields

from fxbt.configs.bar_rule import bar_rule
from fxbt.configs.layers import Layer, resolve, resolve_partial
from fxbt.configs.settings import Instrument, SessionName
from fxbt.core.arrays import Ints, Mask
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.books import quoted_bars, quoted_prices, snap_books
from fxbt.data.ingest import quality
from fxbt.data.ingest.cache import cached_rows
from fxbt.data.ingest.ordering import bar_times, has_expiries, in_order
from fxbt.data.ingest.read_all import read_rows
from fxbt.data.ingest.resampling import resampled
from fxbt.data.ingest.rolls import front_month, stitch
from fxbt.data.locations import DataWarning, format_warnings
from fxbt.data.market import BarSeries, Market, MarketInfo, Span
from fxbt.data.order_flow import MEASURES, require_measures
from fxbt.data.raw_bars import PRICES, RawBars, refuse
from fxbt.data.readers.columns import named_extras
from fxbt.data.readers.sources import Source, describe
from fxbt.data.sessions import SECOND_NS, sessions
from fxbt.data.ticks import MAX_TICKS, floored, infer_tick, snap
from fxbt.kernels.records import BAR

# Events give no bar when nothing trades, so only a long pause is worth a warning.
EVENT_GAP_NS = 3600 * SECOND_NS


def load_market(
    sources: Sequence[Source],
    layer: Layer,
    extra: Sequence[str] | None = (),
    span: Span | None = None,
    must_be_named: bool = False,
) -> Market:
    """Reads `sources` into one instrument's market, with warnings about the bars in `span`.

    `extra` names columns that must be complete; None takes every numeric one as it is. With
    `must_be_named`, a file that names no symbol is refused and not taken for the one wanted.
    """
    source, data = describe(sources), resolve_partial(layer).data
    wanted = layer.get("instrument.symbol", "")
    rows = _with_columns(sources, layer, extra)
    rows = quality.priced(symbols.select_instrument(rows, wanted, source, must_be_named))
    rows, contracts = in_order(rows, data.repeats)
    if data.fillers == "drop":
        is_filler = quality.fillers(rows)
        rows.warn(is_filler, f"{quality.FILLERS}, and were skipped")
        rows, contracts = rows.take(~is_filler), contracts[~is_filler]
    flags = {f"{quality.INCONSISTENT}, and were left so": quality.inconsistent(rows)}
    if "asks" in rows.stated:
        rows = quoted_bars(rows)
    known, instrument = _instrument(rows, layer)
    open_ns, close_ns, bar_ns = bar_times(rows, source)
    kept = _tradable(rows, contracts, open_ns, close_ns, instrument.session)
    series, off_grid = _in_ticks(rows, contracts, open_ns, close_ns, kept, instrument)
    flags = {text: flagged[kept] for text, flagged in flags.items()}
    flags = {f"were snapped to ticks of {instrument.tick_size:g}": off_grid} | flags
    rows, bar_spec = rows.take(kept), rows.format_info.bar_spec
    flags[f"{quality.FILLERS}; data.fillers = drop skips them"] = quality.fillers(rows)
    flags["have no volume, which counts as 0"] = quality.lacks_volume(rows)
    if series.books is not None:
        text = "fill no order: the book was crossed or stale, or the bar ended before one arrived"
        flags[text] = series.books["level_size"][:, 0] == 0
    unnamed = instrument.symbol or sources[0].name.partition(".")[0]
    names = [rows.symbols[index] or unnamed for index in np.unique(rows.symbol_ids)]

    fine, lasts, rule = series.bars, np.arange(len(series)), bar_rule(data.bars)
    least_gap_ns = max(bar_ns, EVENT_GAP_NS) if bar_spec.price and bar_spec.bars else bar_ns
    if rule and str(rule) != bar_spec.bars:
        if not bar_spec.is_by_time or rule.length_ns != bar_ns:
            length_ns = bar_ns if bar_spec.is_by_time else 0
            series, lasts = resampled(series, length_ns, rule, instrument, source)
            bar_ns = rule.length_ns or int(
                np.median(series.bars["close_ns"] - series.bars["open_ns"])
            )
        bar_spec = with_fields(bar_spec, bars=str(rule))
    part = (span or Span()).of(series.bars)
    if not len(series.bars[part]):
        raise InputError(
            f"{source}: no bar is between --start and --end; "
            f"the data runs from {iso(fine['open_ns'][0])} to {iso(fine['close_ns'][-1])}"
        )
    for name in extra or ():
        refuse(
            np.isnan(series.extra[name][part]),
            lambda row: rows.locate(lasts[part][row]),
            lambda _, name=name: f"{name} is empty; fill it in, or skip such bars with --start",  # type: ignore[misc]
        )
    used = slice(np.r_[-1, lasts][part.start] + 1, lasts[part.stop - 1] + 1)
    spanned = rows.take(used)
    for text, flagged in flags.items():
        spanned.warn(flagged[used], text)
    _, pauses = quality.gaps(fine["open_ns"][used], fine["close_ns"][used], least_gap_ns)
    warnings = format_warnings(rows.warnings + pauses, rows.sources)
    return Market(MarketInfo(instrument, known, names, bar_ns, warnings, bar_spec), series[part])


def _with_columns(sources: Sequence[Source], layer: Layer, extra: Sequence[str] | None) -> RawBars:
    """The sources' bars, with only the columns in `extra` and the order-flow measures."""
    rows, source = cached_rows(sources, layer), describe(sources)
    if extra is None or not len(rows):
        return rows
    to_come = ["book_bid", "book_ask"] if "asks" in rows.stated else []
    require_measures(extra, [*rows.extra, *to_come], source)
    extra = [name for name in extra if name not in to_come]
    try:
        named = named_extras(rows.extra, extra, source)
    except InputError:
        if rows.format_info.bar_spec.bars:
            raise
        # Only a reader that was asked for the column can say which line spoils it.
        rows, _ = read_rows(sources, layer, extra)
        named = {name: rows.extra[name] for name in extra}
    return replace(rows, extra={n: rows.extra[n] for n in MEASURES if n in rows.extra} | named)


def _instrument(rows: RawBars, layer: Layer) -> tuple[str, Instrument]:
    """Identifies the instrument, and returns it after the known contract whose costs apply."""
    found = rows.symbols[rows.symbol_ids[0]]
    if "roll_gap" in rows.stated:
        # A prepared file's instrument was settled once already.
        layer = rows.specs.get(found, {}) | layer
    known, settled = symbols.identified(layer, found, rows.specs, rows.format_info.known_contract)
    for key, value in symbols.spec_of(found, rows.specs).items():
        if key not in layer and settled[key] != value:
            text = f"{key} is {settled[key]} for {known}, but {value} in the definitions"
            rows.warnings.append(DataWarning(f"{text}; set it to choose"))
    if settled.get("instrument.tick_size") is None:
        quoted = quoted_prices(rows.stated["books"]) if "books" in rows.stated else np.zeros(0)
        settled["instrument.tick_size"] = infer_tick(quoted if len(quoted) else rows.prices)
    return known, resolve(settled).instrument


def _tradable(
    rows: RawBars, contracts: Ints, open_ns: Ints, close_ns: Ints, session: SessionName
) -> Mask:
    """Which rows to keep: those of the front month, less any that overlap an earlier bar."""
    kept = np.ones(len(rows), bool)
    if has_expiries(rows) and np.any(contracts != contracts[0]) and "roll_gap" not in rows.stated:
        if not np.any(rows.volume > 0):
            raise InputError(
                f"{rows.locate(0)}: choosing among several contracts needs their volume; "
                f"name one, as in --instrument {rows.symbols[rows.symbol_ids[-1]]}"
            )
        days, _ = sessions(session, open_ns)
        kept = front_month(open_ns, days, contracts, np.nan_to_num(rows.volume))
        rows.warn(
            ~np.isin(days, days[kept]), "were skipped, in sessions where the front month has no bar"
        )
    if "close_ns" in rows.stated:
        # Two contracts' bars need not end together, unless they are cut by time.
        latest_ns = np.maximum.accumulate(np.where(kept, close_ns, open_ns[0]))
        overlaps = kept & (open_ns < np.r_[open_ns[0], latest_ns[:-1]])
        rows.warn(overlaps, "open before an earlier one has closed, and were skipped")
        kept &= ~overlaps
    return kept


def _in_ticks(
    rows: RawBars,
    contracts: Ints,
    open_ns: Ints,
    close_ns: Ints,
    kept: Mask,
    instrument: Instrument,
) -> tuple[BarSeries, Mask]:
    """Converts the kept rows to rolled bars in ticks. Also says which were off the tick grid."""
    tick, is_mid = instrument.tick, rows.format_info.bar_spec.price == "mid"
    ticks, off_grid = floored(rows.prices, tick) if is_mid else snap(rows.prices, tick)
    refuse(
        np.abs(ticks).max(axis=0) > MAX_TICKS,
        rows.locate,
        lambda _: f"the price is over {MAX_TICKS:.0e} ticks of {instrument.tick_size:g}",
    )
    opens, _, _, closes = whole = ticks.astype(np.int64)
    stated = [
        snap(rows.stated[name], tick)[0]
        for name in ("roll_gap", "roll_open")
        if name in rows.stated
    ]
    rolled = stitch(open_ns, contracts, opens, closes, kept, np.array(stated) if stated else None)
    rows.warnings.extend(map(DataWarning, rolled.warnings))

    rows, was_snapped = rows.take(kept), np.any(off_grid, axis=0)[kept] & (not is_mid)
    bars = np.empty(len(rows), BAR)
    bars["open_ns"], bars["close_ns"] = open_ns[kept], close_ns[kept]
    for price, values in zip(PRICES, whole, strict=True):
        bars[f"{price}_ticks"] = values[kept]
    bars["volume"] = np.where(rows.volume > 0, rows.volume, 0.0)
    bars["adjust_ticks"], bars["roll_open_ticks"] = rolled.adjust_ticks, rolled.roll_open_ticks
    _, bars["contract"] = np.unique(rows.symbol_ids, return_inverse=True)
    if "books" not in rows.stated:
        return BarSeries(bars, rows.extra), was_snapped
    books, levels_off_grid = snap_books(rows.stated["books"], tick, rows.format_info.depth)
    return BarSeries(bars, rows.extra, books), was_snapped | levels_off_grid
