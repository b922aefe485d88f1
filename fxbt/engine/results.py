"""A backtest in the user's units: its tables, its hash and its summary."""

import csv
import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import to_builtins

from fxbt.configs.settings import Settings, exact
from fxbt.data.market import MarketInfo
from fxbt.data.rows import iso
from fxbt.data.ticks import scaled
from fxbt.engine.backtest import History
from fxbt.engine.metrics import drawdowns, period_ends, ratios
from fxbt.kernels.actions import ActionSpace
from fxbt.kernels.records import LIQUIDITIES, REASONS

SUMMARY_VERSION = 1
_UTC_NS = pa.timestamp("ns", "UTC")


class Results:
    def __init__(self, history: History, settings: Settings, info: MarketInfo) -> None:
        self.history, self.settings, self._info = history, settings, info
        lot, fills = exact(settings.instrument.lot_size), history.fills
        self.position = scaled(history.position_lots, lot)
        self._quantity = scaled(fills["lots"], lot)
        self._price = scaled(fills["price_halfticks"], settings.instrument.tick / 2)

    def fills_table(self) -> pa.Table:
        fills = self.history.fills
        return pa.table(
            {
                "timestamp": pa.array(fills["open_ns"], _UTC_NS),
                "symbol": pa.array(self._info.contracts).take(fills["contract"]),
                "quantity": self._quantity,
                "price": self._price,
                "fee": fills["fee"],
                "liquidity": pa.array(LIQUIDITIES).take(fills["liquidity"]),
                "reason": pa.array(REASONS).take(fills["reason"]),
            }
        )

    def equity_table(self) -> pa.Table:
        timestamp = pa.array(self.history.close_ns, _UTC_NS)
        return pa.table(
            {"timestamp": timestamp, "position": self.position, "equity": self.history.equity}
        )

    def write_fills(self, path: Path) -> None:
        table, open_ns = self.fills_table(), self.history.fills["open_ns"]
        times = open_ns.view("M8[ns]").astype("M8[ns]" if np.any(open_ns % 10**9) else "M8[s]")
        columns = {name: table[name].to_pylist() for name in table.column_names[1:]}
        columns["symbol"] = list(map(_inert, columns["symbol"]))
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(table.column_names)
            writer.writerows(
                zip(np.datetime_as_string(times, timezone="UTC"), *columns.values(), strict=True)
            )

    def ledger_sha256(self) -> str:
        """Over the reported values, so it does not depend on how the ledger holds them."""
        history, fills = self.history, self.history.fills
        digest = hashlib.sha256(np.array([len(fills), len(history.equity)], "<i8").tobytes())
        for column in (
            *(fills["open_ns"], self._quantity, self._price, fills["fee"]),
            *(fills["liquidity"], fills["reason"]),
            *(history.close_ns, self.position, history.equity),
        ):
            digest.update(np.ascontiguousarray(column, column.dtype.newbyteorder("<")).data)
        return digest.hexdigest()

    def summary(self, space: ActionSpace | None) -> dict[str, Any]:
        history, settings = self.history, self.settings
        equity, cash = history.equity, settings.account.cash
        periods, per_year = period_ends(history.open_ns, self._info.bar_ns, equity, settings)
        ruined = bool(equity.min() <= 0)
        sharpe, sortino = (None, None) if ruined else ratios(periods, per_year)
        net_pnl = float(equity[-1] - cash)
        warnings = []
        if ruined:
            warnings.append(
                f"equity was at or below zero by {iso(history.close_ns[np.argmax(equity <= 0)])}: "
                "a broker would have closed this account, and its ratios are undefined"
            )
        if net_pnl < 0 < (sharpe or 0):
            warnings.append(
                "the Sharpe ratio is positive despite the loss, because it averages returns and "
                "these were large against the equity left; judge this run by its profit"
            )
        return {
            "version": SUMMARY_VERSION,
            "outcome": outcome(len(history.fills), net_pnl),
            "start": iso(history.open_ns[0]),
            "end": iso(history.close_ns[-1]),
            "bars": len(equity),
            "rolls": history.rolls,
            "fills": len(history.fills),
            "fees": math.fsum(history.fills["fee"]),
            "net_pnl": net_pnl,
            "final_equity": float(equity[-1]),
            "final_position": float(self.position[-1]),
            "max_drawdown": float(drawdowns(equity).max()),
            "sharpe": sharpe,
            "sortino": sortino,
            "periods_per_year": per_year,
            "buy_and_hold_pnl": float(history.buy_and_hold_equity[-1] - cash),
            "action_shares": self._action_shares(space),
            "instrument": to_builtins(settings.instrument),
            "account": to_builtins(settings.account),
            "costs": to_builtins(settings.costs),
            "ledger_sha256": self.ledger_sha256(),
            "warnings": warnings,
        }

    def _action_shares(self, space: ActionSpace | None) -> dict[str, dict[str, float]]:
        """Exposure is a share of bars; order of orders sent; urgency of those with a price."""
        chosen = self.history.chosen
        if space is None or chosen is None:
            sides = np.sign(self.history.position_lots) + 1
            return {"position": _shares(["short", "flat", "long"], sides)}
        sent = chosen[chosen["exposure"] != chosen["held"]]
        priced = sent[np.array(space.orders)[sent["order"]] != "market"]
        shares = {
            "exposure": _shares(
                [f"{e:+.3g}" if e else "0" for e in space.exposures], chosen["exposure"]
            ),
            "order": _shares(list(space.orders), sent["order"]),
            "urgency": _shares(
                [f"{ticks} ticks" for ticks in space.offsets_ticks], priced["urgency"]
            ),
        }
        return {branch: values for branch, values in shares.items() if values}


def outcome(fills: int, net_pnl: float) -> str:
    if not fills:
        return "flat"
    return "profit" if net_pnl > 0 else "loss" if net_pnl < 0 else "even"


def _shares(labels: list[str], choices: np.typing.NDArray[Any]) -> dict[str, float]:
    if not len(choices):
        return {}
    shares = np.bincount(choices, minlength=len(labels)) / len(choices)
    return dict(zip(labels, shares.tolist(), strict=True))


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
