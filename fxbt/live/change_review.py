"""Turns a request into a change for the journal, or says why the session cannot make it."""

from collections.abc import Sequence
from typing import Any

from fxbt.configs.layers import Layer, checked, resolve_partial, scoped, section_layer
from fxbt.configs.settings import Settings
from fxbt.core.errors import InputError, suggestion
from fxbt.data.features.cross_section import Peer
from fxbt.data.symbols import instrument_key
from fxbt.engine.account import account_records, check_account
from fxbt.kernels.sim.params import EXITS, VOLATILITY_EXITS
from fxbt.kernels.sim.specialisation import is_portfolio
from fxbt.live.change_requests import Request
from fxbt.live.changes import LegChange, ModelArchive, Stage, Stages, specs_of
from fxbt.live.marketdata.feed_spec import FeedSpec
from fxbt.strategies.assignment import Assignment
from fxbt.strategies.spec import StrategyIdentity, StrategySpec

# These rest on an estimate of volatility, which is kept only while they are on.
_ESTIMATED = [f"risk.{name}" for name in ("max_var", "target_volatility", "portfolio_volatility")]
_ESTIMATED += [f"risk.{name}" for name in VOLATILITY_EXITS]
EXIT_KEYS = [f"risk.{name}" for name in EXITS]
_LIMITS = ("position_limit", "max_daily_loss", "max_drawdown", "max_leverage", "flatten_minutes")
_POLICY = ("policy.flat", "policy.min_q_gap")
CHANGEABLE = sorted({*(f"risk.{name}" for name in _LIMITS), *_ESTIMATED, *EXIT_KEYS, *_POLICY})


def values_of(settings: Settings) -> Layer:
    return section_layer(risk=settings.risk, policy=settings.policy)


def leg_changes(request: Request, stages: Stages, archive: ModelArchive) -> list[LegChange]:
    now = stages.all[-1]
    symbols = [context.symbol for context in now.contexts]
    given, swapped = _own_settings(request.settings, symbols), _swapped(request, symbols, stages)
    archive.remember(spec.identity() for spec in swapped.values())
    changes = []
    for leg, (context, old) in enumerate(zip(now.contexts, now.specs, strict=True)):
        feed_spec, wanted, before = stages.feed_specs[leg], given[leg], values_of(context.settings)
        new = swapped.get(leg)
        if new and new.identity().content == now.identities[leg].content:
            new = None
        if new:
            _require_fed(new, feed_spec)
            # The account's settings stay, but whether a model may trade is that model's verdict.
            traded = section_layer(instrument=context.settings.instrument)
            brought = values_of(resolve_partial(new.with_settings(traded | wanted)))
            wanted = {key: brought[key] for key in _POLICY} | wanted
        settings = {key: own for key, own in wanted.items() if before[key] != own}
        if turned_on := [key for key in settings if key in _ESTIMATED and not before[key]]:
            raise InputError(
                f"{turned_on[0]} is off, and needs history; only a new session can turn it on"
            )
        if new or (old.readers and settings.keys() & _POLICY):
            for spec in (old, new or old):
                if spec.sends_orders or spec.sees_universe:
                    raise InputError(f"{spec.name} has state of its own, so it cannot be swapped")
            replaced = archive.stored(now.identities[leg])
            _require_reloadable(old, replaced, context.symbol, stages)
            strategy = archive.stored(new.identity()) if new else replaced
            changes.append(
                LegChange(leg, settings, strategy, replaced, "policy.flat" in given[leg])
            )
        elif settings:
            changes.append(LegChange(leg, settings))
    if not changes:
        raise InputError("that is what the session has already")
    return changes


def require_compatible(before: Stage, after: Stage, held: Sequence[bool]) -> None:
    """Raises unless the account's state means the same under the new settings."""
    check_account(after.contexts)
    if len({is_portfolio(account_records(own.contexts)[1]) for own in (before, after)}) > 1:
        raise InputError("that would change how the account is sized, which needs a new session")
    for is_held, *contexts in zip(held, before.contexts, after.contexts, strict=True):
        was, now = (values_of(own.settings) for own in contexts)
        if is_held and (turned_on := [key for key in EXIT_KEYS if now[key] and not was[key]]):
            raise InputError(
                f"{turned_on[0]} can be turned on only while {contexts[0].symbol} is flat"
            )


def described(changes: Sequence[LegChange], before: Stage) -> str:
    said: dict[str, list[str]] = {}
    for own in changes:
        parts = [f"{key} = {value}" for key, value in own.settings.items()]
        if own.strategy and own.strategy != own.replaced:
            parts.insert(0, own.strategy.content)
        said.setdefault(", ".join(parts) or "its policy", []).append(
            before.contexts[own.leg].symbol
        )
    return "; ".join(f"{text} for {', '.join(symbols)}" for text, symbols in said.items())


def _own_settings(values: dict[str, Any], symbols: Sequence[str]) -> list[Layer]:
    layer = checked(values)
    plain = {key: own for key, own in layer.items() if not key.startswith("portfolio.")}
    each = [scoped(layer, "portfolio", symbol) for symbol in symbols]
    if len(plain) + sum(map(len, each)) < len(layer):
        raise InputError(f"a setting names an instrument other than {', '.join(symbols)}")
    for key in {*plain, *(key for own in each for key in own)} - set(CHANGEABLE):
        raise InputError(f"{key} is fixed for a session's life; {suggestion(key, CHANGEABLE)}")
    return [plain | own for own in each]


def _swapped(request: Request, symbols: Sequence[str], stages: Stages) -> dict[int, StrategySpec]:
    named = {*request.models, *request.strategies}
    legs = {instrument_key(symbol): leg for leg, symbol in enumerate(symbols)}
    if unknown := [name for name in named if name and instrument_key(name) not in legs]:
        raise InputError(f"the session does not trade {unknown[0]}")
    chosen = sorted(legs.values() if "" in named else {legs[instrument_key(own)] for own in named})
    if not chosen:
        return {}
    runtime = stages.runtime if request.models else ""
    assignment = Assignment(request.models, request.strategies, runtime or None)
    return dict(zip(chosen, assignment.specs([symbols[leg] for leg in chosen]), strict=True))


def _require_fed(spec: StrategySpec, feed_spec: FeedSpec) -> None:
    """Only the columns that the first strategy reads are checked, as bars arrive, to be numbers."""
    shared = Peer(feed_spec.context.settings, spec.readers).shared_names
    if shared and not all(own in feed_spec.readers for own in spec.readers):
        raise InputError(
            f"{spec.name} has other features across instruments, so it needs a new session"
        )
    lacking = [name for name in spec.columns or () if name not in {*feed_spec.needed, *shared}]
    if lacking or (spec.columns and spec.column_limit < feed_spec.column_limit):
        name = (lacking or spec.columns or [""])[0]
        raise InputError(f"{spec.name} reads {name}, which this session was not started to check")


def _require_reloadable(
    old: StrategySpec, stored: StrategyIdentity, symbol: str, stages: Stages
) -> None:
    """An audit will need the old strategy. Models are copied for that, and code is not."""
    if not (stored.strategy or stored.parts):
        return
    (again,) = specs_of([stored], [symbol], stages.runtime, stages.folder)
    if again.identity().content != stored.content:
        raise InputError(
            f"the file of {old.name} was edited; put it back, and use another for the new code"
        )
