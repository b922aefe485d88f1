"""Splits a message of raw DBN records, as a live Databento client receives them."""

from collections.abc import Container

import numpy as np

from fxbt.data.readers.dbn import Bytes
from fxbt.feed.frames import WireError

# Status, definition, imbalance, error, symbol mapping, system and statistics.
_WITHOUT_PRICES = range(0x12, 0x19)
_HEADER_BYTES = 16


class DbnDecoder:
    """Splits messages into records, and checks that all are of one instrument and venue."""

    def __init__(self) -> None:
        # The instrument and venue of the first message that was taken, and of the one just read.
        self.identity = self.latest = b""

    def of(self, body: bytes, rtypes: Container[int], by_venue: bool = False) -> Bytes:
        """The records of a message whose type is in `rtypes`, as [records, bytes].

        Records with no prices are skipped, and any other type is an error.
        """
        kept, start = [], 0
        while start < len(body):
            record = body[start : start + 4 * body[start]]
            if len(record) < max(_HEADER_BYTES, 4 * body[start]):
                raise WireError("a DBN record that is cut off")
            if record[1] in rtypes:
                kept.append(record)
            elif record[1] not in _WITHOUT_PRICES:
                raise WireError(f"a DBN record of type {record[1]}, which this topic cannot carry")
            start += len(record)
        if not kept:
            return np.zeros((0, _HEADER_BYTES), np.uint8)
        if len({record[:2] for record in kept}) > 1:
            raise WireError("DBN records of several schemas in one message")
        # Two contracts' prices, or two venues' books, would pass for one market's.
        found = {record[2 if by_venue else 4 : 8] for record in kept}
        if len(found) > 1 or (self.identity and self.identity not in found):
            raise WireError("DBN records of a second instrument or venue on one topic")
        self.latest = found.pop()
        return np.frombuffer(b"".join(kept), np.uint8).reshape(len(kept), -1)
