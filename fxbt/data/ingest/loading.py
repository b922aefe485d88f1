"""From files to one instrument's bars: in time order, in ticks, rolled and resampled."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace as with_fields

from fxbt.configs.bar_rule import bar_rule
from fxbt.configs.layers import Layer, resolve, resolve_partial
from fxbt.configs.settings import Instrument
from fxbt.core.arrays import Ints
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data import symbols
from fxbt.data.books import quoted_bars, quoted_prices
from fxbt.data.calendars import for_contract
from fxbt.data.ingest import hours, quality
from fxbt.data.ingest.continuous import in_ticks, tradable, with_roll_gaps
from fxbt.data.ingest.ordering import bar_times, in_order
from fxbt.data.ingest.resampling import resampled, thinned
from fxbt.data.ingest.selection import RowSelector
from fxbt.data.locations import DataWarning, format_warnings
from fxbt.data.market import EmptySpanError, Market, MarketInfo, Span
from fxbt.data.raw_bars import BarSpec, RawBars, refuse
from fxbt.data.readers.definitions import UNDECIDED
from fxbt.data.readers.sources import Source, describe
from fxbt.data.sessions import SECOND_NS
from fxbt.data.ticks import infer_tick
from fxbt.data.trading_year import calendar_year, year_of_bars

# Events give no bar when nothing trades, so only a long pause is worth a warning.
EVENT_GAP_NS = 3600 * SECOND_NS


def load_market(
    sources: Sequence[Source],
    layer: Layer,
    extra: Sequence[str] | None = (),
    span: Span | None = None,
    must_be_named: bool = False,
    with_history: bool = False,
    selector: RowSelector | None = None,
) -> Market:
    """Reads `sources` into one instrument's market, with warnings about the bars in `span`.

    `extra` names columns that must be complete; None takes every numeric one as it is. With
    `must_be_named`, a file that names no symbol is refused and not taken for the one wanted.
    `with_history` keeps the bars before `span` too, unchecked, for a warm-up.
    """
    selector = selector or RowSelector()
    choices = None if extra is None else list(extra), span, must_be_named, with_history
    make = partial(_made, sources, layer, *choices, selector)
    return selector.cache_of(sources, layer).market(layer, choices, make)


def _made(
    sources: Sequence[Source],
    layer: Layer,
    extra: Sequence[str] | None,
    span: Span | None,
    must_be_named: bool,
    with_history: bool,
    selector: RowSelector,
) -> Market:
    source, data = describe(sources), resolve_partial(layer).data
    rows = selector.rows_of(sources, layer, extra, must_be_named)
    rows, contracts = in_order(rows, data.repeats)
    rows = with_roll_gaps(rows)
    if data.fillers == "drop":
        is_filler = quality.fillers(rows)
        rows.warn(is_filler, f"{quality.FILLERS}, and were skipped")
        rows, contracts = rows.take(~is_filler), contracts[~is_filler]
    flags = {f"{quality.INCONSISTENT}, and were left so": quality.inconsistent(rows)}
    if "asks" in rows.stated:
        rows = quoted_bars(rows)
    known, instrument = _instrument(rows, layer)
    open_ns, close_ns, bar_ns = bar_times(rows, source)
    kept = tradable(rows, contracts, open_ns, close_ns, instrument.session)
    series, price_flags = in_ticks(rows, contracts, open_ns, close_ns, kept, instrument, known)
    flags = {text: flagged[kept] for text, flagged in flags.items()}
    flags = price_flags | flags
    rows, bar_spec = rows.take(kept), rows.format_info.bar_spec
    flags[f"{quality.FILLERS}; data.fillers = drop skips them"] = quality.fillers(rows)
    flags["have no volume, which counts as 0"] = quality.lacks_volume(rows)
    if series.books is not None:
        text = "fill no order: the book was crossed or stale, or the bar ended before one arrived"
        flags[text] = series.books["level_size"][:, 0] == 0
    unnamed = instrument.symbol or sources[0].name.partition(".")[0]
    names = [rows.symbols[index] or unnamed for index in rows.used_symbol_ids()]

    session = for_contract(instrument.session, known or instrument.symbol)
    times_ns = series.bars["open_ns"], series.bars["close_ns"]
    if data.regular_hours and not bar_spec.regular_hours:
        regular = hours.regular_rows(rows, session, *times_ns, bar_ns, source)
        rows, series = rows.take(regular), thinned(series, regular)
        flags = {text: flagged[regular] for text, flagged in flags.items()}
        bar_spec = with_fields(bar_spec, regular_hours=True)
    elif hours.states_hours(session):
        flags |= hours.hour_flags(session, *times_ns, bar_ns)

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
        raise EmptySpanError(
            f"{source}: no bar is between --start and --end; "
            f"the data runs from {iso(fine['open_ns'][0])} to {iso(fine['close_ns'][-1])}"
        )
    bar_spec = _with_year(bar_spec, session, series.bars["open_ns"], bar_ns)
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
    info = MarketInfo(instrument, known, names, bar_ns, warnings, bar_spec)
    return Market(info, series[: part.stop] if with_history else series[part])


def _with_year(bar_spec: BarSpec, session: str, open_ns: Ints, bar_ns: int) -> BarSpec:
    """States the bars' year, unless it is the session's."""
    if not bar_spec.is_by_time:
        return bar_spec
    # A paper session that builds its bars from the same events has only the calendar to go by.
    is_from_events = bool(bar_spec.price and bar_spec.bars and not bar_spec.regular_hours)
    year = year_of_bars(session, open_ns, bar_ns, is_from_events)
    return with_fields(bar_spec, year=UNSET if year == calendar_year(session, bar_ns) else year)


def _instrument(rows: RawBars, layer: Layer) -> tuple[str, Instrument]:
    """Identifies the instrument, and returns it after the known contract whose costs apply."""
    found = rows.symbols[rows.symbol_ids[0]]
    if "roll_gap" in rows.stated:
        # A prepared file's instrument was settled once already.
        layer = rows.specs.get(found, {}) | layer
    known, settled = symbols.identified(layer, found, rows.specs, rows.format_info.known_contract)
    if UNDECIDED in settled and "instrument.multiplier" not in settled:
        raise InputError(
            f"the definition of {found} does not decide its multiplier: {settled[UNDECIDED]}; "
            "set instrument.multiplier"
        )
    for key, value in symbols.spec_of(found, rows.specs).items():
        if key not in layer and settled[key] != value:
            text = f"{key} is {settled[key]} for {known}, but {value} in the definitions"
            rows.warnings.append(DataWarning(f"{text}; set it to choose"))
    if settled.get("instrument.tick_size") is None:
        quoted = quoted_prices(rows.stated["books"]) if "books" in rows.stated else np.zeros(0)
        settled["instrument.tick_size"] = infer_tick(quoted if len(quoted) else rows.prices)
    return known, resolve(settled).instrument
