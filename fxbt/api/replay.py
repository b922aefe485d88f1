"""`fxbt replay`: from a user's files to a feed for backtests, or to a live one."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fxbt.api.load import load
from fxbt.api.request import MarketRequest, warn
from fxbt.configs.layers import Layer, resolve_partial, user_layer
from fxbt.core.signals import stop_requests
from fxbt.data.ingest.read_all import read_events
from fxbt.data.market import Span
from fxbt.data.readers.sources import find_sources
from fxbt.feed.history.server import ReplayServer
from fxbt.feed.sockets import ServerKeys
from fxbt.feed.stream.playback import LiveReplay, Tape, bar_tape, event_tape

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReplayRequest:
    """The arguments of `fxbt replay`."""

    data: Any
    bind: str
    insecure: bool
    instrument: Sequence[str]
    config: Sequence[str]
    settings: dict[str, str]
    start: str | None
    end: str | None

    def keys(self) -> ServerKeys:
        """The server's keys. Call it before the files are read, which may take long."""
        keys = ServerKeys.of(
            resolve_partial(user_layer(self.config, self.settings)).feed, self.insecure
        )
        keys.permitted(self.bind)
        return keys


def serve(given: ReplayRequest, say: Callable[[str], None]) -> None:
    """Serves the data to backtests until Ctrl-C or SIGTERM."""
    keys = given.keys()
    market = load(
        given.data,
        instrument=given.instrument,
        config=given.config,
        settings=given.settings,
        start=given.start,
        end=given.end,
    )._market
    server = ReplayServer(market, given.bind, keys)
    with stop_requests() as stopped:
        say(f"Serving {len(market.series):,} bars at {server.endpoint} (Ctrl-C stops)")
        server.serve(stopped)


def publish(
    given: ReplayRequest,
    say: Callable[[str], None],
    speed: float | None,
    wait_for: int | None,
    recovery: str | None,
) -> None:
    """Publishes the data as a live feed, at `speed` times market time."""
    keys = given.keys()
    layer = user_layer(given.config, given.settings)
    speed = speed or 1.0
    request = MarketRequest(given.data, None, given.instrument, layer, given.start, given.end)
    found = tapes(request)
    replay = LiveReplay(found, given.bind, keys, recovery)
    what = ", ".join(f"{tape.topic} ({tape.description.kind})" for tape in found)
    pace = "as fast as it can" if speed == math.inf else f"at {speed:g} times market time"
    waiting = f", once {wait_for} have subscribed" if wait_for else ""
    with stop_requests() as stopped:
        say(f"Publishing {what} at {replay.endpoint} {pace}{waiting} (Ctrl-C stops)")
        replay.serve(speed, wait_for or 0, stopped)


def tapes(request: MarketRequest) -> list[Tape]:
    return [_tape(request, layer) for layer in request.layers()]


def _tape(request: MarketRequest, layer: Layer) -> Tape:
    """An instrument's events if they can be published as they are, and otherwise its bars."""
    market = request.market(layer, None)
    warn(market.info.warnings)
    if events := read_events(find_sources(request.items(layer)), layer):
        obstacles = {
            "rolls between contracts": len(market.info.contracts) > 1,
            "--start and --end": request.span != Span(),
            "data.fillers": resolve_partial(layer).data.fillers == "drop",
        }
        if not (found := [text for text, holds in obstacles.items() if holds]):
            return event_tape(market, *events)
        bars = market.info.bar_spec.bars
        log.warning(f"publishing {bars} bars and not their events, as {found[0]} apply to bars")
    return bar_tape(market)
