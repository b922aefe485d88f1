"""`fxbt data download databento`: DBN files, as Databento sends them."""

import logging
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import databento
import numpy as np
import pyarrow as pa
from databento_dbn import DBNError

from fxbt.core.clock import iso
from fxbt.core.errors import FeedError, InputError
from fxbt.core.progress import report
from fxbt.data.readers.dbn import EVENT_SCHEMAS
from fxbt.vendors.access import DATABENTO_KEY, PassingError, with_retries, without_secrets
from fxbt.vendors.databento_client import BAR_NS, api_key, check_request, symbol_type
from fxbt.vendors.folder import Interval, Period, Series, claimed, split
from fxbt.vendors.summary import DownloadSummary

# Databento allows 20 requests for metadata a second, and more for data.
_REQUEST_GAP_S = 0.06
_PERIODS: dict[str, Period] = {"ohlcv-1m": "M", "ohlcv-1h": "Y", "ohlcv-1d": "Y", "definition": "M"}

log = logging.getLogger(__name__)


class _NoRecordsError(Exception):
    pass


class _UnlistedError(Exception):
    """The symbol means nothing in that span. It may yet, so that is not remembered."""


def download(
    dataset: str,
    symbols: list[str],
    schema: str,
    span: Interval,
    folder: Path,
    url: str | None,
    may_spend: Callable[[float], bool],
) -> DownloadSummary:
    check_request(dataset, symbols, schema, [*BAR_NS, *EVENT_SCHEMAS, "definition"])
    if url and not url.startswith("https://"):
        raise InputError(f"{url}: --url must begin with https://")
    client = databento.Historical(api_key(), *[url] if url else [])
    source = f"Databento {dataset} {schema}"
    summary = DownloadSummary(source, "", "")
    ask = partial(_ask, summary.warnings)
    start_ns, end_ns = _available(ask(client.metadata.get_dataset_range, dataset), schema, span)
    summary.start, summary.end = iso(start_ns), iso(end_ns)

    def request(symbol: str, part: Interval) -> dict[str, Any]:
        what = {"dataset": dataset, "schema": schema, "symbols": [symbol]}
        return what | {"stype_in": symbol_type(symbol), "start": part[0], "end": part[1]}

    names = {symbol.replace(" ", "_").replace(":", "_"): symbol for symbol in symbols}
    with claimed(folder, source, names):
        every = {symbol: Series(folder, name, ".dbn.zst") for name, symbol in names.items()}
        gaps = [(key, gap) for key, own in every.items() for gap in own.missing(start_ns, end_ns)]
        quotes = {}
        for gap in gaps:
            with suppress(_UnlistedError):
                quotes[gap] = _dollars(ask(client.metadata.get_cost, **request(*gap)))
        gaps, cost = list(quotes), sum(quotes.values(), 0.0)
        summary.cost_usd = cost
        if gaps:
            log.info(f"Databento quotes ${cost:,.2f} for what is missing.")
        if cost and not may_spend(cost):
            allow = np.ceil(round(cost * 100, 6)) / 100
            raise InputError(f"nothing was bought; pass --max-cost {allow:.2f} to allow it")
        work = [(key, part) for key, gap in gaps for part in split(*gap, _PERIODS.get(schema, "D"))]
        for done, (symbol, part) in enumerate(work):
            report("download", done, len(work), "files")
            try:
                with every[symbol].adding(part) as draft:
                    ask(client.timeseries.get_range, **request(symbol, part), path=draft)
                    _require_records(draft)
                summary.files.append(str(every[symbol].pieces[-1].path))
            except _NoRecordsError:
                every[symbol].add_empty(part)
            except _UnlistedError:
                pass
        report("download", len(work), len(work), "files")
        if bare := [key for key, own in every.items() if all(x.is_empty for x in own.pieces)]:
            raise FeedError(f"{source}: has nothing of {bare[0]} in this span")
    return summary


def _ask(said: list[str], call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    def once() -> Any:
        time.sleep(_REQUEST_GAP_S)
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                answer = call(*arguments, **keywords)
        except databento.BentoHttpError as error:
            text, status = f"Databento: {without_secrets(error)}", error.http_status
            if status in (408, 429) or status >= 500:
                raise PassingError(text, error.headers.get("Retry-After")) from None
            if "symbology_invalid_request" in text and "symbols" in keywords:
                raise _UnlistedError from None  # such as a contract that had expired by then
            raise FeedError(text + (f"; check {DATABENTO_KEY}" if status == 401 else "")) from None
        except (databento.BentoError, DBNError) as error:
            # What was sent is billed, so it is not bought again without a new quote.
            text = f"Databento: {without_secrets(error)}; run this again to fetch the rest"
            raise FeedError(text) from None
        except (OSError, ValueError, AttributeError) as error:  # those of requests are OSErrors
            if "path" in keywords and isinstance(error, OSError) and error.filename:
                raise
            raise PassingError(f"Databento did not answer: {without_secrets(error)}") from None
        # Among them is the one that some days are degraded or missing.
        texts = (without_secrets(own.message) for own in caught if _is_of_data(own))
        said.extend(text for text in dict.fromkeys(texts) if text not in said)
        return answer

    return with_retries(once)


def _is_of_data(warning: warnings.WarningMessage) -> bool:
    is_theirs = warning.category.__name__.startswith("Bento")
    return is_theirs and "No data found" not in str(warning.message)


def _dollars(quote: object) -> float:
    if not isinstance(quote, int | float) or not 0 <= quote < float("inf"):
        raise FeedError(f"Databento quoted {without_secrets(repr(quote))}, which is not a price")
    return float(quote)


def _available(stated: Any, schema: str, span: Interval) -> Interval:
    """The part of a span that Databento has, in whole bars, so that none is unfinished."""
    try:
        own = stated.get("schema", {}).get(schema, stated)
        texts = (own[key].removesuffix("Z").removesuffix("+00:00") for key in ("start", "end"))
        first_ns, last_ns = (int(np.datetime64(text, "ns").astype(np.int64)) for text in texts)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FeedError("Databento's answer does not say which times it has") from None
    step_ns = BAR_NS.get(schema, 10**9)
    start_ns, end_ns = (-(-own // step_ns) * step_ns for own in (max(span[0], first_ns), span[1]))
    if start_ns >= (end_ns := min(end_ns, last_ns // step_ns * step_ns)):
        raise InputError(
            f"Databento has this from {iso(first_ns)} to {iso(last_ns)}, and not that span"
        )
    return start_ns, end_ns


def _require_records(path: Path) -> None:
    """Reads a file to its end, since a reply can be whole as HTTP and yet be cut short."""
    try:
        with pa.input_stream(str(path), compression="zstd") as stream:
            head, size = stream.read(8), 0
            while block := stream.read(1 << 22):
                size += len(block)
    except (OSError, pa.ArrowException):
        head = b""
    if head[:3] != b"DBN" or size < (header_bytes := int.from_bytes(head[4:], "little")):
        raise FeedError("Databento's reply is cut short; run this again to fetch the rest")
    if size == header_bytes:
        raise _NoRecordsError
