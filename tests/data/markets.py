"""A made-up exchange, and its events saved as vendors save them."""

from datetime import date
from types import SimpleNamespace
from typing import NamedTuple

import databento_dbn as dbn
import numpy as np
import pandas as pd

START_NS = 1_704_283_200 * 10**9  # 2024-01-03 12:00 UTC
SECOND_NS = 10**9
LAST = 128


class Step(NamedTuple):
    """One thing that happened, and the book after it. Sides are +1 for bids and buyers."""

    time_ns: int
    action: str
    side: int
    price: int
    size: int
    order_id: int
    is_last: bool
    book: dict  # by side, (price, size) best first


def exchange(seed, count=3000):
    """Orders come, change and go, and takers sweep them by price and then time."""
    random, orders, steps, now_ns = np.random.default_rng(seed), {}, [], START_NS

    def ladder(side):
        sizes = {}
        for own, price, size in orders.values():
            if own == side:
                sizes[price] = sizes.get(price, 0) + size
        return sorted(sizes.items(), reverse=side > 0)

    def log(*what, is_last=True):
        steps.append(Step(now_ns, *what, is_last, {side: ladder(side) for side in (1, -1)}))

    def place(action, order_id, side, behind):
        touch = (ladder(-side) or [(400 + side, 0)])[0][0]
        orders[order_id] = side, int(touch - side * behind), int(random.integers(1, 9))
        log(action, *orders[order_id], order_id)

    for order_id in range(1, count):
        now_ns += int(random.exponential(0.05) * 1e9) + 1
        side, dice = int(random.choice([1, -1])), random.random()
        own = [key for key, order in orders.items() if order[0] == side]
        if dice < 0.5 or len(ladder(side)) < 7:
            place("A", order_id, side, random.geometric(0.25))
        elif dice < 0.58:
            place("M", int(random.choice(own)), side, random.geometric(0.25))
        elif dice < 0.85:
            gone = int(random.choice(own))
            log("C", *orders.pop(gone), gone)
        else:
            wanted, hit = int(random.integers(1, 16)), {}
            for key in sorted(own, key=lambda key: -side * orders[key][1])[:5]:
                if wanted:
                    hit[key] = min(wanted, orders[key][2])
                    wanted -= hit[key]
            for key, size in hit.items():
                log("T", -side, orders[key][1], size, 0, is_last=False)
            for key, size in hit.items():
                _, price, held = orders.pop(key)
                if held > size:
                    orders[key] = side, price, held - size
                log("C", side, price, size, key, is_last=key == list(hit)[-1])
    return steps


def shown(steps):
    """What a feed of levels carries: trades, and the book once an update is whole."""
    return [step for step in steps if step.is_last or step.action == "T"]


def dbn_header(schema, symbols=("XYZ",)):
    days = {"start_date": date(2024, 1, 1), "end_date": date(2034, 1, 1)}
    mappings = [
        SimpleNamespace(raw_symbol=symbol, intervals=[SimpleNamespace(**days, symbol=str(number))])
        for number, symbol in enumerate(symbols, 1)
    ]
    return bytes(
        dbn.Metadata(
            "TEST",
            0,
            dbn.SType.RAW_SYMBOL,
            dbn.SType.INSTRUMENT_ID,
            dbn.Schema(schema),
            mappings=mappings,
        )
    )


def as_dbn(steps, schema):
    """By the vendor's own encoder."""

    def encoded(step):
        fields = {
            "publisher_id": 1,
            "instrument_id": 1,
            "ts_event": step.time_ns - 5,
            "ts_recv": step.time_ns,
            "price": step.price * 10**9,
            "size": step.size,
            "action": dbn.Action(step.action),
            "side": dbn.Side("B" if step.side > 0 else "A"),
            "flags": LAST * step.is_last,
        }
        if schema == "mbo":
            return dbn.MBOMsg(order_id=step.order_id, **fields)
        if schema == "trades":
            return dbn.TradeMsg(depth=0, **fields)
        bids, asks = (
            ([(p * 10**9, size) for p, size in step.book[side]] + [(dbn.UNDEF_PRICE, 0)] * 10)[:10]
            for side in (1, -1)
        )
        levels = [dbn.BidAskPair(b[0], a[0], b[1], a[1]) for b, a in zip(bids, asks, strict=True)]
        if schema == "mbp-10":
            return dbn.MBP10Msg(depth=0, levels=levels, **fields)
        return dbn.MBP1Msg(depth=0, levels=levels[0], **fields)

    kept = {"mbo": steps, "trades": [s for s in steps if s.action == "T"]}.get(schema, shown(steps))
    return dbn_header(schema) + b"".join(bytes(encoded(step)) for step in kept)


def trades_frame(steps):
    trades = [
        (s.time_ns, s.price, s.size, "buy" if s.side > 0 else "sell")
        for s in steps
        if s.action == "T"
    ]
    return pd.DataFrame(trades, columns=["timestamp", "price", "amount", "side"])


def snapshots_frame(steps, depth):
    rows = [
        {"timestamp": step.time_ns}
        | {
            f"{name}[{level}].{field}": value
            for side, name in ((-1, "asks"), (1, "bids"))
            for level, pair in enumerate(step.book[side][:depth])
            for field, value in zip(("price", "amount"), pair, strict=True)
        }
        for step in steps
        if step.is_last
    ]
    return pd.DataFrame(rows)


def saved(path, content):
    if isinstance(content, pd.DataFrame):
        content.to_csv(path, index=False)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else bytes(content))
    return path


def same_series(one, other):
    assert one.bars.tobytes() == other.bars.tobytes()
    assert (one.books is None) == (other.books is None)
    assert one.books is None or one.books.tobytes() == other.books.tobytes()
    for name, values in one.extra.items():
        np.testing.assert_array_equal(values, other.extra[name], name)
