"""A feed, a paper session, a gateway process and a broker, wired together on loopback."""

import json
import signal
import socket

from tests.gateway.venue import ACCOUNT
from tests.helpers import MINUTE_NS, START_NS
from tests.live.harness import BARS, TARGETS, Script, bar, running, until

STOCK = {"security_type": "STK", "exchange": "CME", "currency": "USD"}
SIZE = 4  # the position at an exposure of 1


def free_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def toml(tables, prefix=""):
    plain = [f"{key} = {json.dumps(own)}" for key, own in tables.items() if type(own) is not dict]
    nested = (
        f"[{prefix}{key}]\n{toml(own, f'{prefix}{key}.')}"
        for key, own in tables.items()
        if type(own) is dict
    )
    return "\n".join([*plain, *nested]) + "\n"


class Gateway:
    """The gateway of one folder, through any number of restarts."""

    def __init__(self, folder, spawn, broker):
        self._spawn, self.broker = spawn, broker
        self.folder, self.config_file = folder / "gateway", folder / "gateway.toml"
        self.endpoint, self.process = free_endpoint(), None
        self.config = {
            "account": ACCOUNT,
            broker.name: broker.config(),
            "orders": {},
            "execution": {"answer_s": 2, "reconcile_s": 0.5},
            "limits": {"orders_per_minute": 10**6, "messages_per_s": 10**4},
            "symbols": {"XYZ": STOCK | {"security_type": "STK" if broker.name == "ib" else "CS"}},
        }

    def launch(self, *flags, **options):
        self.config_file.write_text(toml(self.config))
        given = "--orders", self.endpoint, "--broker", self.broker.name, "--out", self.folder
        self.process = self._spawn(
            "gateway", *given, "--config", self.config_file, *flags, **options
        )
        return self.process

    def start(self, *flags, **options):
        self.launch(*flags, **options).said("Reconciled")

    def restart(self, *flags):
        self.process.kill()
        self.start(*flags)

    def stop(self):
        self.process.popen.send_signal(signal.SIGTERM)
        assert self.process.status() == 0, self.process.text

    def wait(self, condition):
        def check():
            assert self.process.popen.poll() is None, self.process.text
            return condition()

        return until(check, lambda: f"{self.status}\n{self.process.text[-6000:]}")

    @property
    def status(self):
        path = self.folder / "status.json"
        return json.loads(path.read_text()) if path.exists() else {"blocked": {}, "settled": False}

    def blocked_by(self, cause):
        return self.wait(lambda: self.status["blocked"].get(cause))

    def unblocked(self):
        self.wait(lambda: not self.status["blocked"])

    def records(self, kind):
        lines = (self.folder / "audit.jsonl").read_text().split("\n")[:-1]
        return [
            own for own in (json.loads(line)["record"] for line in lines) if own["type"] == kind
        ]

    def refused_by(self, control):
        return self.wait(
            lambda: [own for own in self.records("refused") if own["control"] == control]
        )


class Desk(Gateway):
    def __init__(self, folder, spawn, broker, stack):
        super().__init__(folder, spawn, broker)
        self._stack, self.session = stack, folder / "paper"
        self.bars, self.feed, self.paper = 0, None, None

    def open(self, strategy=TARGETS, market=BARS, topic=b"XYZ", start=True, **settings):
        """Starts the paper session and the gateway. Settings have two underscores for the dot."""
        values = {key.replace("__", "."): own for key, own in settings.items()}
        values = {"account.max_position": SIZE, "feed.stale_s": 600} | values
        self.feed, self.bars = Script(market, topic), 0
        self._stack.callback(self.feed.socket.close)
        given = {"strategy": strategy, "orders": self.endpoint, "settings": values}
        self.paper = self._stack.enter_context(
            running(self.feed.endpoint, out=self.session, **given)
        )
        if start:
            self.launch()
        self.feed.greet()
        if start:
            self.process.said("Reconciled")

    def close_bar(self, want=0, price=100, **fields):
        """Sends a bar that asks for a position of `want`."""
        self.feed.send(bar(self.bars, want / SIZE, price - self.bars, **fields))
        self.bars += 1
        self.paper.has(bars=self.bars)

    def settle(self):
        """Waits until the gateway has done all that it will about the last bar."""
        close_ns = START_NS + self.bars * MINUTE_NS
        self.wait(lambda: (now := self.status)["settled"] and now["bar_ns"] == close_ns)

    def trade(self, want=0, price=100, **fields):
        self.close_bar(want, price, **fields)
        self.settle()

    def holds(self, position, *resting):
        """Waits for the broker to have this position and these orders, and the gateway to agree."""
        broker = self.broker
        self.wait(
            lambda: (broker.position, broker.resting()) == (position, sorted(resting, key=repr))
        )
        self.wait(lambda: sum(self.status["positions"].values()) == position)
