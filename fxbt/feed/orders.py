"""The messages of the orders topic, which the gateway or a user's own bridge reads.

docs/reference/orders-topic.md specifies them.
"""

from msgspec import Struct

TOPIC = b"orders"


class Notice(Struct, tag_field="type"):
    """The fields that every message of the orders topic has."""

    version: int
    stream: int
    seq: int


class OrderNotice(Notice, tag="order", omit_defaults=True):
    """An order that was decided at a bar's close."""

    time: int
    symbol: str
    quantity: float
    target: float
    order_type: str
    offset_ticks: int
    close: float
    reason: str
    late: bool
    q_gap: float
    limit: float | None = None


class FillNotice(Notice, tag="fill"):
    """A fill on the simulated account."""

    time: int
    symbol: str
    quantity: float
    price: float
    fee: float
    liquidity: str
    reason: str


class WorkingOrderInfo(Struct, frozen=True):
    """An order of an event strategy, or a leg of its bracket. Both legs have the order's `id`."""

    id: int
    role: str
    quantity: float
    limit: float | None
    stop: float | None
    good: str
    group: int | None  # a fill of an entry cancels the other entries of its group
    # For an entry: the bracket that its fill will begin.
    stop_loss: float | None
    take_profit: float | None
    trail: float | None


class WorkingNotice(Notice, tag="working"):
    """All of an instrument's working orders, which replace those last sent."""

    time: int
    symbol: str
    orders: list[WorkingOrderInfo]
    late: bool


class StatusNotice(Notice, tag="status"):
    """A change in what blocks new risk. `blocked` is None once nothing does."""

    blocked: str | None


class Intent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that one instrument's account wants as of its last close. It replaces the one before."""

    contract: str
    time: int
    close: float
    position: float
    target: float
    order_type: str
    limit: float | None = None
    # The exits of the settings: as prices for `position`, and from the entry for a new position.
    stop_loss: float | None = None
    take_profit: float | None = None
    stop_distance: float | None = None
    take_profit_distance: float | None = None
    working: list[WorkingOrderInfo] = []
    max_position: float
    model: str
    reason: str
    q_gap: float | None = None
    tick_size: float
    bar_ns: int
    point_value: float  # the account's money that one unit gains when the price rises by 1
    slippage_ticks: float


class SessionStatus(Struct, frozen=True):
    """The `status` of the topic's heartbeats, as of the message with the number `seq`."""

    seq: int
    positions: dict[str, float]
    targets: dict[str, float]
    blocked: str | None
    intents: dict[str, Intent] | None = None
