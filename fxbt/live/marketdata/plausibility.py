"""What a live message's times and prices are, and whether a market could have made them."""

import math
from typing import NamedTuple

import numpy as np

from fxbt.data.events import TRADE, Events
from fxbt.live.marketdata.bar_decoder import DecodedBar

# Prices that differ by this ratio, and by this many ticks, are a jump.
JUMP_RATIO, _JUMP_TICKS = 3.0, 50


class Extent(NamedTuple):
    """The times and prices of one message. A bar's time is its close. NaN means no price."""

    start_ns: int  # the first record's time, or its open
    first_ns: int
    previous_ns: int  # of the record before the last, or of the last if it is alone
    last_ns: int
    latest_ns: int
    low_ticks: float
    high_ticks: float
    last_ticks: float


def extent_of(parsed: list[DecodedBar] | Events, tick_size: float) -> Extent:
    if isinstance(parsed, list):
        first, last = parsed[0], parsed[-1]
        low = high = last.close_ticks
        latest_ns = last.close_ns
        for bar in parsed:
            low = min(low, bar.low_ticks, bar.open_ticks, bar.close_ticks)
            high = max(high, bar.high_ticks, bar.open_ticks, bar.close_ticks)
            latest_ns = max(latest_ns, bar.close_ns)
        times = first.open_ns, first.close_ns, parsed[-2:][0].close_ns, last.close_ns, latest_ns
        return Extent(*times, low, high, last.close_ticks)
    records, times_ns = parsed.records, parsed.time_ns.tolist()
    # Orders far from the market are normal, so only trades and the best quotes count.
    prices = records["price"][records["action"] == TRADE]
    if not len(prices) and parsed.levels.shape[2]:
        prices = parsed.levels[records["shows_book"] != 0, :, 0, 0].reshape(-1)
    ticks = (prices[~np.isnan(prices)] / tick_size).tolist() or [math.nan]
    times = times_ns[0], times_ns[0], times_ns[-2:][0], times_ns[-1], max(times_ns)
    return Extent(*times, min(ticks), max(ticks), ticks[-1])


def is_jump(from_ticks: float, to_ticks: float, ratio: float = JUMP_RATIO) -> bool:
    distance = abs(to_ticks - from_ticks)
    return distance > _JUMP_TICKS and distance > (ratio - 1) * min(abs(from_ticks), abs(to_ticks))


def price_fault(bar: DecodedBar, last_close_ticks: int | None) -> str:
    """What is odd about a bar's prices, or "" if nothing is."""
    low, high = bar.low_ticks, bar.high_ticks
    if not (low <= bar.open_ticks <= high and low <= bar.close_ticks <= high):
        return "has a price outside its high and low"
    if last_close_ticks is None:
        return "" if low or high else "has only zeros for prices"
    # Back-adjusted prices pass through zero, where ratios mean nothing.
    is_positive = last_close_ticks > 0 and low >= 0
    if is_positive and (is_jump(last_close_ticks, low) or is_jump(last_close_ticks, high)):
        return f"is over {JUMP_RATIO:g} times above or below the last close"
    return ""
