"""What a gateway has done, from its audit trail alone."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from fxbt.core.errors import FormatError
from fxbt.core.files import write_bytes
from fxbt.core.summaries import as_json
from fxbt.gateway.slippage import Comparison, SymbolSlippage

SUMMARY_FILE, EXECUTIONS_FILE = "gateway.json", "executions.csv"
VERSION = 1


class GatewaySummary(Struct):
    version: int
    broker: str
    account: str
    dry_run: bool
    records: int
    audit_sha256: str  # of the last line, which depends on all the others
    orders: dict[str, int]  # by state
    positions: dict[str, float]
    slippage: list[SymbolSlippage]


def summarise(folder: Path, write: bool) -> GatewaySummary:
    found = Comparison(folder)
    book = found.book
    if not book.started:
        raise FormatError(f"{found.trail.path}: has no records")
    summary = GatewaySummary(
        VERSION,
        book.started.broker,
        book.started.account,
        book.started.is_dry_run,
        found.trail.lines,
        found.trail.digest,
        dict(Counter(order.state for order in book.orders.values())),
        {str(contract): float(size) for contract, size in book.held().items() if contract.symbol},
        found.by_symbol(),
    )
    if write:
        write_bytes(folder / EXECUTIONS_FILE, found.table())
        write_bytes(folder / SUMMARY_FILE, as_json(summary).encode() + b"\n")
    return summary
