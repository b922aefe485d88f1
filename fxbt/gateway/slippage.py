"""Sets the broker's fills beside the simulator's, and finds the costs that they imply."""

import csv
import io
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fxbt.core.clock import iso
from fxbt.core.text import as_cell
from fxbt.feed.orders import Intent
from fxbt.gateway.audit_trail import AuditTrail
from fxbt.gateway.book import Book
from fxbt.gateway.contracts import Contract
from fxbt.gateway.order import Order
from fxbt.gateway.records import Decided, Executed, Simulated, Started

# A fill that is further than this from any of the simulator's has no counterpart there.
_MATCH_BARS = 4
_DUST = 1e-9
_COLUMNS = (
    "timestamp,symbol,contract,quantity,price,fee,order,execution,purpose,bar_close,model,"
    "matched,simulated_price,slippage_ticks"
)


class SymbolSlippage(Struct):
    """Quantities are in the simulator's units. Slippage is positive where the broker was worse."""

    symbol: str
    fills: int
    matched: float
    only_at_broker: float
    only_simulated: float
    slippage_ticks: float | None
    slippage_error_ticks: float | None
    slippage_cost: float
    implied_settings: dict[str, float]


@dataclass
class _Real:
    order: Order
    fill: Executed
    intent: Intent
    scale: float
    matched: float = 0.0
    simulated_cost: float = 0.0
    taken: float = 0.0  # the matched part for which the simulator took liquidity
    taker_ticks: float = 0.0

    @property
    def units(self) -> float:
        return float(self.fill.quantity) / self.scale

    def ticks_worse(self, price: float) -> float:
        return (float(self.fill.price) - price) * self.order.terms.side / self.intent.tick_size


@dataclass
class _Modelled:
    record: Simulated
    unmatched: float

    @property
    def time_ns(self) -> int:
        return self.record.fill.time

    def distance_ns(self, bar_ns: int) -> int:
        """Across a weekend, a fill is days after the close that led to it, and yet the next bar."""
        is_before = 0 < self.record.bar_ns <= self.time_ns
        known = abs(self.record.bar_ns - bar_ns) if is_before else abs(self.time_ns - bar_ns)
        return min(abs(self.time_ns - bar_ns), known)


class Comparison:
    """Reads a whole audit trail, which also checks its chain of digests."""

    def __init__(self, folder: Path) -> None:
        self.trail, self.book = AuditTrail(folder), Book()
        self._modelled: dict[str, list[_Modelled]] = defaultdict(list)
        intents: dict[Contract, Intent] = {}
        seen: dict[tuple[str, str], tuple[Intent, float]] = {}
        scales: dict[str, float] = {}
        for line in self.trail.read():
            self.book.apply(record := line.record)
            if isinstance(record, Started):
                scales = record.quantities_per_unit
            elif isinstance(record, Decided):
                # Under a schedule of rolls the feed keeps one name, and the old month loses it.
                for contract in self.book.contracts[record.symbol]:
                    if contract in intents and intents[contract].contract == record.intent.contract:
                        intents[contract] = replace(intents[contract], contract="")
                intents[record.contract] = record.intent
            elif isinstance(record, Simulated):
                modelled = _Modelled(record, abs(record.fill.quantity))
                self._modelled[record.symbol].append(modelled)
            elif isinstance(record, Executed):
                contract = self.book.orders[record.order].contract
                if contract in intents:
                    scale = scales.get(contract.symbol, 1.0)
                    seen[record.order, record.execution] = intents[contract], scale
        self._real = [
            _Real(order, fill, *seen[order.id, name])
            for order in self.book.orders.values()
            for name, fill in order.executions.items()
            if fill.quantity and (order.id, name) in seen
        ]
        self._real.sort(key=lambda real: real.fill.time_ns)
        self._by_symbol: dict[str, list[_Real]] = defaultdict(list)
        for real in self._real:
            self._by_symbol[real.order.contract.symbol].append(real)
        for symbol, fills in self._by_symbol.items():
            _match(fills, sorted(self._modelled[symbol], key=lambda own: own.time_ns))

    def by_symbol(self) -> list[SymbolSlippage]:
        symbols = sorted({*self._by_symbol, *self._modelled})
        return [_summary(own, self._by_symbol[own], self._modelled[own]) for own in symbols]

    def table(self) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(_COLUMNS.split(","))
        for real in self._real:
            order, fill = real.order, real.fill
            price = real.simulated_cost / real.matched if real.matched else None
            names = order.id, fill.execution, order.sent.purpose
            writer.writerow(
                [
                    iso(fill.time_ns),
                    as_cell(order.contract.symbol),
                    as_cell(str(order.contract)),
                    float(fill.quantity) * order.terms.side,
                    fill.price,
                    fill.fee,
                    *map(as_cell, names),
                    iso(order.basis.bar_ns),
                    as_cell(order.basis.model),
                    real.matched * real.scale * order.terms.side,
                    price,
                    None if price is None else round(real.ticks_worse(price), 6),
                ]
            )
        return text.getvalue().encode()


def _match(fills: list[_Real], modelled: list[_Modelled]) -> None:
    """Pairs quantities of one contract and side, the nearest in bars first."""
    times, pairs = [own.time_ns for own in modelled], []
    for index, real in enumerate(fills):
        bar_ns, reach_ns = real.fill.bar_ns, _MATCH_BARS * max(real.intent.bar_ns, 10**9)
        last = bisect_left(times, bar_ns + reach_ns + 1) + _MATCH_BARS
        for at in range(bisect_left(times, bar_ns - reach_ns), min(last, len(times))):
            own = modelled[at]
            is_alike = own.record.fill.quantity * real.order.terms.side > 0
            is_alike &= own.record.fill.symbol == real.intent.contract
            if is_alike and (distance_ns := own.distance_ns(bar_ns)) <= reach_ns:
                pairs.append((distance_ns, index, at))
    for _, index, at in sorted(pairs):
        real, own = fills[index], modelled[at]
        if (units := min(real.units - real.matched, own.unmatched)) > _DUST:
            fill = own.record.fill
            own.unmatched -= units
            real.matched += units
            real.simulated_cost += units * fill.price
            if fill.liquidity == "taker":
                real.taken += units
                real.taker_ticks += units * (
                    real.ticks_worse(fill.price) + real.intent.slippage_ticks
                )


def _summary(symbol: str, fills: list[_Real], modelled: list[_Modelled]) -> SymbolSlippage:
    paired = [
        (own, own.ticks_worse(own.simulated_cost / own.matched)) for own in fills if own.matched
    ]
    matched = sum(own.matched for own in fills)
    mean = sum(own.matched * ticks for own, ticks in paired) / matched if matched else None
    # The pieces of one order slip together, so each order is one observation.
    residuals: dict[str, float] = defaultdict(float)
    for own, ticks in paired:
        residuals[own.order.id] += own.matched * (ticks - (mean or 0))
    count, error = len(residuals), None
    if count > 1:
        error = (sum(x * x for x in residuals.values()) * count / (count - 1)) ** 0.5 / matched
    implied = {}
    if taken := sum(own.taken for own in fills):
        ticks = sum(own.taker_ticks for own in fills) / taken
        implied["costs.slippage_ticks"] = max(round(2 * ticks) / 2, 0.0)
    if charged := [(float(own.fill.fee), own.units) for own in fills if own.fill.fee is not None]:
        fees, units = map(sum, zip(*charged, strict=True))
        implied["costs.fee_per_unit"] = float(f"{max(fees / units, 0):.6g}")
    cost = sum(
        own.matched * ticks * own.intent.tick_size * own.intent.point_value for own, ticks in paired
    )
    return SymbolSlippage(
        symbol,
        len(fills),
        round(matched, 9),
        round(sum(own.units - own.matched for own in fills), 9),
        round(sum(own.unmatched for own in modelled), 9),
        None if mean is None else round(mean, 6),
        None if error is None else round(error, 6),
        round(cost, 2),
        implied,
    )
