"""The table of working orders that a strategy writes and the scan fills. See working_orders.h."""

import math
import zlib
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from fxbt.kernels import _cpu
from fxbt.kernels.records import DTYPES, as_bytes, packer

MAX_WORKING_ORDERS: int = _cpu.MAX_WORKING_ORDERS
NO_PRICE: int = _cpu.NO_PRICE
ORDER_FACTS = DTYPES["OrderFacts"]
TIMES_IN_FORCE = ("bar", "day", "cancel")

_ORDER = packer(DTYPES["WorkingOrder"])
_SIZE = _ORDER.size


class WorkingOrder(NamedTuple):
    """The struct of this name."""

    id: int
    group: int = 0
    lots: int = 0
    closes: int = 0
    limit_ticks: int = NO_PRICE
    stop_ticks: int = NO_PRICE
    good: int = TIMES_IN_FORCE.index("cancel")
    bars: int = 0
    day: int = 0
    loss_ticks: int = NO_PRICE
    profit_ticks: int = NO_PRICE
    trail_ticks: int = 0
    covered_lots: int = 0
    trailing_ticks: int = NO_PRICE
    is_leaving: int = 0
    queue_size: float = math.inf
    profit_queue_size: float = math.inf

    def packed(self) -> bytes:
        return _ORDER.pack(*self)

    @classmethod
    def unpacked(cls, packed: bytes) -> "WorkingOrder":
        return cls._make(_ORDER.unpack(packed))

    @property
    def has_bracket(self) -> bool:
        return bool(self.trail_ticks) or max(self.loss_ticks, self.profit_ticks) != NO_PRICE

    @property
    def is_done(self) -> bool:
        return not (self.lots or (self.covered_lots and (self.has_bracket or self.is_leaving)))

    @property
    def bracket_stop_ticks(self) -> int:
        """The tighter of the bracket's two stops."""
        stops = (ticks for ticks in (self.loss_ticks, self.trailing_ticks) if ticks != NO_PRICE)
        return (max if self.covered_lots > 0 else min)(stops, default=NO_PRICE)


class OrderTable:
    """An account's working orders. Memory that no order has used costs nothing."""

    def __init__(self, legs: int) -> None:
        self._lists = np.zeros(legs, DTYPES["OrderList"])
        self._orders = np.zeros((legs, MAX_WORKING_ORDERS), DTYPES["WorkingOrder"])
        self.arguments = as_bytes(self._lists), as_bytes(self._orders)
        self._legs = [
            LegOrders(self._lists[leg : leg + 1], self._orders[leg]) for leg in range(legs)
        ]

    def of(self, leg: int) -> "LegOrders":
        return self._legs[leg]


class LegOrders:
    """One leg's part of the table, in the order of their ids."""

    def __init__(self, header: np.ndarray, orders: np.ndarray) -> None:
        self.count, self._halt_cause = header["count"].data, header["halt_cause"].data
        self._bar_goes_on, self._size_lots = header["bar_goes_on"].data, header["size.lots"].data
        self._bytes, self._ids = as_bytes(orders).reshape(-1).data, orders["id"].data

    @property
    def is_halted(self) -> bool:
        """Whether the risk layer will cancel any order before it is live."""
        return bool(self._halt_cause[0])

    @property
    def size_lots(self) -> int:
        """The largest position that sizing allowed at the last close."""
        return self._size_lots[0]

    def keep_bar_orders(self, keeps: bool) -> None:
        """Says whether orders that are good for a bar outlive the next one."""
        self._bar_goes_on[0] = keeps

    def checksum(self) -> int:
        """A journal keeps this, so that a resume can tell that the strategy ordered the same."""
        return zlib.crc32(self._bytes[: self.count[0] * _SIZE])

    def all(self) -> list[WorkingOrder]:
        content = self._bytes[: self.count[0] * _SIZE]
        return list(map(WorkingOrder._make, _ORDER.iter_unpack(content)))

    def get(self, order_id: int) -> WorkingOrder | None:
        slot = bisect_left(self._ids, order_id, 0, self.count[0])
        if slot == self.count[0] or self._ids[slot] != order_id:
            return None
        return WorkingOrder._make(_ORDER.unpack_from(self._bytes, slot * _SIZE))

    def add(self, packed: bytes) -> None:
        count = self.count[0]
        self._bytes[count * _SIZE : (count + 1) * _SIZE] = packed
        self.count[0] = count + 1

    def replace(self, order: WorkingOrder) -> None:
        """Overwrites the order with this id, or removes it if it is done."""
        at = bisect_left(self._ids, order.id, 0, self.count[0]) * _SIZE
        if order.is_done:
            self.count[0] -= 1
            end = self.count[0] * _SIZE
            self._bytes[at:end] = self._bytes[at + _SIZE : end + _SIZE]
        else:
            _ORDER.pack_into(self._bytes, at, *order)

    def clear(self) -> None:
        self.count[0] = 0
