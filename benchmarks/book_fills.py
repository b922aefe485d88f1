"""Compares fxbt's fills with those of hftbacktest's risk-averse queue model, order by order.

At each close of an mbp-10 DBN file, both get a one-lot market order and limits 0 to 2 ticks behind
the touch, on each side. Needs `pip install hftbacktest==2.4.4`.
"""

import argparse
from collections import Counter
from pathlib import Path

import databento_dbn as dbn
import hftbacktest as hft
import numpy as np
import pyarrow as pa

from fxbt.configs.layers import resolve
from fxbt.data.ingest.loading import load_market
from fxbt.data.market import Market
from fxbt.data.readers.sources import find_sources
from fxbt.engine.account import InstrumentContext, account_records
from fxbt.engine.alignment import batch_of
from fxbt.kernels.device import Cpu
from fxbt.kernels.records import ACTION
from fxbt.kernels.sim.actions import ActionSpace, ActionTable
from fxbt.kernels.sim.backtest import Backtester

LATENCY_NS = 10_000_000
SPACE = ActionSpace(3, ("market", "limit"), (0, 1, 2))
# Side, and ticks behind the touch or None for a market order.
ORDERS = [(side, offset) for side in (1, -1) for offset in (None, 0, 1, 2)]
Fills = dict[tuple[int, int, int | None], int]  # the price in ticks, by bar, side and offset


def our_fills(market: Market) -> Fills:
    context = InstrumentContext(market.info, resolve({"instrument.tick_size": 1.0}))
    fills = {}
    for bar in range(len(market.series) - 1):
        batch = batch_of([context], [market.series[bar : bar + 2]])
        for side, offset in ORDERS:
            table = np.zeros((2, 3), ACTION)
            table["exposure"], table["order"], table["urgency"] = (
                1 + side,
                offset is not None,
                offset or 0,
            )
            account = Backtester(Cpu(), *account_records([context]))
            for fill in account.advance(batch, [ActionTable(SPACE, Cpu().upload(table))]).fills:
                fills[bar, side, offset] = int(fill["price_halfticks"]) // 2
    return fills


def their_events(path: Path) -> np.ndarray:
    """Trades, and changes to the ten levels. Crossed books are left out, as fxbt leaves them."""
    decoder, rows, before = dbn.DBNDecoder(), [], [{}, {}]
    decoder.write(pa.input_stream(path).read())
    flags = hft.BUY_EVENT, hft.SELL_EVENT
    for record in decoder.decode()[1:]:
        if record.action == "T":
            if record.side != "N":
                kind = hft.TRADE_EVENT | flags[record.side == "A"]
                rows.append((kind, record.ts_recv, record.price, record.size))
        elif record.levels[0].bid_px <= record.levels[0].ask_px:
            now = [
                {v.bid_px: v.bid_sz for v in record.levels},
                {v.ask_px: v.ask_sz for v in record.levels},
            ]
            changes = [
                (hft.DEPTH_EVENT | flag, record.ts_recv, price, new.get(price, 0))
                for flag, old, new in zip(flags, before, now, strict=True)
                for price in old | new
                if old.get(price, 0) != new.get(price, 0)
            ]
            rows += sorted(changes, key=lambda row: row[3] > 0)
            before = now
    kinds, times_ns, prices, sizes = zip(*rows, strict=True)
    events = np.zeros(len(rows), hft.event_dtype)
    events["ev"] = np.array(kinds, np.uint64) | np.uint64(hft.EXCH_EVENT | hft.LOCAL_EVENT)
    events["exch_ts"] = events["local_ts"] = times_ns
    events["px"], events["qty"] = np.array(prices) / 1e9, sizes
    return events


def their_fills(events: np.ndarray, market: Market) -> Fills:
    tick, bars, fills = float(market.info.instrument.tick), market.series.bars, {}
    asset = hft.BacktestAsset().data([events]).linear_asset(1.0).tick_size(tick).lot_size(1.0)
    asset = asset.constant_order_latency(LATENCY_NS, 0).risk_adverse_queue_model()
    peer = hft.HashMapMarketDepthBacktest([asset.no_partial_fill_exchange()])
    peer.elapse(0)
    for bar in range(len(bars) - 2):
        peer.elapse(int(bars["close_ns"][bar]) - peer.current_timestamp)
        depth, first_id = peer.depth(0), bar * len(ORDERS)
        for order_id, (side, offset) in enumerate(ORDERS, first_id):
            price = (depth.best_bid if side > 0 else depth.best_ask) - side * (offset or 0) * tick
            submit = peer.submit_buy_order if side > 0 else peer.submit_sell_order
            submit(
                0, order_id, price, 1.0, hft.GTC, hft.MARKET if offset is None else hft.LIMIT, False
            )
        # An order of ours lives until its bar's close, so theirs is cancelled to arrive then.
        peer.elapse(int(bars["close_ns"][bar + 1]) - LATENCY_NS - peer.current_timestamp)
        for order_id in range(first_id, first_id + len(ORDERS)):
            peer.cancel(0, order_id, False)
        peer.elapse(LATENCY_NS)
        for order_id, order in enumerate(ORDERS, first_id):
            if (sent := peer.orders(0).get(order_id)).status == hft.FILLED:
                fills[bar, *order] = sent.exec_price_tick
        peer.clear_inactive_orders(0)
    return fills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    path = parser.parse_args().file
    events = their_events(path)
    for rule in ("1s", "10s", "1m"):
        layer = {"data.bars": rule, "data.latency_ms": LATENCY_NS / 1e6}
        market = load_market(find_sources([path]), layer)
        ours = our_fills(market)
        theirs = their_fills(events, market)
        outcomes = Counter()
        for key in ((bar, *order) for bar in range(len(market.series) - 2) for order in ORDERS):
            prices = ours.get(key), theirs.get(key)
            outcomes[
                "differ" if prices[0] != prices[1] else "same fill" if key in ours else "no fill"
            ] += 1
            if prices[0] != prices[1]:
                print(f"  bar, side and offset {key}: fxbt {prices[0]}, hftbacktest {prices[1]}")
        print(f"{rule}: {outcomes.total():,} orders, {dict(outcomes)}")


if __name__ == "__main__":
    main()
