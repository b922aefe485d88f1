"""`fxbt data download ccxt`: bars or funding rates, as Parquet files."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fxbt.core.clock import iso
from fxbt.core.errors import FeedError, FormatError, InputError
from fxbt.core.progress import report
from fxbt.vendors.ccxt_client import MS_NS, Exchange, Row
from fxbt.vendors.folder import Interval, Series, claimed, split
from fxbt.vendors.summary import DownloadSummary

# An exchange may still change a candle just after it closes.
SETTLE_MS = 3000
_BAR_COLUMNS = ("open", "high", "low", "close", "volume")


def download(
    exchange: Exchange, symbols: list[str], bars: str | None, span: Interval, folder: Path
) -> DownloadSummary:
    """With no `bars`, it fetches funding rates."""
    step_ns = exchange.bar_ms(bars) * MS_NS if bars else 10**9
    names = exchange.names(symbols)
    for symbol in () if bars else symbols:
        exchange.require_funding(symbol)
    closed_ms = exchange.now_ms() - SETTLE_MS
    present_ns = closed_ms * MS_NS // step_ns * step_ns
    start_ns, end_ns = (-(-own // step_ns) * step_ns for own in span)
    if start_ns >= (end_ns := min(end_ns, present_ns)):
        raise InputError(f"nothing has closed from {iso(span[0])} to {iso(end_ns)}")
    source = f"{exchange.name} {f'{bars} bars' if bars else 'funding rates'}"
    summary = DownloadSummary(source, iso(start_ns), iso(end_ns))
    with claimed(folder, source, names):
        every = {name: Series(folder, name, ".parquet") for name in names}
        work = [
            (name, own) for name in names for own in _parts(every[name], start_ns, end_ns, bars)
        ]
        absent: dict[str, list[Interval]] = {name: [] for name in names}
        for done, (name, (first_ns, after_ns)) in enumerate(work):
            report("download", done, len(work), "files")
            symbol, window = names[name], (first_ns // MS_NS, after_ns // MS_NS)
            if bars:
                rows = exchange.candles(symbol, bars, *window)
                rows = [own for own in rows if own[0] + step_ns // MS_NS <= closed_ms]
            else:
                rows = exchange.funding(symbol, *window)
            times_ns = [own[0] * MS_NS for own in rows]
            if after_ns == present_ns:
                # The newest may be late, so the next run asks for them again.
                after_ns = (times_ns[-1] // step_ns + 1) * step_ns if rows else first_ns
            if first_ns < after_ns:
                absent[name] += _absent(times_ns, (first_ns, after_ns), step_ns if bars else 0)
                table = _table(name, rows, _BAR_COLUMNS if bars else ("funding_rate",))
                _store(every[name], table, (first_ns, after_ns), bool(bars), summary)
        report("download", len(work), len(work), "files")
        summary.files = [path for path in summary.files if Path(path).exists()]
        summary.warnings = [
            f"{exchange.name} gave nothing for {names[name]} {_in_words(spans)}"
            for name, spans in absent.items()
            if spans
        ]
        if bare := [names[key] for key in names if all(own.is_empty for own in every[key].pieces)]:
            raise FeedError(f"{source}: there are none of {bare[0]} in this span")
    return summary


def _parts(series: Series, start_ns: int, end_ns: int, bars: str | None) -> list[Interval]:
    if bars:
        return [part for gap in series.missing(start_ns, end_ns) for part in split(*gap, "M")]
    # --funding takes one file for a symbol, so what it covers may have no hole.
    start_ns = min([start_ns, *(piece.end_ns for piece in series.pieces)])
    return series.missing(start_ns, max([end_ns, *(piece.start_ns for piece in series.pieces)]))


def _table(name: str, rows: list[Row], columns: tuple[str, ...]) -> pa.Table:
    for row in rows:
        needed = row[1 : 1 + min(len(columns), 4)]
        if any(own is None or not math.isfinite(own) for own in needed):
            raise FeedError(f"{name}: the exchange's row of {iso(row[0] * MS_NS)} lacks a number")
    return pa.table(
        {
            "timestamp": pa.array([own[0] for own in rows], pa.timestamp("ms", "UTC")),
            "symbol": pa.array([name] * len(rows), pa.string()),
            **{
                column: pa.array([own[at] or 0.0 for own in rows], pa.float64())
                for at, column in enumerate(columns, 1)
            },
        }
    )


def _store(
    series: Series, table: pa.Table, span: Interval, by_month: bool, summary: DownloadSummary
) -> None:
    """Joins it to its neighbours, so that a daily run does not leave a file for each day."""
    tables = [table]
    for piece in list(series.pieces):
        joined = min(span[0], piece.start_ns), max(span[1], piece.end_ns)
        is_beside = span[0] == piece.end_ns or span[1] == piece.start_ns
        if is_beside and not (by_month and len(split(*joined, "M")) > 1):
            span = joined
            try:
                tables += [] if piece.is_empty else [pyarrow.parquet.read_table(piece.path)]
                table = pa.concat_tables(tables).sort_by("timestamp")
            except (pa.ArrowException, OSError):
                raise FormatError(
                    f"{piece.path}: is damaged; delete it, and run this again"
                ) from None
    if not len(table):
        return series.add_empty(span)
    with series.adding(span) as draft:
        pyarrow.parquet.write_table(table, draft, compression="zstd")
    summary.files.append(str(series.pieces[-1].path))


def _absent(times_ns: list[int], span: Interval, bar_ns: int) -> list[Interval]:
    """The spans with no bar, or for funding, of more than a day with no rate."""
    starts = np.array([span[0], *(own + bar_ns for own in times_ns)])
    ends = np.array([*times_ns, span[1]])
    is_long = ends - starts >= (bar_ns or 86_401 * 10**9)
    return list(zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True))


def _in_words(spans: list[Interval]) -> str:
    joined = spans[:1]
    for first, after in spans[1:]:
        if first == joined[-1][1]:
            joined[-1] = joined[-1][0], after
        else:
            joined.append((first, after))
    first, after = max(joined, key=lambda own: own[1] - own[0])
    more = f", and in {len(joined) - 1:,} other spans" if len(joined) > 1 else ""
    return f"from {iso(first)} to {iso(after)}{more}"
