"""From one instrument's raw bars, of any contracts, to one continuous series in ticks."""

from dataclasses import replace

import numpy as np

from fxbt.configs.settings import Instrument, SessionName
from fxbt.core.arrays import Floats, Ints, Mask
from fxbt.core.errors import InputError
from fxbt.data.books import snap_books
from fxbt.data.ingest.bad_ticks import suspects
from fxbt.data.ingest.ordering import has_expiries
from fxbt.data.ingest.price_scale import scale_warnings
from fxbt.data.ingest.rolls import Rolled, front_month, stitch
from fxbt.data.locations import DataWarning
from fxbt.data.market import BarSeries
from fxbt.data.raw_bars import PRICES, RawBars, refuse
from fxbt.data.sessions import sessions
from fxbt.data.ticks import MAX_TICKS, floored, snap
from fxbt.kernels.records import BAR


def with_roll_gaps(rows: RawBars) -> RawBars:
    """For rows in time order that state their roll adjustment, states each roll's gap and open."""
    if (adjustment := rows.stated.get("roll_adjustment")) is None:
        return rows
    gaps, opens = np.diff(adjustment, prepend=adjustment[0]), rows.stated["roll_open"]
    # The row on which a contract began may have been left out.
    opens = np.where(opens != 0, opens, rows.prices[0] + gaps)
    return replace(rows, stated={"roll_gap": gaps, "roll_open": opens})


def tradable(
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
        kept = front_month(open_ns, close_ns, days, contracts, np.nan_to_num(rows.volume))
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


def in_ticks(
    rows: RawBars,
    contracts: Ints,
    open_ns: Ints,
    close_ns: Ints,
    kept: Mask,
    instrument: Instrument,
    known_contract: str,
) -> tuple[BarSeries, dict[str, Mask]]:
    """The kept rows as bars, and the text of each warning with the bars that it is about."""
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
    rows.warnings.extend(scale_warnings(known_contract, instrument.multiplier, rows.prices[3]))
    examined = _with_roll_prices(rows.prices, contracts[kept], rolled, float(tick))
    flags = suspects(examined).warnings(examined, rows.stamp_ns)
    snapped = f"were snapped to ticks of {instrument.tick_size:g}"
    if "books" not in rows.stated:
        return BarSeries(bars, rows.extra), flags | {snapped: was_snapped}
    books, levels_off_grid = snap_books(rows.stated["books"], tick, rows.format_info.depth)
    return BarSeries(bars, rows.extra, books), flags | {snapped: was_snapped | levels_off_grid}


def _with_roll_prices(prices: Floats, contracts: Ints, rolled: Rolled, tick_size: float) -> Floats:
    """The prices, with each roll's bar widened to the old contract's open in the new one's terms.

    A roll is priced from bars that are not traded, and this shows a bad tick in one of those.
    """
    rolls = np.flatnonzero(np.diff(contracts)) + 1
    if not len(rolls):
        return prices
    shifts = rolled.adjust_ticks[rolls] - rolled.adjust_ticks[rolls - 1]
    old_opens = (rolled.roll_open_ticks[rolls] - shifts) * tick_size
    prices = prices.copy()
    prices[1, rolls] = np.maximum(prices[1, rolls], old_opens)
    prices[2, rolls] = np.minimum(prices[2, rolls], old_opens)
    return prices
