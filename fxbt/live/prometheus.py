"""A session's health as Prometheus metrics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import asdict

from fxbt.core.errors import InputError, ResourceError
from fxbt.feed.sockets import is_loopback
from fxbt.live.health import SessionHealth

_CAUSES = ("feed_gap", "stale_feed", "kill_switch")


def metrics_address(given: str, insecure: bool) -> tuple[str, int]:
    """Parses --metrics into a host and port. It is called before trading starts, to fail early."""
    try:
        import prometheus_client  # noqa: F401
    except ImportError:
        raise ResourceError(
            "--metrics needs prometheus-client: install fxbt's metrics extra"
        ) from None
    host, _, port = given.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise InputError(f"--metrics {given}: give a port, or HOST:PORT")
    if host and not (is_loopback(host) or insecure):
        raise InputError(f"--metrics {given}: has no keys, so beyond loopback it needs --insecure")
    return host.strip("[]") or "127.0.0.1", int(port)


@contextmanager
def served_metrics(address: tuple[str, int], health: Callable[[], SessionHealth]) -> Iterator[int]:
    """Serves the metrics over HTTP on another thread, and yields the port."""
    from prometheus_client import CollectorRegistry, start_http_server

    registry = CollectorRegistry()
    registry.register(_Collector(health))
    try:
        server, thread = start_http_server(address[1], address[0], registry)
    except OSError as error:
        raise ResourceError(f"--metrics: cannot bind port {address[1]}: {error.strerror}") from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


class _Collector:
    def __init__(self, health: Callable[[], SessionHealth]) -> None:
        self._health = health

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        def gauge(name: str, text: str, label: str, values: dict[str, float]) -> Any:
            family = GaugeMetricFamily(f"fxbt_{name}", text, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            return family

        health = self._health()
        yield GaugeMetricFamily("fxbt_equity", "Cash and profit", health.equity)
        for name, field, text in (
            ("position", "position", "Units held"),
            ("net_pnl", "net_pnl", "Profit after costs"),
            ("feed_silent_seconds", "silent_s", "Since the feed last had anything new"),
        ):
            yield gauge(name, text, "symbol", {x.symbol: getattr(x, field) for x in health.legs})
        blocked = {cause: float(health.blocked == cause) for cause in _CAUSES}
        yield gauge("blocked", "1 while this blocks new risk", "cause", blocked)
        found = {"0.5": health.latency.p50_us, "0.99": health.latency.p99_us}
        seconds = {quantile: us / 1e6 for quantile, us in found.items() if us is not None}
        yield gauge("latency_seconds", "From arrival to a published decision", "quantile", seconds)
        for name, count in asdict(health.counts).items():
            yield CounterMetricFamily(f"fxbt_{name}", name.replace("_", " ").capitalize(), count)
