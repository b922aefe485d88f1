"""A backtest in the user's units: its tables and its hash."""

import hashlib
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np
import pyarrow as pa

from fxbt.configs.settings import exact
from fxbt.core.arrays import Floats, Ints
from fxbt.data.ticks import scaled
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import History
from fxbt.kernels.records import CAUSES, LIQUIDITIES, MATCHES, REASONS, Records

_EXITS = ("stop", "target")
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
            lots, pnl = leg.position_lots, leg.net_pnl
            if len(contexts) > 1:
                seen = np.searchsorted(leg.close_ns, history.close_ns, "right")
                lots, pnl = np.r_[0, lots][seen], np.r_[0, pnl][seen]
            self.positions.append(scaled(lots, lot))
            self.pnls.append(pnl)

    @cached_property
    def interventions(self) -> Records:
        """The scan's interventions, with one for each exit by a stop or a target.

        The scan notes such an exit only if it also keeps the strategy from entering again.
        """
        noted, fills, legs = self.history.interventions, self.history.fills, self.history.fill_legs
        parts = [noted[~np.isin(noted["cause"], list(map(CAUSES.index, _EXITS)))]]
        for name in _EXITS:
            is_exit = (fills["ends_trip"] != 0) & (fills["reason"] == REASONS.index(name))
            by_leg = split_by_leg(fills[is_exit], legs[is_exit], len(self.contexts))
            for index, (leg, own) in enumerate(zip(self.history.legs, by_leg, strict=True)):
                exits = np.zeros(len(own), noted.dtype)
                exits["time_ns"] = leg.close_ns[np.searchsorted(leg.open_ns, own["open_ns"])]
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
        return pa.table(
            {
                "timestamp": pa.array(fills["open_ns"], _UTC_NS),
                "symbol": contracts.take(firsts[self.history.fill_legs] + fills["contract"]),
                "quantity": self._quantity,
                "price": self._price,
                "fee": fills["fee"],
                "liquidity": pa.array(LIQUIDITIES).take(fills["liquidity"]),
                "reason": pa.array(REASONS).take(fills["reason"]),
                **({"matched_by": pa.array(MATCHES).take(fills["match"])} if has_books else {}),
            }
        ).sort_by("timestamp")

    def equity_table(self) -> pa.Table:
        history, is_portfolio = self.history, len(self.contexts) > 1
        columns = {
            "timestamp": pa.array(history.close_ns, _UTC_NS),
            # Units of different instruments do not add up to anything.
            "position": pa.nulls(len(history.equity), "f8") if is_portfolio else self.positions[0],
            "equity": history.equity,
        }
        for leg, context in enumerate(self.contexts if is_portfolio else ()):
            columns[f"position_{context.symbol}"] = self.positions[leg]
            columns[f"pnl_{context.symbol}"] = self.pnls[leg]
        return pa.table(columns)

    def trades_table(self) -> pa.Table:
        """Round trips that have ended, in the order that they did."""
        fills, legs = self.history.fills, self.history.fill_legs
        entries, peak_lots = np.zeros((2, len(fills)), np.int64)
        traded = np.flatnonzero(fills["reason"] != REASONS.index("roll"))
        for own in split_by_leg(traded, legs[traded], len(self.contexts)):
            after = fills["lots"][own].cumsum()
            starts = np.flatnonzero(
                (after != 0) & (np.sign(after) != np.sign(np.r_[0, after[:-1]]))
            )
            exits = own[fills["ends_trip"][own] != 0]
            peaks = np.maximum.reduceat(np.abs(after), starts) * np.sign(after[starts])
            entries[exits], peak_lots[exits] = own[starts[: len(exits)]], peaks[: len(exits)]
        ended = np.flatnonzero(fills["ends_trip"])
        return pa.table(
            {
                "entry_time": pa.array(fills["open_ns"][entries[ended]], _UTC_NS),
                "exit_time": pa.array(fills["open_ns"][ended], _UTC_NS),
                "symbol": self._symbols.take(legs[ended]),
                "quantity": _in_units(peak_lots[ended], legs[ended], self._lots),
                "pnl": fills["trip_pnl"][ended],
                "exit_reason": pa.array(REASONS).take(fills["reason"][ended]),
            }
        ).sort_by("exit_time")

    def interventions_table(self) -> pa.Table:
        interventions = self.interventions
        return pa.table(
            {
                "timestamp": pa.array(interventions["time_ns"], _UTC_NS),
                "symbol": self._symbols.take(interventions["leg"]),
                "cause": pa.array(CAUSES).take(interventions["cause"]),
                "asked": _in_units(interventions["asked_lots"], interventions["leg"], self._lots),
                "allowed": _in_units(
                    interventions["allowed_lots"], interventions["leg"], self._lots
                ),
            }
        ).sort_by("timestamp")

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
        for column in [values[order] for values in of_fills] + of_closes:
            digest.update(np.ascontiguousarray(column, column.dtype.newbyteorder("<")).data)
        return digest.hexdigest()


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
