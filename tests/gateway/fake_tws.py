"""A server that speaks version 178 of the TWS protocol, as far as the gateway needs."""

import struct
import time

from tests.gateway.venue import ACCOUNT, Venue, VenueOrder

_STATUS = {
    "working": "Submitted",
    "filled": "Filled",
    "cancelled": "Cancelled",
    "rejected": "Inactive",
}
_OTHER_CLIENT = 0


class FakeTws(Venue):
    name = "ib"

    def __init__(self):
        self.client_id, self.highest_id = None, 0
        self.listed = {("XYZ", ""): 1, ("AAPL", ""): 2, ("NQ", "202303"): 3, ("NQ", "202306"): 4}
        self.placed, self.revisions = [], {}
        self.notice_at_order = None  # a code to send before the next order is answered
        self.status_first = self.is_cut_off = False
        self.lists_completed = True
        super().__init__()

    def config(self):
        return {"port": self.port}

    def greet(self):
        self._is_greeted = False

    def send(self, *fields):
        body = "".join(f"{'' if each is None else each}\0" for each in fields).encode()
        with self.lock:
            if self.peer and self._is_greeted:
                self.write(struct.pack(">I", len(body)) + body)

    def error(self, number, code, text="because"):
        self.send(4, 2, number, code, text, "")

    def read(self, buffer):
        start = 0 if self._is_greeted else len(b"API\0")
        if len(buffer) < start + 4:
            return 0
        end = start + 4 + struct.unpack_from(">I", buffer, start)[0]
        if len(buffer) < end:
            return 0
        if self._is_greeted:
            kind, *fields = buffer[start + 4 : end].decode().split("\0")
            getattr(self, f"_on_{kind}")(fields)
        else:
            self._is_greeted = True
            self.send(178, "20260101 00:00:00 UTC")
        return end

    def _on_71(self, fields):  # startApi
        self.client_id = int(fields[1])
        self.send(15, 1, ACCOUNT)
        self.send(9, 1, self.highest_id + 1)
        self.error(-1, 2110 if self.is_cut_off else 2104, "the farm")

    def _on_49(self, _):
        self.send(49, 1, int(time.time()))

    def _described(self, contract):
        """Its last day of trading is before its month, as crude oil's is."""
        symbol, month = contract
        kind, last = ("FUT", f"{int(month) - 1}20") if month else ("STK", "")
        return (
            self.listed[contract],
            symbol,
            kind,
            last,
            0,
            "",
            "",
            "CME",
            "USD",
            symbol + month,
            symbol,
        )

    def _on_9(self, fields):  # reqContractDetails
        _, number, con_id, symbol, _, month = fields[:6]
        found = [
            key for key, own in self.listed.items() if own == int(con_id) or key == (symbol, month)
        ]
        if not found:
            return self.error(number, 200, "No security definition has been found for the request")
        con_id, symbol, kind, last, *_, local, _ = self._described(found[0])
        head = symbol, kind, last, 0, "", "CME", "USD", local, symbol, symbol, con_id, 1
        self.send(10, number, *head, *[""] * 7, found[0][1], *[""] * 8, 0, *[""] * 9)
        self.send(52, 1, number)

    def _by_id(self, number):
        return next((own for own in self.orders if own.wire.get("id") == number), None)

    def _on_3(self, fields):  # placeOrder
        number, con_id = int(fields[0]), int(fields[1])
        action, size, kind, limit, stop, tif, link, account, _, _, ref = fields[15:26]
        assert account == ACCOUNT
        assert (
            kind
            == {(0, 0): "MKT", (1, 0): "LMT", (0, 1): "STP", (1, 1): "STP LMT"}[
                bool(limit), bool(stop)
            ]
        )
        terms = (
            float(size) * (1 if action == "BUY" else -1),
            *(float(own) if own else None for own in (limit, stop)),
        )
        if order := self._by_id(number):
            assert not link, "error 10326: OCA group revision is not allowed"
            if order.state != "working" or self.refuses_amendments:
                return self.error(number, 104 if order.state == "filled" else 201)
            return self.amend(order, *terms)
        if self.drops_next_order():
            return None
        assert number > self.highest_id, "error 103: an order id must rise"
        self.highest_id = number
        self.placed.append(fields)
        if code := self.notice_at_order:
            self.error(number, code, "Order TIF was set to DAY based on order preset.")
        contract = next(key for key, own in self.listed.items() if own == con_id)
        wire = {"id": number, "client": self.client_id}
        self.place(VenueOrder(ref, contract, terms[0], tif.lower(), *terms[1:], link, wire))

    def _on_4(self, fields):  # cancelOrder
        self.cancels += 1
        order = self._by_id(number := int(fields[1]))
        if order and order.state == "working":
            return self.ignores_cancels or self.end(order)
        self.error(number, 10148 if order else 10147)

    def _on_16(self, _):  # reqAllOpenOrders
        for order in self.working:
            self.tell(order, "status")
        self.send(53, 1)

    def _on_7(self, fields):  # reqExecutions
        for fill in self.fills:
            self._execution(fill, fields[1])
        self.send(55, 1, fields[1])

    def _on_99(self, _):  # reqCompletedOrders
        if self.lists_completed:
            for order in self.orders:
                if order.state != "working":
                    self._completed_order(order)
            self.send(102)

    def _on_61(self, _):  # reqPositions
        if not self.fails_positions:
            for contract, size in self.positions.items():
                self.send(61, 3, ACCOUNT, *self._described(contract), size, 0)
            self.send(61, 3, "DU8", *self._described(("XYZ", "")), 55, 0)
            self.send(62, 1)

    def _on_64(self, _):  # cancelPositions
        pass

    def _terms(self, order):
        side = "BUY" if order.side > 0 else "SELL"
        names = order.tif.upper(), order.link, ACCOUNT, "", 0, order.ref
        terms = side, abs(order.quantity), "LMT", order.limit, order.stop
        return *self._described(order.contract), *terms, *names

    def _open_order(self, order):
        ids = order.wire.get("client", _OTHER_CLIENT), order.number
        # The zeros are counts of legs and conditions, among fields that the gateway does not read.
        rest = [*[""] * 44, 0, 0, 0, *[""] * 8, 0, "", "", "", _STATUS[order.state], *[""] * 16, 0]
        self.send(5, order.wire.get("id", 0), *self._terms(order), *ids, *rest, *[""] * 24)

    def _completed_order(self, order):
        rest = [*[""] * 35, 0, 0, 0, *[""] * 7, 0, "", "", _STATUS[order.state], "", "", 0]
        self.send(101, *self._terms(order), order.number, *rest, *[""] * 20)

    def _status(self, order):
        wire, status = order.wire, _STATUS[order.state]
        amounts = order.filled, order.left, order.average, order.number, 0, 0
        self.send(3, wire.get("id", 0), status, *amounts, wire.get("client", _OTHER_CLIENT), "", 0)

    def _execution(self, fill, request=-1):
        order, now = fill.order, time.strftime("%Y%m%d %H:%M:%S UTC", time.gmtime())
        name = f"0000e1a7.{fill.number:08x}.01.{self.revisions.get(fill.number, 1):02}"
        head = (
            request,
            order.wire.get("id", 0),
            *self._described(order.contract),
            name,
            now,
            ACCOUNT,
        )
        trade = "CME", "BOT" if order.side > 0 else "SLD", fill.size, fill.price, order.number
        client = order.wire.get("client", _OTHER_CLIENT)
        self.send(
            11, *head, *trade, client, 0, order.filled, order.average, order.ref, "", "", "", 2, 0
        )
        self.send(59, 1, name, self.fee * fill.size, "USD", "", "", "")

    def tell(self, order, what, fill=None):
        if what == "rejected":
            self._status(order)
            return self.error(order.wire["id"], 201, "Order rejected - reason: no margin")
        if fill and self.status_first:
            self._status(order)
        if fill:
            self._execution(fill)
        if what != "cancelled":
            self._open_order(order)
        self._status(order)
        if what == "cancelled" and order.wire:
            self.error(order.wire["id"], 202, "Order Canceled - reason:")

    def replay_fills(self):
        with self.lock:
            for fill in self.fills:
                self._execution(fill)

    def tell_correction(self, fill):
        self.revisions[fill.number] = self.revisions.get(fill.number, 1) + 1
        self._execution(fill)
