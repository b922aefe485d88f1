"""The FIX 4.4 session layer of an initiator: logon, heartbeats, sequence numbers and resends."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Protocol
from zoneinfo import ZoneInfo

from fxbt.core.errors import InputError
from fxbt.gateway.broker import LinkError, LogonError
from fxbt.gateway.config import FixConfig
from fxbt.gateway.fix import codec
from fxbt.gateway.fix.codec import FieldError, Fields, Message
from fxbt.gateway.fix.store import SequenceStore

HEARTBEAT, TEST_REQUEST, RESEND_REQUEST, REJECT, SEQUENCE_RESET, LOGOUT, LOGON = "012345A"
_LOGON_WAIT_S, _LOGOUT_WAIT_S, _TICK_S = 10.0, 2.0, 0.25

log = logging.getLogger(__name__)


class Application(Protocol):
    def receive(self, message: Message) -> None:
        """Takes a business message or a Reject, once and in order."""

    def skipped(self, first: int, after: int) -> None:
        """Hears that the broker never got our messages from `first` to before `after`."""

    def sync(self) -> None: ...


def tls_context(config: FixConfig) -> ssl.SSLContext | None:
    if not config.tls:
        return None
    try:
        context = ssl.create_default_context(cafile=config.ca_file or None)
    except OSError as error:
        raise InputError(f"{config.ca_file}: cannot use it: {error.strerror}") from None
    if config.certificate_file:
        try:
            context.load_cert_chain(config.certificate_file, config.key_file or None, password="")
        except OSError as error:
            raise InputError(
                f"{config.certificate_file}: cannot use it and its key: {error.strerror}"
            ) from None
    return context


def password_of(config: FixConfig) -> str:
    password = os.environ.get(config.password_variable, "")
    if config.password_variable and not (password and password.isprintable()):
        raise InputError(f"set the environment variable {config.password_variable} to the password")
    return password


class Session:
    """Orders are never resent: one that comes late is not the order that was meant."""

    def __init__(
        self,
        config: FixConfig,
        zone: ZoneInfo,
        store: SequenceStore,
        application: Application,
        is_real_money: bool,
    ) -> None:
        self._config, self._zone, self.store, self._application = config, zone, store, application
        self._is_real_money = is_real_money
        self._tls, self._password = tls_context(config), password_of(config)
        self._writer: asyncio.StreamWriter | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._changed = asyncio.Event()
        self._failure: BaseException | None = None
        self._is_logged_on = self._is_logging_out = self._is_resetting = False
        self._gap_end = 0  # the highest number seen beyond a gap, while a resend is awaited
        self._logon_seq = self._asked = self._answered = 0
        self._heard_s = self._said_s = self._advanced_s = 0.0

    @property
    def is_up(self) -> bool:
        # While there is a gap, a fill may be in it.
        return self._is_logged_on and not (self._failure or self._gap_end)

    async def connect(self) -> None:
        config = self._config
        try:
            async with asyncio.timeout(_LOGON_WAIT_S):
                reader, self._writer = await asyncio.open_connection(
                    config.host, config.port, ssl=self._tls
                )
        except ssl.SSLCertVerificationError as error:
            raise LogonError(f"{config.host}: its certificate: {error.verify_message}") from None
        except OSError as error:
            raise LinkError(f"cannot connect: {_cause(error)}") from None
        self._failure, self._gap_end = None, 0
        self._is_logged_on = self._is_logging_out = False
        self._heard_s = time.monotonic()
        self._is_resetting = config.reset_on_logon or self.store.began_ns < self._last_reset_ns()
        if self._is_resetting:
            self.store.reset()
        self._logon_seq = self.send(
            LOGON,
            [
                (98, 0),
                (108, config.heartbeat_s),
                (141, "Y" if self._is_resetting else None),
                (553, config.username),
                (554, self._password),
            ],
        )
        self._tasks = [asyncio.create_task(self._read(reader)), asyncio.create_task(self._tick())]
        for task in self._tasks:
            task.add_done_callback(self._ended)
        if not await self.until(lambda: self._is_logged_on, _LOGON_WAIT_S):
            raise LinkError("the logon was not answered")
        await self.barrier(max(_LOGON_WAIT_S, 2 * config.heartbeat_s))

    async def barrier(self, timeout_s: float) -> None:
        """Returns once each side has all that the other has sent so far."""
        first, deadline_s, wait_s = self._asked + 1, time.monotonic() + timeout_s, _TICK_S
        while time.monotonic() < deadline_s:
            # A gap fill may pass over the request or its answer, so it is asked again.
            self._test()
            if await self.until(lambda: self._answered >= first and not self._gap_end, wait_s):
                return
            wait_s = min(2 * wait_s, 2.0)
        raise LinkError("a test request was not answered")

    async def until(self, condition: Callable[[], object], timeout_s: float | None) -> bool:
        """Waits for a condition that a message will bring about. Raises if the link fails."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not (self._failure or condition()):
                    self._changed.clear()
                    await self._changed.wait()
        if self._failure:
            raise self._failure
        return bool(condition())

    async def disconnect(self) -> None:
        if self._writer is None:
            return
        try:
            if self._is_logged_on and not self._failure:
                self._is_logging_out = True
                self.send(LOGOUT, [])
                with suppress(LinkError):
                    await self.until(lambda: False, _LOGOUT_WAIT_S)
        finally:
            for task in self._tasks:
                task.cancel()
            self._writer.close()
            self._writer = None
        self._application.sync()
        self.store.save(is_final=True)

    def send(self, kind: str, fields: Fields) -> int:
        seq = self.store.take()
        self._write(kind, seq, fields)
        return seq

    def _write(self, kind: str, seq: int, fields: Fields, is_resent: bool = False) -> None:
        config, now = self._config, codec.timestamp()
        head: Fields = [
            (49, config.sender_comp_id),
            (56, config.target_comp_id),
            (34, seq),
            (43, "Y" if is_resent else None),
            (52, now),
            (122, now if is_resent else None),
        ]
        if self._writer and not self._writer.is_closing():
            self._writer.write(codec.encode(kind, [*head, *fields]))
        self._said_s = time.monotonic()

    def _test(self) -> None:
        self._asked += 1
        self.send(TEST_REQUEST, [(112, f"{self._logon_seq}-{self._asked}")])

    def _ended(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()) and task in self._tasks:
            self._failure = self._failure or error
            self._changed.set()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        decoder = codec.Decoder()
        while True:
            try:
                data = await reader.read(1 << 16)
            except OSError as error:
                raise LinkError(_cause(error)) from None
            if not data:
                hint = "" if self._is_logged_on else "; check the comp ids and fix.tls"
                raise LinkError(f"the broker closed the connection{hint}")
            garbled = decoder.garbled
            for message in decoder.feed(data):
                self._heard_s = time.monotonic()
                self._receive(message)
            if decoder.garbled > garbled:
                log.warning("skipped a garbled FIX message")
                self._test()  # the answer shows the gap, without a wait for a heartbeat
            self._changed.set()

    async def _tick(self) -> None:
        interval_s, tested_s, saved_s = self._config.heartbeat_s, 0.0, time.monotonic()
        while True:
            await asyncio.sleep(_TICK_S)
            now_s = time.monotonic()
            if not self._is_logged_on:
                continue
            if now_s > self._heard_s + 2.4 * interval_s + _TICK_S:
                raise LinkError("the broker has gone silent")
            if self._gap_end and now_s > self._advanced_s + max(2 * interval_s, _LOGON_WAIT_S):
                raise LinkError("the broker does not resend what was missed")
            if now_s > self._heard_s + 1.2 * interval_s and tested_s < self._heard_s:
                tested_s = now_s
                self._test()
            elif now_s >= self._said_s + interval_s - _TICK_S:
                self.send(HEARTBEAT, [])
            if now_s >= saved_s + 1:
                saved_s = now_s
                self._application.sync()
                self.store.save()

    def _receive(self, message: Message) -> None:
        config, store, kind = self._config, self.store, message.type
        identity = message.text(8), message.text(49), message.text(56)
        if identity != (codec.BEGIN_STRING, config.target_comp_id, config.sender_comp_id):
            raise self._log_out(f"a message is from another session: {identity!r}")
        try:
            seq = message.count(34)
        except FieldError as error:
            raise self._log_out(str(error)) from None
        if kind == LOGOUT:
            self._logged_out(message, seq)
        if not self._is_logged_on and kind != LOGON:
            raise self._log_out("the first message is not a logon")
        if kind == LOGON:
            self._logged_on(message)
        is_reset = kind == SEQUENCE_RESET and message.text(123) != "Y"
        if seq < store.next_in and not is_reset:
            if message.text(43) == "Y":
                return
            raise self._log_out(
                f"MsgSeqNum too low, expecting {store.next_in} but received {seq}",
                "; if the broker begins each day at 1, set fix.reset_at",
            )
        is_next = seq == store.next_in
        try:
            # These are answered even beyond a gap, or each side could wait for the other.
            if kind == RESEND_REQUEST:
                self._fill_gap(message.count(7), message.count(16))
            elif kind == TEST_REQUEST:
                self.send(HEARTBEAT, [(112, message.required(112))])
            elif is_next or is_reset:
                self._take(message, seq)
        except FieldError as error:
            log.warning(f"the broker's message {seq}, of type {kind!r}, is rejected: {error}")
            reason = 1 if error.is_missing else 6
            self.send(REJECT, [(45, seq), (371, error.tag), (373, reason), (58, str(error))])
        if is_next and not is_reset:
            store.next_in = max(store.next_in, seq + 1)
            self._advanced_s = time.monotonic()
        elif not is_reset:
            self._note_gap(seq)
        if store.next_in > self._gap_end:
            self._gap_end = 0

    def _take(self, message: Message, seq: int) -> None:
        if message.type == HEARTBEAT:
            logon, _, number = message.text(112).partition("-")
            if logon == str(self._logon_seq) and number.isdecimal() and len(number) < 18:
                self._answered = max(self._answered, int(number))
        elif message.type == SEQUENCE_RESET:
            if (new := message.count(36)) < self.store.next_in:
                raise FieldError(36, False)
            self.store.next_in = new
        elif message.type != LOGON:
            self._application.receive(message)

    def _note_gap(self, seq: int) -> None:
        """Asks for all from the gap on, so what came beyond it need not be kept."""
        if not self._gap_end:
            self._gap_end, self._advanced_s = seq, time.monotonic()
            self.send(RESEND_REQUEST, [(7, self.store.next_in), (16, 0)])

    def _fill_gap(self, first: int, last: int) -> None:
        after = min(last + 1, self.store.next_out) if last else self.store.next_out
        if not 0 < first < after:
            raise FieldError(7, False)
        # What followed the gap on this connection may have arrived, and be waiting in a queue.
        self._application.skipped(first, min(after, max(self._logon_seq, first + 1)))
        self._application.sync()
        self._write(SEQUENCE_RESET, first, [(123, "Y"), (36, after)], is_resent=True)

    def _logged_on(self, message: Message) -> None:
        if message.text(464) == "N" and not self._is_real_money:
            raise self._log_out("this is a production session", ", so it needs --real-money")
        if message.text(141) == "Y" and not (self._is_resetting and not self._is_logged_on):
            # The broker begins again, and waits for a logon that does too.
            self.store.reset()
            reply: Fields = [(98, 0), (108, self._config.heartbeat_s), (141, "Y")]
            self._logon_seq, self._gap_end = self.send(LOGON, reply), 0
        self._is_logged_on = True

    def _logged_out(self, message: Message, seq: int) -> None:
        self.store.next_in += seq == self.store.next_in
        words = message.remark.replace(self._password, "***") if self._password else message.remark
        if not self._is_logged_on:
            raise LogonError(f"the broker refused the logon: {words or 'it gave no reason'}")
        if not self._is_logging_out:
            self.send(LOGOUT, [])
        raise LinkError(f"the broker logged out{f': {words}' if words else ''}")

    def _log_out(self, cause: str, advice: str = "") -> LogonError:
        self.send(LOGOUT, [(58, cause)])
        return LogonError(f"logged out, as {cause}{advice}")

    def _last_reset_ns(self) -> int:
        if (at := self._config.reset_at) is None:
            return 0
        now = datetime.now(self._zone)
        today = datetime.combine(now.date(), at, self._zone)
        return int((today if today <= now else today - timedelta(days=1)).timestamp()) * 10**9


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason}"
    return (
        os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or "timed out"
    )
