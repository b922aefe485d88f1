"""The baseline: receive a message and publish it again, in pyzmq alone."""

import json
import sys
import time

import zmq


def main() -> None:
    context, times_ns = zmq.Context.instance(), []
    feed, out = context.socket(zmq.SUB), context.socket(zmq.PUB)
    feed.subscribe(b"")
    feed.connect(sys.argv[1])
    out.bind("tcp://127.0.0.1:*")
    print(out.last_endpoint.decode(), flush=True)
    while True:
        topic = feed.recv()
        arrived_ns = time.perf_counter_ns()
        if not (message := feed.recv()):
            return print(json.dumps(times_ns))
        out.send(topic, zmq.SNDMORE)
        out.send(message)
        times_ns.append(time.perf_counter_ns() - arrived_ns)


if __name__ == "__main__":
    main()
