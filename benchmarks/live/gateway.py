"""The time from an order's publication to its FIX message, beside a relay that does the least.

As a program, this file is that relay: python gateway.py ENDPOINT PORT JOURNAL
"""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import zmq

import fxbt
from fxbt.feed.orders import Intent
from fxbt.feed.sockets import ServerKeys
from fxbt.feed.stream.retransmit_buffer import RetransmitBuffer
from fxbt.feed.stream.server import StreamServer, Topic
from fxbt.gateway.fix import codec

ROUNDS, ORDERS, GAP_S = 10, 100, 0.01
MINUTE_NS, START_NS = 60 * 10**9, 1_700_000_040 * 10**9
CONFIG = """
[fix]
port = {port}
sender_comp_id = "FXBT"
target_comp_id = "EXEC"
test = true
heartbeat_s = 3600
position_requests = false
status_requests = false
[execution]
reconcile_s = 3600
[limits]
max_order_size = 10
max_order_value = 1e6
max_position = 10
max_daily_loss = 1e9
orders_per_minute = 1000000
messages_per_s = 1000000
[symbols.XYZ]
"""


class Acceptor:
    """Notes when an order's last byte arrives, and then fills it."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._seq = self._listener.getsockname()[1], 0

    def accept(self, is_fix: bool) -> None:
        self._peer = self._listener.accept()[0]
        self._peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peer.settimeout(30)
        for _ in range(3 * is_fix):  # the logon, and two test requests
            self._answer(self._peer.recv(4096))

    def order_ns(self) -> int:
        data = self._peer.recv(4096)
        arrived_ns = time.perf_counter_ns()
        assert b"\x0135=D\x01" in data, data
        self._answer(data)
        return arrived_ns

    def _answer(self, data: bytes) -> None:
        for message in codec.Decoder().feed(data):
            self._seq += 1
            size = message.text(38)
            filled = [
                (37, 1),
                (17, self._seq),
                (150, "F"),
                (39, 2),
                (32, size),
                (31, 100),
                (14, size),
            ]
            kind, fields = {
                "A": ("A", [(98, 0), (108, 3600)]),
                "1": ("0", [(112, message.text(112))]),
                "D": ("8", [(11, message.text(11)), *filled]),
            }[message.type]
            head = [(49, "EXEC"), (56, "FXBT"), (34, self._seq), (52, codec.timestamp())]
            self._peer.sendall(codec.encode(kind, head + fields))


@contextmanager
def process(log: Path, *arguments: object) -> Iterator[None]:
    with log.open("w") as output:
        started = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=output, stderr=output
        )
    try:
        yield
    finally:
        started.kill()
        started.wait()


def start_gateway(stack: ExitStack, folder: Path, endpoint: str) -> Acceptor:
    folder.mkdir()
    (folder / "config.toml").write_text(CONFIG.format(port=(acceptor := Acceptor()).port))
    given = "--orders", endpoint, "--broker", "fix", "--config", folder / "config.toml"
    stack.enter_context(
        process(folder / "log", "-m", "fxbt", "gateway", *given, "--out", folder / "out")
    )
    acceptor.accept(True)
    return acceptor


def from_status(stack: ExitStack, start: Callable[[str], Acceptor]) -> Callable[[int], int]:
    """Publishes as a paper session does, so that the clock starts as the message is sent."""
    topic = Topic(RetransmitBuffer(1 << 20))
    server = StreamServer("tcp://127.0.0.1:*", ServerKeys(), {"orders": topic}, 1)
    acceptor = start(stack.enter_context(closing(server)).endpoint)
    server.wait_for(1)

    def order(index: int) -> int:
        usual = {"order_type": "market", "max_position": 1, "model": "m", "reason": "signal"}
        market = {"tick_size": 1, "bar_ns": MINUTE_NS, "point_value": 1, "slippage_ticks": 0}
        close_ns, target = START_NS + index * MINUTE_NS, 1 - index % 2
        state = {"time": close_ns, "close": 100, "position": 1 - target, "target": target}
        intents = {"XYZ": Intent(contract="XYZ", **state, **usual, **market)}
        status = {"seq": 0, "positions": {}, "targets": {}, "blocked": None, "intents": intents}
        sent_ns, topic.status = time.perf_counter_ns(), status
        server.beat()
        return acceptor.order_ns() - sent_ns

    return order


def from_bar(stack: ExitStack, folder: Path) -> Callable[[int], int]:
    feed = fxbt.Publisher("tcp://127.0.0.1:*", "XYZ", tick_size=1, columns=["want"])
    stack.callback(feed.__exit__, True)
    given = "--feed", feed.endpoint, "--strategy", "targets:column=want", "--out", folder / "paper"
    stack.enter_context(process(log := folder / "paper.log", "-m", "fxbt", "paper", *given))
    while not (found := re.search(r"go out at (\S+)\n", log.read_text())):
        time.sleep(0.1)
    acceptor = start_gateway(stack, folder / "whole", found[1])
    time.sleep(2)

    def order(index: int) -> int:
        sent_ns = time.perf_counter_ns()
        feed.bar(START_NS + index * MINUTE_NS, 100, 100, 100, 100, columns={"want": 1 - index % 2})
        return acceptor.order_ns() - sent_ns

    return order


def run(folder: Path) -> None:
    with ExitStack() as stack:

        def relay(journal: object) -> Callable[[str], Acceptor]:
            def start(endpoint: str) -> Acceptor:
                given = endpoint, (acceptor := Acceptor()).port, journal
                stack.enter_context(process(folder / "relay.log", "-P", __file__, *given))
                acceptor.accept(False)
                return acceptor

            return start

        paths = {
            "a bare relay": from_status(stack, relay("")),
            "a relay that syncs a line to disk": from_status(stack, relay(folder / "lines")),
            "fxbt gateway": from_status(
                stack, lambda at: start_gateway(stack, folder / "alone", at)
            ),
            "from the bar, through paper too": from_bar(stack, folder),
        }
        times_ns: dict[str, list[int]] = {name: [] for name in paths}
        for first in range(0, ROUNDS * ORDERS, ORDERS):
            for name, order in paths.items():
                for index in range(first, first + ORDERS):
                    time.sleep(GAP_S)
                    times_ns[name].append(order(index))
    print(
        f"Microseconds to the FIX socket, over {ROUNDS * ORDERS:,} orders: median / 99th percentile"
    )
    for name, own in times_ns.items():
        median, tail = np.percentile(own, [50, 99]) / 1000
        print(f"  {name:<36}{median:>7,.0f} / {tail:,.0f}")


def relay_forever(endpoint: str, port: str, journal: str) -> None:
    source = zmq.Context().socket(zmq.SUB)
    source.subscribe(b"")
    source.connect(endpoint)
    wire, last = socket.create_connection(("127.0.0.1", int(port))), b""
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    handle = os.open(journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND) if journal else None
    while True:
        message = source.recv_multipart()[1]
        if message != last and b'"intents"' in message:
            last = message
            if handle:
                os.write(handle, message)
                os.fsync(handle)
            wire.sendall(b"\x0135=D\x01")


if __name__ == "__main__":
    relay_forever(*sys.argv[1:])
