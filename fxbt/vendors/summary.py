"""What a download did."""

from msgspec import Struct


class DownloadSummary(Struct):
    source: str
    start: str
    end: str
    files: list[str] = []  # those that were written now
    cost_usd: float | None = None  # as quoted beforehand
    warnings: list[str] = []
