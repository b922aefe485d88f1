"""A feed handler's state, as the journal's snapshots store it."""

from collections.abc import Sequence

from msgspec import Struct, field

from fxbt.core.clock import EARLIEST_NS
from fxbt.feed.stream import protocol
from fxbt.kernels.records import CAUSES
from fxbt.live.marketdata import bar_aggregator

WARM_UP, FEED_GAP = CAUSES.index("warm_up"), CAUSES.index("feed_gap")
# Stream ids for "none yet" and for the warm-up data. No message can carry either.
NO_STREAM, HISTORY_STREAM = -1, -2


class ClosedBar(Struct, gc=False):
    """A bar that was accepted, and waits for the account to decide on it."""

    open_ns: int
    close_ns: int
    row: bytes  # the bar with its columns and book, as the journal holds it
    columns: Sequence[float]
    cause: int  # what is imposed on its decision, such as WARM_UP; 0 for nothing
    is_late: bool


class LastBar(Struct):
    """What the handler remembers of the last bar that it accepted."""

    close_ns: int
    close_ticks: int
    adjust_ticks: int
    contract: int
    is_history: bool


class HandlerState(Struct):
    """A FeedHandler's state, apart from any unfinished bar.

    It follows from the journal alone, so it is the same after a restart.
    """

    contracts: list[str]
    stream: int = NO_STREAM
    next_seq: int = 1
    retired: list[int] = []
    market: protocol.TopicDescription | None = None
    is_history: bool = False
    has_ended: bool = False
    is_past_span: bool = False
    horizon_ns: int = EARLIEST_NS  # no bar that is still to come closes by then
    last: LastBar | None = None
    offset_ticks: int = 0  # from the stream's roll adjustment to ours
    # From a change of stream to its first new data: whether that is still to come, whether it
    # has repeated the last that we had, and whether the old one had ended in good order.
    at_stream_change: bool = field(default=False, name="at_seam")
    overlaps: bool = False
    was_closed: bool = False
    rebases: bool = False  # whether `offset_ticks` has yet to be found for the new stream
    gap_bars_left: int = 0
    gaps: int = 0
    restarts: int = 0
    old_bars: int = 0
    suspect_bars: int = 0
    dbn_identity: bytes = b""
    doubted: bytes = b""  # a message that the Screen has set aside

    @property
    def is_over(self) -> bool:
        return self.is_past_span or (self.has_ended and not self.is_history)


class HandlerSnapshot(Struct):
    """All that is needed to restore a FeedHandler."""

    state: HandlerState
    waiting: list[ClosedBar]
    aggregator: bar_aggregator.AggregatorSnapshot | None = field(name="forming")
