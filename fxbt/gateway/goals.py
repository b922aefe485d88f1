"""Turns an instrument's intent into what may be sent, under the controls and any block."""

import logging
from collections.abc import Callable
from decimal import Decimal
from enum import Enum

from msgspec.structs import replace

from fxbt.feed.orders import Intent
from fxbt.gateway.book import TARGET, Book
from fxbt.gateway.broker import Broker
from fxbt.gateway.config import GatewayConfig, decimal
from fxbt.gateway.contracts import Contract
from fxbt.gateway.controls import Controls, Exposure, Refusal, most_remaining
from fxbt.gateway.order_manager import Goal, OrderManager
from fxbt.gateway.planner import STOP_LOSS, TAKE_PROFIT, Plan, Planner, closing_part, is_exit
from fxbt.gateway.reconciler import Reconciler
from fxbt.gateway.records import ZERO, Basis, Decided, Refused, Terms

log = logging.getLogger(__name__)


class Mode(Enum):
    """Each value is why an order is cancelled in that mode."""

    WAIT = "no session has been heard"
    TRADE = "it is no longer wanted"
    REDUCE = "new risk is blocked"
    FLATTEN = "of a halt"


class GoalMaker:
    def __init__(
        self,
        config: GatewayConfig,
        book: Book,
        controls: Controls,
        reconciler: Reconciler,
        manager: OrderManager,
        broker: Broker,
    ) -> None:
        self._config, self._book, self._controls = config, book, controls
        self._reconciler, self._manager, self._broker = reconciler, manager, broker
        execution = config.execution
        # Where nothing links them, a fast market could fill both a stop and its take-profit.
        wanted = execution.rest_take_profits
        self._roles = [STOP_LOSS] * execution.rest_stops
        self._roles += [TAKE_PROFIT] * (broker.links_orders if wanted is None else wanted)
        self._refusals: dict[tuple[Contract, str], tuple[Decimal, str]] = {}

    def of(
        self, symbol: str, mode: Mode, live: Intent | None, now_s: float, wake: Callable[[], None]
    ) -> list[Goal | None]:
        """A goal for each of a symbol's contracts, or None for one that must wait.

        `live` is the session's word since this process began. Without it, what the audit trail
        has may be out of date, and is good only for protecting or closing the position.
        """
        book, reconciler = self._book, self._reconciler
        if mode is Mode.WAIT:
            return [None]
        position_of = reconciler.to_flatten if mode is Mode.FLATTEN else reconciler.agreed
        working = {order.contract for order in book.open[symbol].values()}
        contracts = [own for own in book.contracts[symbol] if position_of(own) or own in working]
        if not (decided := book.decisions.get(symbol)):
            is_halt = mode is Mode.FLATTEN
            return [self._blind(own, position_of(own)) for own in contracts if is_halt]
        expiring = [own for own in contracts if own != decided.contract]
        # The old contract is closed before the new one is opened, so a roll never doubles risk.
        may_open = mode is Mode.TRADE and not expiring
        total = sum(map(reconciler.at_broker, book.contracts[symbol]), ZERO)
        goals: list[Goal | None] = []
        for contract in [*expiring, decided.contract]:
            planner = self._planner(decided, contract, position_of(contract))
            is_kept = contract == decided.contract and mode is not Mode.FLATTEN
            plan = self._wanted(planner, contract, bool(live)) if is_kept else planner.flatten()
            if not may_open:
                plan = _closing_only(plan, planner.held)
            plan = self._allowed(plan, planner, contract, total)
            if is_kept:
                plan |= self._allowed(
                    self._exits(plan, planner, contract, now_s), planner, contract, total
                )
            cause = mode.value if is_kept or mode is Mode.FLATTEN else "its contract is rolled"
            goal = Goal(contract, plan, planner.held, _basis(planner, mode, is_kept), cause)
            goals.append(self._if_tradable(goal, wake))
        return goals

    def _planner(self, decided: Decided, contract: Contract, held: Decimal) -> Planner:
        own = self._book.position(contract)
        return Planner(
            decided.intent,
            decimal(self._config.symbols[decided.symbol].quantity_per_unit),
            held,
            decimal(decided.intent.close) if own.close is None else own.close,
            self._config.execution.market_as_limit_ticks,
            own.entry_price,
            self._book.holds.get(decided.symbol),
        )

    def _wanted(self, planner: Planner, contract: Contract, is_live: bool) -> Plan:
        if not is_live:
            return {}
        last, intent = self._book.latest.get((contract, TARGET)), planner.intent
        has_had_its_turn = (
            last is not None
            and last.state not in ("sent", "working", "lost")
            and last.basis.bar_ns == intent.time
            and intent.limit is not None
            and last.terms.limit == decimal(intent.limit)
        )
        plan = planner.toward_target(has_had_its_turn)
        # Entries are sized from the position, so they wait for an order that is about to move it.
        is_moving = TARGET in plan and plan[TARGET].is_immediate
        entries = planner.entries()
        if is_moving:
            resting = {order.sent.purpose for order in self._manager.open_orders(contract)}
            entries = {purpose: entries[purpose] for purpose in entries if purpose in resting}
        return plan | entries

    def _exits(self, plan: Plan, planner: Planner, contract: Contract, now_s: float) -> Plan:
        covered, leaving = planner.held, plan.get(TARGET)
        is_stuck = self._manager.is_backing_off((contract, TARGET), now_s)
        if leaving and leaving.is_immediate and not is_stuck:
            covered += closing_part(leaving.quantity, covered)
        exits: Plan = {}
        for role in self._roles if covered else ():
            exits |= planner.exits(role, covered)
        return exits

    def _allowed(self, plan: Plan, planner: Planner, contract: Contract, total: Decimal) -> Plan:
        allowed: Plan = {}
        orders = self._manager.open_orders(contract)
        resting = {own.sent.purpose: replace(own.terms, quantity=own.remaining) for own in orders}
        is_leaving = TARGET in plan and plan[TARGET].is_immediate
        for purpose, terms in plan.items():
            # Exits are withdrawn before an order that closes their position goes out.
            counted = {
                own.sent.purpose: most_remaining(own)
                for own in orders
                if own.sent.purpose != purpose and not (is_leaving and is_exit(own.sent.purpose))
            }
            counted = {key: own.quantity for key, own in allowed.items()} | counted
            # A stop and its take-profit close the same position, so only the larger side counts.
            exits = [
                sum((size for key, size in counted.items() if key.startswith(role)), ZERO)
                for role in (STOP_LOSS, TAKE_PROFIT)
            ]
            others = [size for key, size in counted.items() if not is_exit(key)]
            exposure = Exposure(
                contract.symbol,
                planner.intent,
                planner.close,
                planner.held,
                total,
                [*others, max(exits, key=abs)],
            )
            is_resting = resting.get(purpose) == terms
            sendable, refusal = self._controls.allowed(purpose, terms, exposure, is_resting)
            if refusal:
                self._refuse(contract, purpose, terms, refusal, _basis(planner, Mode.TRADE, True))
            else:
                self._refusals.pop((contract, purpose), None)
            if sendable:
                allowed[purpose] = sendable
        return allowed

    def _if_tradable(self, goal: Goal, wake: Callable[[], None]) -> Goal | None:
        obstacle = self._broker.obstacle(goal.contract, wake)
        if obstacle is None or not goal.plan:
            return goal
        for purpose, terms in goal.plan.items() if obstacle else ():
            self._refuse(goal.contract, purpose, terms, Refusal("contract", obstacle), goal.basis)
        return None

    def _blind(self, contract: Contract, held: Decimal) -> Goal | None:
        """Flattens a position for which no price was ever heard."""
        plan = {TARGET: Terms(-held, "day")} if held else {}
        basis = Basis(0, ZERO, "", "halt", 0, 0, None)
        return self._if_tradable(
            Goal(contract, plan, held, basis, Mode.FLATTEN.value), lambda: None
        )

    def _refuse(
        self, contract: Contract, purpose: str, terms: Terms, refusal: Refusal, basis: Basis
    ) -> None:
        """Records a refusal once, and not again at each bar that asks for the same."""
        if self._refusals.get((contract, purpose)) != (terms.quantity, refusal.control):
            self._refusals[contract, purpose] = terms.quantity, refusal.control
            record = Refused(contract, purpose, terms, refusal.control, refusal.text, basis)
            self._manager.record(record)
            log.warning(f"refused to {terms}, {contract}, by {refusal.control}: {refusal.text}")


def _closing_only(plan: Plan, held: Decimal) -> Plan:
    kept = {}
    for purpose, terms in plan.items():
        if closing := closing_part(terms.quantity, held):
            kept[purpose], held = replace(terms, quantity=closing), held + closing
    return kept


def _basis(planner: Planner, mode: Mode, is_kept: bool) -> Basis:
    intent = planner.intent
    reason = intent.reason if is_kept else "halt" if mode is Mode.FLATTEN else "roll"
    return Basis(
        intent.time,
        planner.close,
        intent.model,
        reason,
        intent.position,
        intent.target,
        intent.q_gap,
    )
