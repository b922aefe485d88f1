"""A FIX 4.4 acceptor that tests can script. It shares no code with the gateway's session layer."""

import re
import time

from tests.gateway.venue import ACCOUNT, Venue, VenueOrder

_ADMIN = set("01245A")
_STATUS = {"filled": 2, "cancelled": 4, "rejected": 8}
_TIFS = {"0": "day", "1": "gtc", "3": "ioc"}


def framed(fields):
    body = "".join(f"{tag}={value}\1" for tag, value in fields if value is not None)
    head = f"8=FIX.4.4\0019={len(body)}\1{body}".encode()
    return head + b"10=%03d\1" % (sum(head) % 256)


def fields_of(data):
    pairs = (pair.split("=", 1) for pair in data.decode().split("\1") if pair)
    return {int(tag): value for tag, value in pairs}


class FakeFix(Venue):
    name = "fix"

    def __init__(self, tls=None):
        self.next_in = self.next_out = 1
        self.sent, self.received = {}, []
        self.password, self.logon_fields = None, []
        self.resends = True  # or else it fills every gap, and what was in it is lost
        self.garbles = 0
        self.is_silent = self.status_first = False
        super().__init__(tls)

    def config(self):
        ids = {"sender_comp_id": "FXBT", "target_comp_id": "EXEC"}
        return {"port": self.port, "test": True, **ids}

    def of_type(self, kind):
        with self.lock:
            return [message for message in self.received if message[35] == kind]

    def greet(self):
        self._is_logged_on = self._awaits_resend = False

    def send(self, kind, *fields):
        with self.lock:
            seq, self.next_out = self.next_out, self.next_out + 1
            self.sent[seq] = kind, fields
            self.put(kind, seq, fields)

    def put(self, kind, seq, fields, is_resent=False):
        now = time.strftime("%Y%m%d-%H:%M:%S", time.gmtime())
        head = [(35, kind), (49, "EXEC"), (56, "FXBT"), (34, seq), (52, now)]
        data = framed([*head, *[(43, "Y"), (122, now)] * is_resent, *fields])
        if self.garbles and kind == "8":
            self.garbles, data = self.garbles - 1, data.replace(b"\x0132=", b"\x0132=9")
        if self.peer and not self.is_silent and (self._is_logged_on or kind == "5"):
            self.write(data)

    def read(self, buffer):
        if not (end := re.search(rb"\x0110=(\d{3})\x01", buffer)):
            return 0
        data = buffer[: end.end()]
        assert sum(data[:-7]) % 256 == int(end[1])
        message = fields_of(data)
        assert int(message[9]) == len(data) - 7 - data.index(b"35=")
        if not (message[35] == "D" and self.drops_next_order()):
            self._sequence(message)
        return end.end()

    def _sequence(self, message):
        kind, seq = message[35], int(message[34])
        self.received.append(message)
        if kind == "A" and message.get(554) != self.password:
            return self._refuse(f"bad password {message.get(554)}")
        if kind == "A" and message.get(141) == "Y":
            self.next_in = self.next_out = 1
        if seq < self.next_in:
            return message.get(43) == "Y" or self._refuse("MsgSeqNum too low")
        if kind == "A":
            self._is_logged_on = True
            self.send(
                "A", (98, 0), (108, message[108]), (141, message.get(141)), *self.logon_fields
            )
        elif kind == "2":
            self._resend(int(message[7]))
        if seq > self.next_in:
            if not self._awaits_resend:
                self._awaits_resend = True
                self.send("2", (7, self.next_in), (16, 0))
            return
        self.next_in, self._awaits_resend = int(message[36]) if kind == "4" else seq + 1, False
        if kind == "1":
            self.send("0", (112, message[112]))
        elif kind == "5":
            self.send("5")
            self.cut()
        elif handle := getattr(self, f"_on_{kind}", None):
            handle(message)

    def _refuse(self, text):
        self.send("5", (58, text))
        self.cut()

    def _resend(self, first):
        for seq in range(first, self.next_out):
            kind, fields = self.sent[seq]
            if kind in _ADMIN or not self.resends:
                kind, fields = "4", [(123, "Y"), (36, seq + 1)]
            self.put(kind, seq, fields, True)

    def _terms(self, message):
        quantity = float(message[38]) * (1 if message[54] == "1" else -1)
        return quantity, *(float(message[tag]) if tag in message else None for tag in (44, 99))

    def _find(self, client_id):
        return next((own for own in self.orders if own.wire.get("id") == client_id), None)

    def _on_D(self, message):
        quantity, limit, stop = self._terms(message)
        contract, tif = (message[55], message.get(200, "")), _TIFS[message[59]]
        wire = {"id": message[11]}
        self.place(VenueOrder(message[11], contract, quantity, tif, limit, stop, wire=wire))

    def _changed(self, message, is_refused):
        order = self._find(message[41])
        if order and order.state == "working" and not is_refused:
            order.wire |= {"id": message[11], "was": message[41]}
            return order
        ids = (37, "NONE"), (11, message[11]), (41, message[41]), (39, 8)
        self.send("9", *ids, (434, 1 if message[35] == "F" else 2), (58, "not now"))

    def _on_F(self, message):
        self.cancels += 1
        if not self.ignores_cancels and (order := self._changed(message, False)):
            self.end(order)

    def _on_G(self, message):
        if order := self._changed(message, self.refuses_amendments):
            self.amend(order, *self._terms(message))

    def _on_H(self, message):
        ref = message[11].partition(".")[0]
        if order := next((own for own in self.orders if own.ref == ref), None):
            return self.tell(order, "status")
        none = (37, "NONE"), (17, 0), (150, "I"), (39, 8), (103, 5), (151, 0), (14, 0), (6, 0)
        self.send("8", (11, message[11]), (55, message[55]), (54, message[54]), *none)

    def _on_AF(self, message):
        for order in self.working:
            self.tell(order, "status")

    def _on_AN(self, message):
        held = {key: size for key, size in self.positions.items() if size}
        result = 99 if self.fails_positions else 0 if held else 2
        head = (721, 1), (710, message[710]), (727, len(held)), (728, result), (1, ACCOUNT)
        self.send("AO", *head, (729, 2 if self.fails_positions else 0))
        for (symbol, month), size in () if self.fails_positions else held.items():
            sizes = (704, f"{max(size, 0):g}"), (705, f"{max(-size, 0):g}")
            entries = (702, 2), (703, "SOD"), (704, 77), (703, "TOT"), *sizes
            self.send("AP", *head, (55, symbol), (200, month or None), *entries)

    def tell(self, order, what, fill=None, more=()):
        if fill and self.status_first and what == "fill":
            self.tell(order, "status")
        kinds = {"new": 0, "fill": "F", "cancelled": 4, "amended": 5, "rejected": 8, "status": "I"}
        traded = (
            [(32, f"{fill.size:g}"), (31, fill.price), (12, self.fee * fill.size)] if fill else []
        )
        self.send(
            "8",
            *((37, order.number), (11, order.wire.get("id")), (41, order.wire.get("was"))),
            (17, f"e{fill.number}" if fill else f"s{self.next_out}"),
            (150, kinds.get(what, what)),
            (39, _STATUS.get(order.state, 1 if order.filled else 0)),
            *((1, ACCOUNT), (55, order.contract[0]), (200, order.contract[1] or None)),
            *((54, 1 if order.side > 0 else 2), (38, f"{abs(order.quantity):g}")),
            *((151, f"{order.left:g}"), (14, f"{order.filled:g}"), (6, order.average)),
            (58, "no margin" if what == "rejected" else None),
            *traded,
            *more,
        )

    def replay_fills(self):
        """As new messages, so that only their ids show them to be old."""
        with self.lock:
            for fill in self.fills:
                self.tell(fill.order, "fill", fill)

    def tell_correction(self, fill):
        old, fill.number = fill.number, next(self._numbers)
        self.tell(fill.order, "G", fill, [(19, f"e{old}")])
