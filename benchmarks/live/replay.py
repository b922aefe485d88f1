"""Lossless replay over TCP from another process, beside the same bytes in pyzmq alone."""

import multiprocessing
from multiprocessing.connection import Connection
from pathlib import Path

import zmq

from benchmarks.live import rig
from benchmarks.speed.timing import race, rates, show
from fxbt.data.market import Span
from fxbt.feed.history.client import CREDIT, open_feed
from fxbt.feed.history.protocol import MAX_CHUNK_BARS, chunk_frames
from fxbt.feed.history.server import ReplayServer
from fxbt.feed.sockets import ServerKeys

BARS = 5_000_000


def _serve(is_bare: bool, parent: Connection) -> None:
    market = rig.market(BARS)
    total_ticks = int(market.series.bars["close_ticks"].sum())
    if not is_bare:
        server = ReplayServer(market, rig.LOOPBACK, ServerKeys())
        parent.send((server.endpoint, total_ticks))
        return server.serve(lambda: False)
    chunks = [chunk_frames(chunk, []) for chunk in market.series.split(MAX_CHUNK_BARS)]
    socket = zmq.Context.instance().socket(zmq.ROUTER)
    socket.bind(rig.LOOPBACK)
    parent.send((socket.last_endpoint.decode(), total_ticks))
    while True:
        client, index = socket.recv_multipart()
        socket.send_multipart([client, *chunks[int(index)]], copy=False)


def run(folder: Path) -> None:
    context, served = multiprocessing.get_context("spawn"), []
    for is_bare in (True, False):
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(is_bare, theirs), daemon=True)
        process.start()
        served.append((process, *ours.recv()))
    (_, bare_endpoint, _), (_, endpoint, total_ticks) = served

    def bare() -> None:
        count = -(-BARS // MAX_CHUNK_BARS)
        with zmq.Context.instance().socket(zmq.DEALER) as socket:
            socket.connect(bare_endpoint)
            for index in range(count + CREDIT):
                if index >= CREDIT:
                    socket.recv(copy=False)
                if index < count:
                    socket.send(b"%d" % index)

    def checked() -> None:
        with open_feed(endpoint, 20) as feed:
            chunks = feed.chunks(feed.info.instrument.tick, [], Span())
            assert sum(int(chunk.bars["close_ticks"].sum()) for chunk in chunks) == total_ticks

    times_s = race({"pyzmq, the same frames": bare, "fxbt replay, every bar checked": checked})
    show(f"Replay of {BARS:,} bars over TCP", rates(times_s, BARS), "M bars/s")
    for process, *_ in served:
        process.terminate()
