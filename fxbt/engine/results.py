"""A backtest in the user's units: its tables and its hash."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fxbt.configs.settings import exact
from fxbt.core.arrays import Floats, Ints
from fxbt.core.clock import LATEST_NS
from fxbt.core.long_arrays import BLOCK_ROWS, blocks, each_block, located, picked, release
from fxbt.data.ticks import scaled
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import History, LegHistory
from fxbt.engine.column_buffer import ColumnBuffer
from fxbt.engine.metrics import period_ends
from fxbt.engine.round_trips import round_trips
from fxbt.kernels.records import CAUSES, LIQUIDITIES, MATCHES, REASONS, Records

_EXITS = ("stop", "target", "time")
_UTC_NS = pa.timestamp("ns", "UTC")


class Results:
    """Converts a History from ticks and lots to prices and units, and makes its tables."""

    def __init__(self, history: History, contexts: Sequence[InstrumentContext]) -> None:
        self.history, self.contexts = history, contexts
        instruments = [context.settings.instrument for context in contexts]
        self._lots = [exact(instrument.lot_size) for instrument in instruments]
        fills, legs = history.fills, history.fill_legs
        self._quantity = _in_units(fills["lots"], legs, self._lots)
        self._price = _in_units(fills["price_halfticks"], legs, [i.tick / 2 for i in instruments])
        # Each instrument as of every close of the account.
        self.positions: list[Floats] = []
        self.pnls: list[Floats] = []
        for leg, lot in zip(history.legs, self._lots, strict=True):
            columns = ColumnBuffer(len(history.close_ns))
            for part in blocks(history.close_ns):
                seen = self._last_bars(leg, part)
                found = {"position": scaled(_as_of(leg.position_lots, seen), lot)}
                if len(contexts) > 1:
                    found["pnl"] = _as_of(leg.net_pnl, seen)
                columns.extend(found)
            self.positions.append(columns["position"])
            self.pnls.append(columns["pnl"] if len(contexts) > 1 else leg.net_pnl)
        for row in history.interventions[
            history.interventions["cause"] == CAUSES.index("data_end")
        ]:
            self._show_closed(int(row["leg"]), int(row["time_ns"]))

    def _last_bars(self, leg: LegHistory, closes: slice) -> Ints | slice:
        """A leg's latest bar at each of those closes of the account, or -1 before its first."""
        if len(self.contexts) == 1:
            return closes
        return located(leg.close_ns, self.history.close_ns[closes], "right") - 1

    @cached_property
    def periods(self) -> tuple[Ints, float]:
        """Which closes end a period of returns, and how many periods make a year."""
        return period_ends(self.history.open_ns, self.contexts)

    def _show_closed(self, leg: int, since_ns: int) -> None:
        """A market that has ended has no bar of its own to show that it was closed."""
        history, own_ns = self.history, self.history.legs[leg].close_ns
        until_ns = np.r_[own_ns[own_ns >= since_ns], LATEST_NS][0]
        closed = slice(*history.close_ns.searchsorted([since_ns, until_ns]))
        self.positions[leg][closed] = 0
        if until_ns == LATEST_NS:
            self.pnls[leg][closed] = history.final_legs["net_pnl"][leg]

    @cached_property
    def group_pnls(self) -> dict[str, Floats]:
        """Each group's profit as of every close. It is empty unless there are several groups."""
        found: dict[str, Floats] = {}
        for context, pnl in zip(self.contexts, self.pnls, strict=True):
            name = context.settings.risk.group or "others"
            found[name] = found.get(name, 0) + pnl
        return found if len(found) > 1 else {}

    def leverage_by_block(self) -> Iterator[Floats]:
        """The gross notional over equity at each close, or 0 where there is no equity."""
        history = self.history
        for part in blocks(history.equity, history.close_ns, *self.positions):
            equity = history.equity[part]
            gross = np.zeros(len(equity))
            for context, leg, held in zip(self.contexts, history.legs, self.positions, strict=True):
                assert leg.ranges
                instrument, rate = context.settings.instrument, context.rate
                seen = self._last_bars(leg, part)
                # Before its first bar, a leg holds nothing at any price.
                seen = seen if isinstance(seen, slice) else seen.clip(0)
                prices = np.abs(scaled(_as_of(leg.ranges.close_ticks, seen), instrument.tick))
                worth = instrument.multiplier * (1 / prices if instrument.inverse else prices)
                if rate:
                    worth *= prices if rate == "price" else rate.at(_as_of(leg.close_ns, seen))
                gross += np.abs(held[part]) * worth
            yield np.divide(gross, equity, np.zeros(len(gross)), where=equity > 0)

    def benchmark(self, closes: Ints | list[int]) -> Floats:
        """The equity of buy and hold at the strategy's risk, at those closes.

        Under portfolio sizing it was sized alike. Otherwise its profit is scaled in hindsight.
        """
        history = self.history
        equity, held = history.equity, history.buy_and_hold_equity
        unscaled = picked(held, closes)
        if self.contexts[0].settings.risk.portfolio_volatility:
            return unscaled
        points = np.r_[0, self.periods[0]]
        own, market = (
            np.diff(picked(curve, points)).std() if len(points) > 2 else 0
            for curve in (equity, held)
        )
        if not (own and market):
            return unscaled
        return held[0] + (unscaled - held[0]) * (own / market)

    @cached_property
    def interventions(self) -> Records:
        """The scan's interventions, with one for each exit by a stop, a target or the time.

        The scan notes such an exit only if it also keeps the strategy from entering again.
        """
        noted, fills, legs = self.history.interventions, self.history.fills, self.history.fill_legs
        parts = [noted[~np.isin(noted["cause"], list(map(CAUSES.index, _EXITS)))]]
        for name in _EXITS:
            is_exit = (fills["ends_trip"] != 0) & (fills["reason"] == REASONS.index(name))
            by_leg = split_by_leg(fills[is_exit], legs[is_exit], len(self.contexts))
            for index, (leg, own) in enumerate(zip(self.history.legs, by_leg, strict=True)):
                exits = np.zeros(len(own), noted.dtype)
                exits["time_ns"] = picked(leg.close_ns, located(leg.open_ns, own["open_ns"]))
                exits["leg"], exits["cause"] = index, CAUSES.index(name)
                exits["asked_lots"] = -own["lots"]
                parts.append(exits)
        joined = np.concatenate(parts)
        return joined[np.argsort(joined["time_ns"], kind="stable")]

    @property
    def _symbols(self) -> pa.Array:
        """The instruments' symbols.

        They are made late, since the first Arrow array imports pandas, which a summary does not
        need.
        """
        return pa.array([context.symbol for context in self.contexts])

    def fills_table(self) -> pa.Table:
        fills = self.history.fills
        names = [context.info.contracts for context in self.contexts]
        firsts = np.cumsum([0, *map(len, names)])
        contracts = pa.array([name for listed in names for name in listed])
        has_books = any(context.info.bar_spec.has_books for context in self.contexts)
        return _in_order(
            {
                "timestamp": pa.array(fills["open_ns"], _UTC_NS),
                "symbol": contracts.take(firsts[self.history.fill_legs] + fills["contract"]),
                "quantity": self._quantity,
                "price": self._price,
                "fee": fills["fee"],
                "liquidity": pa.array(LIQUIDITIES).take(fills["liquidity"]),
                "reason": pa.array(REASONS).take(fills["reason"]),
                **({"matched_by": pa.array(MATCHES).take(fills["match"])} if has_books else {}),
            },
            "timestamp",
        )

    def equity_tables(self) -> Iterator[pa.Table]:
        """`equity_table`, a block at a time."""
        columns = self.history.close_ns, self.history.equity, *self.positions, *self.pnls
        return map(self.equity_table, blocks(*columns))

    def equity_table(self, closes: slice = slice(None)) -> pa.Table:
        history, is_portfolio = self.history, len(self.contexts) > 1
        equity = history.equity[closes]
        columns = {
            "timestamp": pa.array(history.close_ns[closes], _UTC_NS),
            # Units of different instruments do not add up to anything.
            "position": pa.nulls(len(equity), "f8") if is_portfolio else self.positions[0][closes],
            "equity": equity,
        }
        for leg, context in enumerate(self.contexts if is_portfolio else ()):
            columns[f"position_{context.symbol}"] = self.positions[leg][closes]
            columns[f"pnl_{context.symbol}"] = self.pnls[leg][closes]
        return pa.table(columns)

    def trades_table(self) -> pa.Table:
        """Round trips that have ended, in the order that they did."""
        fills, legs = self.history.fills, self.history.fill_legs
        traded = np.flatnonzero(fills["reason"] != REASONS.index("roll"))
        by_leg = split_by_leg(traded, legs[traded], len(self.contexts))
        trips = np.concatenate(
            [round_trips(fills, *own) for own in zip(by_leg, self.history.legs, strict=True)]
        )
        trips = trips[np.argsort(trips["exit_fill"])]
        entries, ended = trips["entry_fill"], trips["exit_fill"]
        halfticks = [context.settings.instrument.tick / 2 for context in self.contexts]
        return _in_order(
            {
                "entry_time": pa.array(fills["open_ns"][entries], _UTC_NS),
                "exit_time": pa.array(fills["open_ns"][ended], _UTC_NS),
                "symbol": self._symbols.take(legs[ended]),
                "quantity": _in_units(trips["peak_lots"], legs[ended], self._lots),
                "pnl": fills["trip_pnl"][ended],
                "exit_reason": pa.array(REASONS).take(fills["reason"][ended]),
                "entry_price": self._price[entries],
                "exit_price": self._price[ended],
                "mae": _in_units(trips["adverse_halfticks"], legs[ended], halfticks),
                "mfe": _in_units(trips["favourable_halfticks"], legs[ended], halfticks),
            },
            "exit_time",
        )

    def interventions_table(self) -> pa.Table:
        interventions = self.interventions
        return _in_order(
            {
                "timestamp": pa.array(interventions["time_ns"], _UTC_NS),
                "symbol": self._symbols.take(interventions["leg"]),
                "cause": pa.array(CAUSES).take(interventions["cause"]),
                "asked": _in_units(interventions["asked_lots"], interventions["leg"], self._lots),
                "allowed": _in_units(
                    interventions["allowed_lots"], interventions["leg"], self._lots
                ),
            },
            "timestamp",
        )

    def ledger_sha256(self) -> str:
        """A hash of the fills, positions and equity, by which two runs are shown to be equal.

        It is taken over the reported values, so it does not depend on how the ledger holds them.
        """
        history, fills = self.history, self.history.fills
        order = np.argsort(fills["open_ns"], kind="stable")
        of_fills = [fills["open_ns"], self._quantity, self._price, fills["fee"]]
        of_fills += [fills["liquidity"], fills["reason"]]
        digest = hashlib.sha256(np.array([len(fills), len(history.equity)], "<i8").tobytes())
        of_closes = [history.close_ns, *self.positions, history.equity]
        for column in chain((values[order] for values in of_fills), of_closes):
            for own in each_block(column):
                digest.update(np.ascontiguousarray(own, column.dtype.newbyteorder("<")).data)
        return digest.hexdigest()


def _in_order(columns: Mapping[str, Any], time_column: str) -> pa.Table:
    """The columns as a table in order of time. One instrument's are so already, and not copied."""
    table = pa.table(columns)
    times = table[time_column].to_numpy()
    return table if np.all(times[1:] >= times[:-1]) else table.sort_by(time_column)


def _as_of(values: Records, bars: Ints | slice) -> Records:
    """The values at these bars, where -1 is before the first and gives 0."""
    if isinstance(bars, slice):
        found = np.array(values[bars])
        release(values[max(0, bars.start - BLOCK_ROWS) : bars.stop])
        return found
    return np.where(bars >= 0, picked(values, bars), 0)


def split_by_leg(values: Records, legs: Records, leg_count: int) -> list[Records]:
    """Each leg's values, in their order."""
    if leg_count == 1:
        return [values]
    ends = np.bincount(legs, minlength=leg_count).cumsum()
    return np.split(values[np.argsort(legs, kind="stable")], ends[:-1])


def _in_units(counts: Ints, legs: Records, units: Sequence[Fraction]) -> Floats:
    """Scales each count by the unit of its own leg."""
    found = np.empty(len(counts))
    for own, unit in zip(split_by_leg(np.arange(len(legs)), legs, len(units)), units, strict=True):
        found[own] = scaled(counts[own], unit)
    return found
