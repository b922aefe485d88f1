"""Adjusts a stock's earlier prices for the splits and dividends that its file shows.

Some vendors list events that their prices already allow for, so a listed event is applied only
where the prices still show it. docs/guides/continuous-prices.md gives the rules.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from fxbt.configs.layers import Layer, resolve_partial
from fxbt.core.arrays import Floats, Ints, Mask
from fxbt.data import symbols
from fxbt.data.locations import DataWarning
from fxbt.data.raw_bars import RawBars
from fxbt.data.ticks import infer_tick, scaled, snap

# Names are compared without case, punctuation or Alpha Vantage's numbering.
_COLUMNS = {
    "adjusted": r"adj(usted)?close(price)?|closeadj(usted)?",
    "split": r"(stock)?splits?(ratio|factor|coefficient)?",
    "dividend": r"(cash|ex)?dividends?(amount|cash)?|div(cash|amt)",
}
# With no Adj Close, these two mark yfinance's history(), whose prices are wholly adjusted.
_YFINANCE = {"dividends", "stocksplits"}
# A step of this ratio stands out from a night's move by itself.
_CLEAR_RATIO = 1.2
# The log odds with which prices must contradict what the columns' names imply.
_OVERRULING_LOG_ODDS = 4.0
_CENT = 0.01
_LEAST_PRICE_TICKS = 1000
_SAME_DAY_NS = 20 * 3600 * 10**9


def action_columns(names: Iterable[str]) -> list[str]:
    """Those of the names that are of adjusted closes, splits or dividends."""
    return [name for name in names if re.fullmatch("|".join(_COLUMNS.values()), _plain(name))]


def adjusted(rows: RawBars, layer: Layer) -> RawBars:
    """One instrument's rows, in any order, adjusted as data.adjust says, with a warning of how.

    Prepared files and futures of several expiries are left as they are.
    """
    columns = _columns_of(rows)
    if not columns or "roll_gap" in rows.stated or not resolve_partial(layer).data.adjust:
        return rows
    names = [rows.symbols[index] for index in np.unique(rows.symbol_ids)]
    priced = np.flatnonzero(np.all(rows.prices[[0, 3]] > 0, axis=0))
    if len(priced) < 2 or (len(names) > 1 and any(map(symbols.futures_root, names))):
        return rows
    times_ns, once = np.unique(rows.stamp_ns[priced], return_index=True)
    # An event on a row with no prices takes effect at the next bar.
    history = _History(rows, columns, priced[once], np.searchsorted(times_ns, rows.stamp_ns))
    prices, shares, reasons = history.factors()
    if not reasons:
        return rows
    bar = np.minimum(history.bar_of_row, len(times_ns) - 1)
    stated_tick = symbols.identified(layer, names[0], rows.specs)[1].get("instrument.tick_size")
    traded = rows.prices[:, priced]
    traded_tick = stated_tick or infer_tick(traded)
    tick = _tick_for(traded, traded * prices[bar[priced]], traded_tick)

    def on_grid(values: Floats) -> Floats:
        return scaled(snap(values * prices[bar], tick)[0], tick)  # type: ignore[arg-type]

    text = f"prices were adjusted {' and '.join(reasons)}; data.adjust = false leaves them"
    if not stated_tick:
        spec = rows.specs.get(names[0], {}) | {"instrument.tick_size": float(tick)}
        rows = replace(rows, specs=dict.fromkeys(names, spec))
        if float(tick) != traded_tick:
            text += (
                f". They need a tick of {float(tick):g}, not {traded_tick:g}, "
                "and settings in ticks count in it"
            )
    rows.warnings.append(DataWarning(text))
    new_prices = on_grid(rows.prices)
    asks = {"asks": on_grid(rows.stated["asks"].T).T} if "asks" in rows.stated else {}
    # An adjusted close that equals the close keeps these bars from being adjusted again.
    marker = {columns.get("adjusted", "adj_close"): new_prices[3]}
    return replace(
        rows,
        prices=new_prices,
        volume=rows.volume * shares[bar],
        stated=rows.stated | asks,
        extra=rows.extra | marker,
    )


@dataclass(frozen=True)
class _History:
    """A stock's bars in time order, with the events that its columns give."""

    rows: RawBars
    columns: dict[str, str]  # by role
    row_of_bar: Ints
    bar_of_row: Ints

    def factors(self) -> tuple[Floats, Floats, list[str]]:
        """What each bar's prices and volume are to be multiplied by, and the reasons in words."""
        opens, _, _, closes = self.rows.prices[:, self.row_of_bar]
        vendors = self._vendors_factors(closes)
        base = np.ones(len(closes)) if vendors is None else vendors
        reasons = []
        if by_vendor := bool(np.any(base != 1)):
            reasons.append(f"for splits and dividends by the column {self.columns['adjusted']}")
        before = np.r_[opens[0] * base[0], (closes * base)[:-1]]
        seems_adjusted = vendors is not None or set(map(_plain, self.columns.values())) >= _YFINANCE

        ratios, cash = self._events("split"), self._events("dividend")
        splits = -np.log(np.where(ratios > 0, ratios, 1))
        is_event = (splits != 0) | (cash > 0)
        gaps = np.log(opens * base / before)
        if not gaps[is_event].any():  # some files repeat the last close as the open
            gaps = np.log(closes * base / before)
        quiet = np.abs(gaps[1:][~is_event[1:]])
        noise = max(1.5 * float(np.median(quiet)) if len(quiet) else 0, 0.001)

        # Vendors write a split as new shares for old or as old for new.
        is_clear = np.abs(splits) >= np.log(_CLEAR_RATIO)
        steps = np.where(is_clear & (np.abs(gaps) > np.abs(splits) / 2), np.abs(splits), 0)
        steps *= np.sign(gaps)
        as_traded = bool(steps.any()) and not by_vendor
        small = np.where(is_clear, 0, splits)
        if as_traded or _shows(gaps, small, noise, seems_adjusted or bool(is_clear.any())):
            steps += small
        payouts = np.zeros(len(closes)) if by_vendor else self._payouts(cash, before, steps)
        if not (as_traded or _shows(gaps - steps, payouts, noise, seems_adjusted)):
            payouts[:] = 0

        if applied := _counted(steps != 0, payouts != 0):
            reasons.append(f"for {applied}")
        left = _counted((splits != 0) & (steps == 0), (cash > 0) & (cash < before) & (payouts == 0))
        if left and not by_vendor:
            text = f"the prices seem to allow already for {left}, and were not adjusted again"
            self.rows.warnings.append(DataWarning(text))
        vendors_steps = -np.diff(np.log(base), prepend=np.log(base[0]))
        vendors_splits = np.where(np.abs(vendors_steps) >= np.log(_CLEAR_RATIO), vendors_steps, 0)
        shares = 1 / _later_product(steps + vendors_splits)
        return base * _later_product(steps + payouts), shares, reasons

    def _vendors_factors(self, closes: Floats) -> Floats | None:
        """The adjusted close over the close: all 1 if that never changes, None if there is none."""
        if (name := self.columns.get("adjusted")) is None:
            return None
        theirs = self.rows.extra[name][self.row_of_bar]
        is_known = np.isfinite(theirs) & (theirs > 0)
        if np.any(theirs < 0) or not is_known.any():
            text = f"{name} is not above zero, so it is no ratio to adjust prices by"
            self._warn(text, ~is_known)
            return None
        known = np.flatnonzero(is_known)
        theirs, closes = theirs[known], closes[known]
        rounding = min(_CENT, max(infer_tick(theirs), infer_tick(closes))) / 2 + 2e-6 * theirs
        if np.max((theirs - rounding) / closes) <= np.min((theirs + rounding) / closes):
            return np.ones(len(is_known))
        self._warn(f"a bar with no {name} was adjusted as the one before it", ~is_known)
        return (theirs / closes)[np.maximum(is_known.cumsum() - 1, 0)]

    def _events(self, role: str) -> Floats:
        """Each bar's split ratio or dividend, or 0. One on the first bar changes nothing."""
        found = np.zeros(len(self.row_of_bar))
        if (name := self.columns.get(role)) is None:
            return found
        values = self.rows.extra[name]
        is_event = np.isfinite(values) & (values > 0) & (self.bar_of_row < len(found))
        if role == "split":
            is_event &= values != 1
        found[self.bar_of_row[is_event]] = values[is_event]
        pauses_ns = np.diff(self.rows.stamp_ns[self.row_of_bar])
        is_frequent = len(found) >= 20 and np.median(pauses_ns) < 7 * _SAME_DAY_NS
        if is_frequent and np.mean(found > 0) > 0.5:
            self._warn(
                f"{name} has a value on most bars, so it was not taken for events", found > 0
            )
            return np.zeros(len(found))
        # A file of intraday bars may repeat the day's event on each.
        is_repeat = (found[1:] == found[:-1]) & (pauses_ns < _SAME_DAY_NS)
        return np.where(np.r_[True, is_repeat], 0, found)

    def _payouts(self, cash: Floats, closes_before: Floats, split_steps: Floats) -> Floats:
        """The log step in price that each dividend makes. It is paid after that day's split."""
        shares_of_price = cash / (closes_before * np.exp(split_steps))
        is_absurd = shares_of_price >= 1
        self._warn("a dividend that is not less than the price was ignored", is_absurd)
        return np.log1p(-np.where(is_absurd, 0, shares_of_price))

    def _warn(self, text: str, bars: Mask) -> None:
        if bars.any():
            origin = self.rows.origins[self.row_of_bar[bars.argmax()]]
            self.rows.warnings.append(DataWarning(text, int(origin)))


def _plain(name: str) -> str:
    return re.sub(r"^\d\. |[\W_]", "", name.casefold())


def _columns_of(rows: RawBars) -> dict[str, str]:
    """The name of the column for each role, of those that are not empty."""
    return {
        role: name
        for name in reversed(rows.extra)
        for role, pattern in _COLUMNS.items()
        if re.fullmatch(pattern, _plain(name)) and not np.isnan(rows.extra[name]).all()
    }


def _shows(gaps: Floats, steps: Floats, noise: float, seems_adjusted: bool) -> bool:
    """Whether the log `gaps` between bars hold these steps, which are each too small to tell.

    Gaps are taken to follow Student's t with 3 degrees of freedom, so one crash decides nothing.
    """
    without, within = (np.log1p((rest / noise) ** 2 / 3) for rest in (gaps, gaps - steps))
    log_odds = 2 * float(np.sum(without - within))
    return log_odds > (_OVERRULING_LOG_ODDS if seems_adjusted else -_OVERRULING_LOG_ODDS)


def _later_product(log_steps: Floats) -> Floats:
    """For each bar, the product of the steps that come after it."""
    return np.r_[np.exp(log_steps[:0:-1]).cumprod()[::-1], 1.0]


def _counted(splits: Mask, dividends: Mask) -> str:
    counts = {"split": np.count_nonzero(splits), "dividend": np.count_nonzero(dividends)}
    return " and ".join(f"{n:,} {noun}{'s' * int(n > 1)}" for noun, n in counts.items() if n)


def _tick_for(traded: Floats, adjusted_prices: Floats, traded_tick: float) -> Fraction:
    """The tick as traded, which costs and stops are meant in, unless it would blur the prices."""
    finest = min(traded_tick, _CENT)
    least_ticks = min(_LEAST_PRICE_TICKS, traded[3].min() / finest / 2)
    tick = Fraction(str(traded_tick))
    while snap(adjusted_prices, tick)[1].any() and tick > 1e-12:
        if float(tick) <= finest and adjusted_prices[3].min() >= least_ticks * float(tick):
            break
        tick /= 10
    return tick
