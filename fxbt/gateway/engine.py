"""The gateway's decisions: what the session wants, what the broker has, and what blocks new risk.

It does no waiting and no networking. `step` acts on whatever has changed.
"""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from msgspec.structs import replace

from fxbt.core.errors import FeedError, InputError
from fxbt.data.symbols import instrument_key
from fxbt.feed.orders import FillNotice, Intent, SessionStatus
from fxbt.gateway import records
from fxbt.gateway.audit_trail import AuditTrail
from fxbt.gateway.book import TARGET, Book
from fxbt.gateway.broker import Broker, Snapshot
from fxbt.gateway.config import GatewayConfig, decimal
from fxbt.gateway.contracts import Contracts
from fxbt.gateway.controls import Controls
from fxbt.gateway.goals import GoalMaker, Mode
from fxbt.gateway.order import Order
from fxbt.gateway.order_manager import Interrupted, OrderManager
from fxbt.gateway.planner import is_exit, sibling_of
from fxbt.gateway.reconciler import Reconciler
from fxbt.gateway.records import BrokerEvent, Executed, Failed, Reported, plain
from fxbt.gateway.switches import Switches

# A fill may come just before a close, so the simulator surely knows its bar only at the second.
_HOLD_CLOSES = 2
_HALTS = ("halted", "kill_switch")

log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        config: GatewayConfig,
        book: Book,
        trail: AuditTrail,
        broker: Broker,
        switches: Switches,
        adopt: bool,
    ) -> None:
        assert book.started
        self._config, self.book, self._trail, self._switches = config, book, trail, switches
        self._broker, self._contracts = broker, Contracts(config)
        self._may_adopt = self._may_follow = adopt
        self.controls = Controls(config, book.started.is_real_money)
        self.reconciler = Reconciler(book)
        self.manager = OrderManager(
            book, trail, broker, self.controls, config.execution.answer_s, self._disable
        )
        self._record = self.manager.record
        self._goals = GoalMaker(config, book, self.controls, self.reconciler, self.manager, broker)
        self.causes: dict[str, str] = {}
        self.is_reconciled = self.wants_snapshot = False
        self.wake: Callable[[], None] = lambda: None
        self._is_following = False
        self._unmet = set(config.symbols)  # the symbols that may need a request
        self._intents: dict[str, Intent] = {}
        self._session_cause: str | None = None
        self._problems: dict[str, str] = {}
        self._by_key = {instrument_key(symbol): symbol for symbol in config.symbols}
        self._overdue: set[tuple[str, int]] = set()

    @property
    def is_settled(self) -> bool:
        """Whether the broker has all that is wanted and allowed, and nothing is on its way."""
        return self.is_reconciled and not self._unmet

    def block(self, cause: str, explanation: str | None) -> None:
        """Sets or, with no explanation, clears one of the causes that block new risk."""
        if self.causes.get(cause) == (explanation or None):
            return
        if explanation:
            self.causes[cause] = explanation
            log.warning(f"{'FLATTENING' if cause in _HALTS else 'no new risk'}: {explanation}")
        else:
            log.info(f"This is over: {self.causes.pop(cause)}")
        if cause in _HALTS:
            self.manager.forgive_all()
            self.reconciler.end_halt()
        self._record(records.Blocked(dict(self.causes)))
        self._unmet.update(self._config.symbols)

    def follows(self, stream: int, seq: int) -> bool:
        """Whether to act on this paper session. One may not take over another's position."""
        book = self.book
        if book.followed is None or book.followed.stream != stream:
            is_idle = not (any(own.symbol for own in book.held()) or book.open_orders())
            if not (book.followed is None or is_idle or self._may_follow):
                text = (
                    "the orders come from another paper session; restart with --adopt to follow it"
                )
                self.block("other_session", text)
                return False
            self._record(records.Followed(stream, seq))
            self._intents.clear()
        self._may_follow = False
        self.block("other_session", None)
        return True

    def take_status(self, status: SessionStatus) -> None:
        if status.intents is None:
            raise FeedError("the paper session is from an earlier fxbt; upgrade it, and resume it")
        self._is_following = True
        if status.blocked != self._session_cause:
            self._session_cause, is_halt = status.blocked, status.blocked == "kill_switch"
            self.block("kill_switch", "the paper session's kill switch is on" if is_halt else None)
            is_other = status.blocked and not is_halt
            self.block("session", f"the paper session has a {status.blocked}" if is_other else None)
        changed = {
            name: own for name, own in status.intents.items() if own != self._intents.get(name)
        }
        if changed:
            self._start_day(max(intent.time for intent in changed.values()))
        for symbol, intent in changed.items():
            self._take_intent(symbol, intent)
        if changed:
            self.block("unmapped", "; ".join(self._problems.values()))
            self._check_loss()

    def take_simulated(self, fill: FillNotice) -> None:
        if fill.seq > self.book.last_seq:
            named = (key for key, own in self._intents.items() if own.contract == fill.symbol)
            symbol = self._by_key.get(instrument_key(fill.symbol)) or next(named, fill.symbol)
            self._record(records.Simulated(symbol, fill, self._bar_ns(symbol)))

    def hear(self, event: BrokerEvent) -> None:
        order = self.book.orders[event.order]
        if not order.is_news(event):
            return
        symbol, filled, was_open = order.contract.symbol, order.filled, order.is_open
        if isinstance(event, Executed):
            event = replace(event, bar_ns=self._bar_ns(symbol))
        # The broker itself may cancel an order whose linked one has filled, or was cancelled.
        sibling = self.book.latest.get((order.contract, sibling_of(order.sent.purpose)))
        is_linked = bool(order.sent.link and sibling and (sibling.filled or sibling.changes))
        was_withdrawn = is_linked or isinstance(order.pending, records.Cancelled)
        was_amending = isinstance(order.pending, records.Amended)
        self._record(event)
        is_missed = was_open and not order.is_open and not order.filled and not was_withdrawn
        if isinstance(event, Failed) and not event.was_delivered:
            log.warning(f"{event.request}: never reached the broker, and is not sent again")
        elif isinstance(event, Failed) or is_missed:
            self._failed(order, event)
        elif order.filled != filled or (was_amending and not order.pending):
            self.manager.forgive(order.contract, order.sent.purpose)
        if isinstance(event, Executed):
            log.info(f"{order.id}: filled {plain(event.quantity)} at {plain(event.price)}")
        if symbol in self._config.symbols:
            self._unmet.add(symbol)
        self._check_loss()
        self.wake()

    def sync(self) -> None:
        self._trail.sync()

    def doubt(self) -> None:
        self.wants_snapshot = True

    def link_changed(self) -> None:
        self.is_reconciled = False
        self.manager.reconnected()

    def begin_snapshot(self, now_s: float) -> list[Order]:
        """The open orders that the broker should know of by now."""
        self.reconciler.begin()
        self.wants_snapshot = False
        old_s = self._config.execution.answer_s
        return [
            order
            for order in self.book.open_orders()
            if order.state != "sent" or self.manager.age_s(order, now_s) >= old_s
        ]

    def take_snapshot(self, snapshot: Snapshot) -> None:
        reconciler = self.reconciler
        for order_id in snapshot.unknown:
            self.hear(Reported(order_id, "lost", text="the broker does not have it"))
        reconciler.compare(snapshot, not self.is_reconciled)
        if self._may_adopt and not reconciler.suspected:
            self._adopt()
        self.wants_snapshot |= bool(reconciler.suspected)
        self.is_reconciled |= not reconciler.suspected
        self.block("difference", reconciler.explanation())
        self._unmet.update(self._config.symbols)
        self.wake()

    def poll(self, now_s: float) -> None:
        """Looks at the switches, and at how long the broker is taking to answer."""
        self.block("halted", "fxbt halt was run" if self._switches.is_halted() else None)
        self.block("disabled", self._switches.why_disabled())
        overdue = [own for own in self.book.open_orders() if self.manager.is_overdue(own, now_s)]
        requests = {(order.id, len(order.changes)) for order in overdue}
        self.wants_snapshot |= bool(requests - self._overdue)
        self._overdue = requests
        unknown = ", ".join(order.id for order in overdue if order.state == "sent")
        if self.is_reconciled:
            self.block("unanswered", unknown and f"the broker has not answered {unknown}")

    def step(self, now_s: float) -> None:
        if not self.is_reconciled:
            return self._withdraw(now_s)
        for symbol in sorted(self._unmet):
            if self.reconciler.is_in_doubt(symbol):
                continue
            try:
                goals = self._goals.of(
                    symbol, self._mode(), self._intents.get(symbol), now_s, self.wake
                )
                met = [goal and self.manager.pursue(goal, now_s) for goal in goals]
                if all(met):
                    self._unmet.discard(symbol)
            except Interrupted:
                return self.step(now_s)

    def _withdraw(self, now_s: float) -> None:
        """A halt cannot close a position that is not known, but it can cancel what would add."""
        for order in self.book.open_orders() if self._mode() is Mode.FLATTEN else ():
            if not is_exit(order.sent.purpose):
                self.manager.cancel(order, Mode.FLATTEN.value, now_s)

    def _mode(self) -> Mode:
        if any(cause in self.causes for cause in _HALTS):
            return Mode.FLATTEN
        if self.causes:
            return Mode.REDUCE
        return Mode.TRADE if self._is_following else Mode.WAIT

    def _take_intent(self, symbol: str, intent: Intent) -> None:
        earlier, book = self._intents.get(symbol), self.book
        self._intents[symbol] = intent
        try:
            if symbol not in self._config.symbols:
                raise InputError(f"the session trades {symbol}, which has no [symbols] table")
            contract = self._contracts.current(symbol, intent)
        except InputError as error:
            self._problems[symbol] = str(error)
            return
        self._problems.pop(symbol, None)
        known = book.decisions.get(symbol)
        if not known or known.contract != contract or _gist(known.intent) != _gist(intent):
            self._record(records.Decided(symbol, contract, intent))
            if not known or known.intent.target != intent.target:
                self.manager.forgive(contract, TARGET)
        else:
            book.decisions[symbol] = replace(known, intent=intent)
            book.mark(contract, decimal(intent.close))
        if (hold := book.holds.get(symbol)) and earlier and earlier.time != intent.time:
            hold.closes += 1
            if hold.closes >= _HOLD_CLOSES:
                self._record(records.HoldEnded(symbol))
        self._unmet.add(symbol)

    def _bar_ns(self, symbol: str) -> int:
        known = self.book.decisions.get(symbol)
        return known.intent.time if known else 0

    def _start_day(self, bar_ns: int) -> None:
        """Days go by the bars' clock. A bar that closes as a day begins is of the day before."""
        start = self._config.limits.day_starts
        moment = datetime.fromtimestamp((bar_ns - 1) // 10**9, UTC).astimezone(self._config.zone)
        day = (moment - timedelta(hours=start.hour, minutes=start.minute)).date().isoformat()
        if day > self.book.day:
            held = self.book.positions.items()
            closes = [
                (key, own.close) for key, own in held if own.quantity and own.close is not None
            ]
            self._record(records.DayStarted(day, closes))

    def _check_loss(self) -> None:
        most = self._config.limits.max_daily_loss
        is_watched = most and not self.book.is_past_loss_limit
        if most and is_watched and (loss := -self.controls.profit_today(self.book)) >= most:
            self._record(records.LossLimitReached(loss.quantize(Decimal("0.01"))))
        is_past = most and self.book.is_past_loss_limit
        self.block("daily_loss", f"the day's loss has reached {most:,g}" if is_past else None)

    def _failed(self, order: Order, event: BrokerEvent) -> None:
        request = event.request if isinstance(event, Failed) else order.id
        outcome = "refused" if isinstance(event, Failed) else order.state
        text = event.text if isinstance(event, Failed | Reported) else ""
        log.warning(f"{request}: {outcome} at the broker{f': {text}' if text else ''}")
        self.manager.back_off(order, time.monotonic())
        # A refused cancel often means a fill that has yet to be reported.
        self.wants_snapshot |= order.is_open

    def _adopt(self) -> None:
        reconciler, self._may_adopt = self.reconciler, False
        if explanation := reconciler.explanation():
            log.warning(f"adopted: {explanation}")
            changes = sorted(reconciler.differences.items())
            self._record(records.Adopted(changes, list(reconciler.other_orders)))
            reconciler.differences, reconciler.other_orders = {}, {}
        for order in self.book.open_orders():
            if order.state == "sent" and not self._broker.can_query_orders:
                self.hear(Reported(order.id, "lost", text="given up by --adopt"))

    def _disable(self, symbol: str) -> None:
        most = self._config.limits_of(symbol).orders_per_minute
        self._switches.disable(f"{symbol} asked for more than {most} orders in a minute")
        self.block("disabled", self._switches.why_disabled())


def _gist(intent: Intent) -> Intent:
    """An intent without what changes at every close, and changes no order."""
    room = intent.max_position if intent.working else 0
    return replace(intent, time=0, close=0, point_value=0, q_gap=None, max_position=room)
