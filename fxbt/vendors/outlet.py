"""Where a vendor's live data goes out: one stream, with a topic for each instrument."""

import logging
from collections.abc import Mapping

from msgspec.structs import replace

from fxbt.feed.sockets import ServerKeys
from fxbt.feed.stream import protocol
from fxbt.feed.stream.publisher import RETRANSMIT_BYTES
from fxbt.feed.stream.retransmit_buffer import RetransmitBuffer
from fxbt.feed.stream.server import StreamServer, Topic, new_stream

log = logging.getLogger(__name__)


class Outlet:
    """Its watermarks advance only while the vendor is heard, so a session sees an outage."""

    def __init__(self, endpoint: str, keys: ServerKeys, recovery: str | None) -> None:
        self._endpoint, self._keys, self._recovery = keys.permitted(endpoint), keys, recovery
        self._server: StreamServer | None = None
        self._topics: dict[str, Topic] = {}

    @property
    def is_open(self) -> bool:
        return self._server is not None

    def open(self, descriptions: Mapping[str, protocol.TopicDescription]) -> None:
        """Begins a new stream, which tells subscribers that something may have been missed."""
        self.close()
        share = RETRANSMIT_BYTES // len(descriptions)
        self._topics = {
            key: Topic(RetransmitBuffer(share), own) for key, own in descriptions.items()
        }
        self._server = StreamServer(
            self._endpoint, self._keys, self._topics, new_stream(), self._recovery
        )
        self._endpoint = self._server.endpoint
        log.info(f"Publishing {', '.join(descriptions)} at {self._endpoint} until stopped.")

    def bar(self, name: str, open_ns: int, values: list[float], contract: str = "") -> None:
        """`values` are the open, high, low, close and volume."""
        assert self._server
        topic = self._topics[name]
        if contract and topic.description and contract not in topic.description.contracts:
            contracts = [*topic.description.contracts, contract]
            topic.description = replace(topic.description, contracts=contracts)
            self._server.beat(name.encode())
        first, high, low, last, volume = values
        seq, stream = topic.retransmit_buffer.last + 1, self._server.stream
        bar = protocol.Bar(
            open_ns, first, high, low, last, volume, contract=contract, stream=stream, seq=seq
        )
        self._server.send(name.encode(), protocol.encode(bar))

    def dbn(self, name: str, record: bytes) -> None:
        assert self._server
        head = protocol.MAGIC, protocol.VERSION, protocol.DBN, 0, self._server.stream
        seq = self._topics[name].retransmit_buffer.last + 1
        self._server.send(name.encode(), protocol.HEAD.pack(*head, seq) + record)

    def advance(self, name: str, watermark_ns: int, at_once: bool) -> None:
        """Unless it goes out at once, it does so with the next heartbeat."""
        topic = self._topics[name]
        if self._server and watermark_ns > (topic.watermark_ns or 0):
            topic.watermark_ns = watermark_ns
            if at_once:
                self._server.beat(name.encode())

    def close(self) -> None:
        """It announces no end, since the market has not ended."""
        if self._server:
            self._server.close()
        self._server = None
