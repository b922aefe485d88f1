"""Changes to a running session: another strategy, or other limits, from one close on.

A change is a record of the journal. Trading, a resume and an audit all apply it through `Stages`.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from fxbt.configs.layers import checked
from fxbt.core.clock import EARLIEST_NS
from fxbt.core.errors import InputError
from fxbt.core.files import read_bytes, write_bytes
from fxbt.core.formats import StoredFormat
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.kernels.device import Device
from fxbt.live.history import chunk_of, row_record
from fxbt.live.journal import wal
from fxbt.live.journal.steps import STEP, split_steps
from fxbt.live.marketdata.feed_spec import FeedSpec
from fxbt.live.session_header import LegHeader, SessionHeader
from fxbt.model.artifact import MODEL_FILE
from fxbt.strategies.assignment import Assignment
from fxbt.strategies.base import LiveStrategy
from fxbt.strategies.spec import StrategyIdentity, StrategySpec

CHANGES_FOLDER = "changes"
FORMAT = StoredFormat("a change in it is damaged")
_WEIGHTED_MODEL = re.compile(r"(?<=^model:path=).+(?=,weight=)")


class LegChange(Struct, frozen=True, omit_defaults=True):
    """Paths of models are of copies, within the session's folder."""

    leg: int
    settings: dict[str, Any]  # those that differ from before
    strategy: StrategyIdentity | None = None  # if it is built anew
    replaced: StrategyIdentity | None = None
    sets_flat: bool = False  # policy.flat was given, which in a vote differs from its default


class Change(Struct, frozen=True):
    version: int
    request: str
    after_ns: int  # the last close before it
    legs: list[LegChange]
    text: str


def decoded(content: bytes, folder: Path) -> Change:
    return FORMAT.decode(content, Change, folder / wal.JOURNAL_FILE)


def journaled(folder: Path) -> list[tuple[Change, int]]:
    """A journal's changes, each with the journal's size at its end."""
    if not (folder / CHANGES_FOLDER).is_dir():  # which saves reading all of a long journal
        return []
    records = (own for own in wal.records(folder) if own.kind == wal.RecordKind.CHANGE)
    return [(decoded(record.content, folder), record.end) for record in records]


def arguments_of(
    identities: Sequence[StrategyIdentity], symbols: Sequence[str], folder: Path
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The --model and --strategy that load these again. A relative path is within `folder`."""
    models, strategies = {}, {}
    for symbol, identity in zip(symbols, identities, strict=True):
        own = _with_paths(identity, {path: str(folder / path) for path in _paths(identity)})
        if not (own.models or own.strategy or own.parts):
            raise InputError(f"{folder}: was traded by a Python class; name it with --strategy")
        if own.models:
            models[symbol] = own.models
        if own.strategy or own.parts:
            strategies[symbol] = [own.strategy] if own.strategy else own.parts
    return models, strategies


def specs_of(
    identities: Sequence[StrategyIdentity], symbols: Sequence[str], runtime: str, folder: Path
) -> list[StrategySpec]:
    models, strategies = arguments_of(identities, symbols, folder)
    has_runtime = runtime and any(map(_paths, identities))
    return Assignment(models, strategies, runtime if has_runtime else None).specs(symbols)


def _paths(identity: StrategyIdentity) -> list[str]:
    found = map(_WEIGHTED_MODEL.search, [identity.strategy, *identity.parts])
    return [*identity.models, *(match[0] for match in found if match)]


def _with_paths(identity: StrategyIdentity, paths: Mapping[str, str]) -> StrategyIdentity:
    strategy, *parts = (
        _WEIGHTED_MODEL.sub(lambda match: paths[match[0]], text)
        for text in (identity.strategy, *identity.parts)
    )
    return StrategyIdentity(
        [paths[own] for own in identity.models], strategy, identity.content, parts
    )


class ModelArchive:
    """Remembers model files as they were loaded, since retraining often writes over them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[tuple[str, str], tuple[str, bytes]] = {}  # by identity and path
        self._shared: dict[bytes, bytes] = {}

    def remember(self, identities: Iterable[StrategyIdentity]) -> None:
        read: dict[str, tuple[str, bytes]] = {}
        for identity in identities:
            for given in _paths(identity):
                path = Path(given) / MODEL_FILE if Path(given).is_dir() else Path(given)
                if given not in read:
                    content = read_bytes(path)
                    read[given] = path.name, self._shared.setdefault(content, content)
                self._files[identity.content, given] = read[given]

    def stored(self, identity: StrategyIdentity) -> StrategyIdentity:
        """Writes copies of a strategy's models, and returns its identity with their paths."""
        paths = {}
        for given in _paths(identity):
            name, content = self._files[identity.content, given]
            place = Path(CHANGES_FOLDER, hashlib.sha256(content).hexdigest()[:16])
            # A report calls a model by the name of its run, so the copy keeps that.
            run = place / Path(given.removesuffix(MODEL_FILE)).name if name == MODEL_FILE else place
            if not (self._folder / run / name).exists():
                write_bytes(self._folder / run / name, content)
            paths[given] = str(run if name == MODEL_FILE else run / name)
        return _with_paths(identity, paths)


@dataclass(frozen=True)
class Stage:
    """What a session trades by, from one change to the next."""

    contexts: list[InstrumentContext]
    specs: list[StrategySpec]
    identities: list[StrategyIdentity]  # as when they were loaded, whatever their files have now
    settings: list[dict[str, Any]]  # each leg's, as far as they differ from the journal's header
    change: Change | None = None

    @property
    def after_ns(self) -> int:
        return self.change.after_ns if self.change else EARLIEST_NS

    @property
    def rebuilt_legs(self) -> list[int]:
        return [own.leg for own in self.change.legs if own.strategy] if self.change else []


class Stages:
    def __init__(
        self,
        folder: Path,
        feed_specs: Sequence[FeedSpec],
        specs: Sequence[StrategySpec],
        runtime: str,
        device: Device,
    ) -> None:
        self.folder, self.feed_specs, self.runtime = folder, feed_specs, runtime
        self._device = device
        contexts, identities = [own.context for own in feed_specs], [x.identity() for x in specs]
        self.all = [Stage(contexts, list(specs), identities, [{} for _ in specs])]

    def after(self, change: Change) -> Stage:
        """The stage that follows the last. It is not yet added to `all`."""
        last = self.all[-1]
        stage = Stage([*last.contexts], [*last.specs], [*last.identities], [*last.settings], change)
        rebuilt = {own.leg: own.strategy for own in change.legs if own.strategy}
        symbols = [last.contexts[leg].symbol for leg in rebuilt]
        loaded = (
            specs_of(list(rebuilt.values()), symbols, self.runtime, self.folder) if rebuilt else []
        )
        specs = dict(zip(rebuilt, loaded, strict=True))
        for own in change.legs:
            stage.settings[own.leg] = values = last.settings[own.leg] | own.settings
            layer, context = (
                self.feed_specs[own.leg].layer | checked(values),
                last.contexts[own.leg],
            )
            stage.contexts[own.leg] = replace(context, settings=context.info.settings(layer))
            if own.strategy:
                stage.specs[own.leg] = spec = specs[own.leg]
                stage.identities[own.leg] = spec.identity()
                if (found := stage.identities[own.leg].content) != own.strategy.content:
                    was = own.strategy.content
                    raise InputError(f"{self.folder}: was changed to {was}, which is now {found}")
                flat = stage.contexts[own.leg].settings.policy.flat
                spec.with_settings({"policy.flat": flat} if own.sets_flat else {})
        return stage

    def built(self, stage: Stage, leg: int, earlier: BarSeries | None = None) -> LiveStrategy:
        """A stage's strategy, having seen the `earlier` bars, so that it can decide at once."""
        strategy = stage.specs[leg].build_live(stage.contexts[leg], self._device)
        strategy.warm_up_until(stage.after_ns)
        for chunk in earlier.split(CHUNK_BARS) if earlier else ():
            strategy.observe(chunk)
        return strategy

    def try_out(self, stage: Stage, leg: int, earlier: BarSeries) -> None:
        """Backtests a user's code on the bars so far, so that an error in it stops the change."""
        if stage.specs[leg].needs_history and earlier:
            context = stage.contexts[leg]
            shown = earlier[-context.settings.paper.history_bars :]
            stage.specs[leg].build(context, self._device, shown, {}).decide(shown)

    def journaled_bars(self, count: int) -> list[BarSeries]:
        """Each leg's bars, as far as the first `count` of all legs together."""
        records = list(map(row_record, self.feed_specs))
        sizes, rows = [own.itemsize for own in records], [bytearray() for _ in records]
        for record in wal.records(self.folder):
            if count <= 0:
                break
            for step in split_steps(record.steps, sizes):
                rows[step.leg] += step.step_and_bar[STEP.itemsize :]
                count -= 1
        return [
            chunk_of(np.frombuffer(content, record), feed_spec)
            for content, record, feed_spec in zip(rows, records, self.feed_specs, strict=True)
        ]


def encoded(change: Change) -> bytes:
    return msgspec.json.encode(change)


def first_identities(header: SessionHeader, changes: Iterable[Change]) -> list[StrategyIdentity]:
    """What a session began with, with the paths of the copies where it has been replaced."""
    replaced: dict[int, StrategyIdentity] = {}
    for own in (own for change in changes for own in change.legs):
        if own.replaced:
            replaced.setdefault(own.leg, own.replaced)
    return [replaced.get(leg, own.identity) for leg, own in enumerate(header.legs)]


def last_of(header: SessionHeader, changes: Iterable[Change]) -> list[LegHeader]:
    """Each instrument's strategy and settings, as the changes have left them."""
    legs = list(header.legs)
    for own in (own for change in changes for own in change.legs):
        leg = legs[own.leg]
        now = {"identity": own.strategy or leg.identity, "settings": leg.settings | own.settings}
        legs[own.leg] = msgspec.structs.replace(leg, **now)
    return legs
