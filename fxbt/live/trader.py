"""From the journal's records to steps and notices. The same records always give the same ones."""

from collections import deque
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from fxbt.core.clock import EARLIEST_NS, LATEST_NS
from fxbt.engine.backtest import Strategy
from fxbt.feed.orders import Notice
from fxbt.kernels.records import CAUSES
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.live.account import Account, Step
from fxbt.live.journal.records import NUMBER, Stream
from fxbt.live.journal.wal import Kind
from fxbt.live.marketdata import feed_handler
from fxbt.live.marketdata.feed_handler import FEED_GAP, WARM_UP, Closed, FeedHandler, Parsed
from fxbt.live.orders import Notices

STALE_FEED, KILL_SWITCH = CAUSES.index("stale_feed"), CAUSES.index("kill_switch")
SHOWN_STEPS = 8


class Tally(Struct):
    bars: int = 0
    late_bars: int = 0
    warm_up_bars: int = 0
    orders: int = 0
    fills: int = 0
    stalls: int = 0
    notices: int = 0
    settled_ns: int = EARLIEST_NS
    stale_legs: set[int] = set()
    is_halted: bool = False
    blocked: int = 0  # the cause that was last announced


class _Saved(Struct):
    tally: Tally
    account: list[bytes]
    deciders: list[list[bytes]]
    intakes: list[feed_handler.Saved]


def take_record(
    legs: Sequence[FeedHandler], kind: int, leg: int, is_late: bool, content: bytes
) -> None:
    """The part of a record that shapes bars."""
    if kind == Kind.DATA:
        legs[leg].take(legs[leg].read(content), is_late)
    elif kind in (Kind.STREAM, Kind.HISTORY):
        stream = msgspec.json.decode(content, type=Stream)
        legs[leg].describe(stream.stream, stream.market, kind == Kind.HISTORY)
    elif kind == Kind.WATERMARK:
        legs[leg].advance(NUMBER.unpack(content)[0], is_late)
    elif kind == Kind.LOST:
        legs[leg].lose(NUMBER.unpack(content)[0])
    elif kind == Kind.END:
        legs[leg].end(is_late)


def next_closing(legs: Sequence[FeedHandler]) -> list[tuple[int, Closed]]:
    """The earliest bars that wait, once no instrument can still send one that closes by then."""
    close_ns = min((each.waiting[0][0] for each in legs if each.waiting), default=LATEST_NS)
    for state in (each.state for each in legs):
        if close_ns == LATEST_NS or (state.horizon_ns < close_ns and not state.is_over):
            return []
    for each in legs:
        each.settled_ns = close_ns
    return [
        (leg, each.waiting.popleft())
        for leg, each in enumerate(legs)
        if each.waiting and each.waiting[0][0] == close_ns
    ]


class Trader:
    def __init__(
        self,
        legs: Sequence[FeedHandler],
        strategies: Sequence[Strategy],
        spaces: Sequence[ActionSpace | None],
        stream: int,
    ) -> None:
        self.legs, self.holdings = legs, [each.wanted.holding for each in legs]
        columns = [each.wanted.columns for each in legs]
        self.account = Account(self.holdings, strategies, spaces, columns)
        self.notices, self.tally = Notices(self.holdings, stream), Tally()
        self.recent: deque[tuple[int, Step]] = deque(maxlen=SHOWN_STEPS)  # by close
        self._imposed, self._only = 0, legs[0] if len(legs) == 1 else None

    @property
    def is_finished(self) -> bool:
        return all(each.state.is_over for each in self.legs)

    def apply(
        self, kind: int, leg: int, is_late: bool, content: bytes, parsed: Parsed | None = None
    ) -> tuple[bytes, list[Notice]]:
        """Returns the steps for the journal, and what to publish once they are in it."""
        notices: list[Notice] = []
        if parsed is not None:
            self.legs[leg].take(parsed, is_late)
        else:
            take_record(self.legs, kind, leg, is_late, content)
            self._switch(kind, leg)
        steps = []
        if only := self._only:
            while only.waiting:
                steps.append(self._close(((0, only.waiting.popleft()),), is_late, notices))
        else:
            while closing := next_closing(self.legs):
                steps.append(self._close(closing, is_late, notices))
        blocked = self._imposed
        for each in self.legs:
            blocked = blocked or (FEED_GAP if each.is_blocked else 0)
        if blocked != self.tally.blocked:
            self.tally.blocked = blocked
            notices.append(self.notices.status(blocked))
        return b"".join(steps), notices

    def saved(self) -> bytes:
        self.tally.notices = self.notices.count
        deciders = [decider.saved() for decider in self.account.deciders]
        intakes = [each.saved() for each in self.legs]
        return msgspec.msgpack.encode(_Saved(self.tally, self.account.saved(), deciders, intakes))

    def restore(self, content: bytes) -> None:
        saved = msgspec.msgpack.decode(content, type=_Saved)
        self.tally, self.notices.count = saved.tally, saved.tally.notices
        self.account.restore(saved.account)
        for decider, own in zip(self.account.deciders, saved.deciders, strict=True):
            decider.restore(own)
        for each, state in zip(self.legs, saved.intakes, strict=True):
            each.restore(state)
            each.settled_ns = self.tally.settled_ns
        self._switch(Kind.SETUP, 0)

    def _switch(self, kind: int, leg: int) -> None:
        tally = self.tally
        if kind == Kind.STALE:
            tally.stale_legs.add(leg)
            tally.stalls += 1
        elif kind == Kind.FRESH:
            tally.stale_legs.discard(leg)
        elif kind in (Kind.HALT, Kind.RELEASE):
            tally.is_halted = kind == Kind.HALT
        self._imposed = KILL_SWITCH if tally.is_halted else STALE_FEED if tally.stale_legs else 0

    def _close(
        self, closing: Sequence[tuple[int, Closed]], is_late: bool, notices: list[Notice]
    ) -> bytes:
        steps, journaled, fills = self.account.close(closing, self._imposed, is_late)
        tally = self.tally
        for leg, fields in fills:
            tally.fills += 1
            notices.append(self.notices.fill(leg, fields))
        for row, step in enumerate(steps):
            closed = closing[row][1]
            tally.settled_ns = closed[0]
            if closed[4] == WARM_UP:
                tally.warm_up_bars += 1
                continue
            tally.bars += 1
            tally.late_bars += step[1]
            self.recent.append((closed[0], step))
            if step[10] != step[7]:  # the target and the position
                tally.orders += 1
                notices.append(self.notices.order(step, closed[2]))
        return journaled
