"""What a paper session and its audit report. docs/reference/outputs.md explains each field.

Field names and their order are public, since users get them as dicts and JSON.
"""

from msgspec import Struct

from fxbt.engine.summary_types import SUMMARY_VERSION, BacktestSummary, Outcome


class LatencyFigures(Struct, frozen=True):
    """The time from a message's arrival to its decision. The times are None until a live bar."""

    count: int
    p50_us: float | None
    p99_us: float | None
    max_us: float | None


class SessionCounts(Struct, frozen=True, kw_only=True):
    """What a session has counted so far."""

    bars: int
    late_bars: int
    warm_up_bars: int
    orders: int
    fills: int
    stalls: int
    gaps: int
    restarts: int
    messages: int
    recovered: int
    duplicates: int
    malformed: int
    other_streams: int
    disconnections: int
    old_bars: int
    late_events: int
    snapped_bars: int
    suspect_bars: int


class SessionFigures(SessionCounts, frozen=True, kw_only=True):
    """The `paper` section of a session's summary."""

    halted: bool
    latency: LatencyFigures
    order_latency: LatencyFigures


class PaperSummary(BacktestSummary, frozen=True, kw_only=True):
    paper: SessionFigures


class EmptyPaperSummary(Struct, frozen=True, kw_only=True):
    """The summary of a session in which no bar closed."""

    version: int = SUMMARY_VERSION
    outcome: Outcome = "flat"
    bars: int = 0
    fills: int = 0
    fees: float = 0.0
    net_pnl: float = 0.0
    final_position: float = 0.0
    max_drawdown: float = 0.0
    final_equity: float
    sharpe: None = None
    sortino: None = None
    ledger_sha256: None = None
    device: None = None
    runtime: None = None
    title: str = "Paper trading"
    warnings: list[str]
    paper: SessionFigures | dict[str, int]  # empty if the feed was never heard


class AuditSummary(Struct, frozen=True, kw_only=True):
    """Whether a session's ledger equals that of a backtest of the same feed."""

    equal: bool
    bars: int
    fills: int
    blocked_bars: int
    ledger_sha256: str
    backtest_sha256: str
    first_difference: str | None
