"""`status.json`: the gateway's present state, for `fxbt halt` and for monitoring."""

import time
from pathlib import Path

from msgspec import Struct

from fxbt.core.files import is_locked, read_bytes, write_bytes
from fxbt.core.formats import StoredFormat
from fxbt.core.summaries import as_json
from fxbt.gateway.engine import Engine

STATUS_FILE = "status.json"
FORMAT = StoredFormat("is not a gateway's status")
_ANSWER_S = 1.0


class WorkingOrder(Struct, frozen=True):
    id: str
    contract: str
    purpose: str
    state: str
    pending: str | None
    remaining: float
    limit: float | None
    stop: float | None


class GatewayStatus(Struct, frozen=True):
    version: int
    connected: bool
    reconciled: bool
    settled: bool
    blocked: dict[str, str]
    bar_ns: int  # the last close that was heard of
    positions: dict[str, float]
    working: list[WorkingOrder]
    orders: int
    profit_today: float

    @property
    def holding(self) -> str:
        held = ", ".join(f"{size:g} {name}" for name, size in self.positions.items())
        count = len(self.working)
        return f"{held or 'flat'}, with {count or 'no'} working order{'s' * (count != 1)}"


def status_of(engine: Engine, is_connected: bool) -> GatewayStatus:
    book = engine.book
    working = [
        WorkingOrder(
            order.id,
            str(order.contract),
            order.sent.purpose,
            order.state,
            None if order.pending is None else str(order.pending.__struct_config__.tag),
            float(order.remaining),
            *(None if own is None else float(own) for own in (order.terms.limit, order.terms.stop)),
        )
        for order in book.open_orders()
    ]
    held = {own: engine.reconciler.at_broker(own) for own in book.positions if own.symbol}
    return GatewayStatus(
        FORMAT.version,
        is_connected,
        engine.is_reconciled and is_connected,
        engine.is_settled and is_connected,
        dict(engine.causes),
        max((own.intent.time for own in book.decisions.values()), default=0),
        {str(contract): float(size) for contract, size in held.items() if size},
        working,
        len(book.orders),
        round(float(engine.controls.profit_today(book)), 2),
    )


def write_status(folder: Path, status: GatewayStatus) -> None:
    write_bytes(folder / STATUS_FILE, as_json(status).encode() + b"\n")


def read_status(folder: Path) -> GatewayStatus | None:
    path = folder / STATUS_FILE
    return FORMAT.decode(read_bytes(path), GatewayStatus, path) if path.exists() else None


def halt_report(folder: Path, wait_s: float) -> tuple[bool, str]:
    """Whether the broker's account is known to be flat after a halt, and that as a sentence."""
    deadline_s = time.monotonic() + max(wait_s, _ANSWER_S)
    while True:
        status, is_running = read_status(folder), is_locked(folder) is not False
        is_heard = status is not None and status.reconciled and "halted" in status.blocked
        is_heard &= status is not None and "query" not in status.blocked
        if status and is_running and is_heard and not (status.positions or status.working):
            return True, "The broker's account is flat, with no working orders."
        if not is_running or time.monotonic() >= deadline_s:
            break
        time.sleep(0.02)
    known = f" It last had: {status.holding}." if status else ""
    if not is_running:
        return False, f"The gateway is NOT RUNNING, so nothing was sent to the broker.{known}"
    if not is_heard:
        return False, f"The gateway CANNOT REACH the broker, or learn its positions.{known}"
    return False, f"The broker's account is NOT FLAT yet.{known}"
