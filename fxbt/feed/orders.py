"""The messages of the orders topic, which a broker bridge reads. docs/guides/paper.md specifies them."""

from msgspec import Struct

TOPIC = b"orders"


class Notice(Struct, tag_field="type"):
    version: int
    stream: int
    seq: int


class OrderNotice(Notice, tag="order"):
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


class FillNotice(Notice, tag="fill"):
    time: int
    symbol: str
    quantity: float
    price: float
    fee: float
    liquidity: str
    reason: str


class StatusNotice(Notice, tag="status"):
    blocked: str | None
