"""A live feed in plain pyzmq: it does not import fxbt.

python examples/publish.py tcp://127.0.0.1:5555 [BARS] [SECONDS_BETWEEN]
fxbt paper --feed tcp://127.0.0.1:5555 --strategy sma --out results/paper --exit-at-end

It makes up minute bars. Put your own source in place of `made_up_bars`.
docs/reference/live-feed.md has the protocol.
"""

import json
import random
import sys
import time
from collections.abc import Iterator

import zmq

TOPIC, MINUTE_NS = b"DEMO", 60 * 10**9
MARKET = {"kind": "bars", "bar_ns": MINUTE_NS, "instrument": {"tick_size": 0.25}}


def made_up_bars(count: int) -> Iterator[dict]:
    rng, price, open_ns = random.Random(0), 100.0, 1_704_205_800 * 10**9
    for index in range(count):
        path = [price := price + 0.25 * rng.randint(-2, 2) for _ in range(4)]
        prices = {"open": path[0], "high": max(path), "low": min(path), "close": path[-1]}
        yield {"type": "bar", "time": open_ns + index * MINUTE_NS, **prices, "volume": 10}


class Feed:
    """A publisher of one topic, which keeps every message so that it can send it again."""

    def __init__(self, endpoint: str) -> None:
        context = zmq.Context.instance()
        self.out, self.requests = context.socket(zmq.XPUB), context.socket(zmq.ROUTER)
        self.out.bind(endpoint)
        self.requests.bind("tcp://127.0.0.1:*")
        # A new number at each start tells subscribers that the count has begun again.
        self.head = {"version": 1, "stream": random.randrange(1, 2**53)}
        self.sent: list[bytes] = []
        self.beat_s, self.has_ended, self.is_acknowledged = 0.0, False, False

    def send(self, message: dict) -> None:
        self.sent.append(json.dumps(self.head | {"seq": len(self.sent) + 1} | message).encode())
        self.out.send_multipart([TOPIC, self.sent[-1]])

    def serve(self, seconds: float) -> None:
        """Sends a heartbeat each second, and answers requests."""
        until_s = time.monotonic() + seconds
        while True:
            if time.monotonic() >= self.beat_s:
                self.beat_s = time.monotonic() + 1
                recovery = self.requests.last_endpoint.decode()
                beat = {"type": "heartbeat", "seq": len(self.sent), "end": self.has_ended}
                beat |= self.head | {"market": MARKET, "recovery": recovery}
                self.out.send_multipart([TOPIC, json.dumps(beat).encode()])
            if self.requests.poll(int(1000 * min(max(until_s - time.monotonic(), 0), 0.1))):
                client, request = self.requests.recv_multipart()
                self.answer(client, json.loads(request))
            if time.monotonic() >= until_s:
                return

    def answer(self, client: bytes, request: dict) -> None:
        if request["type"] == "ack":
            self.is_acknowledged |= request["end"]
        elif request["stream"] == self.head["stream"]:
            first = request["first"]
            head = {"type": "recovered", "topic": TOPIC.decode(), "first": first}
            head |= self.head | {"last": len(self.sent)}
            messages = self.sent[first - 1 : first - 1 + request["count"]]
            self.requests.send_multipart([client, json.dumps(head).encode(), *messages])


def main(endpoint: str, bars: str = "300", pause_s: str = "0.1") -> None:
    feed = Feed(endpoint)
    print(f"Publishing at {feed.out.last_endpoint.decode()}", flush=True)
    feed.out.recv()  # the first subscription
    for bar in made_up_bars(int(bars)):
        feed.serve(float(pause_s))
        feed.send(bar)
    feed.has_ended, feed.beat_s, until_s = True, 0.0, time.monotonic() + 30
    while not feed.is_acknowledged and time.monotonic() < until_s:
        feed.serve(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
