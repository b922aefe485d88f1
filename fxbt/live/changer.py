"""Applies changes to a session's Trader: those that are asked for, and those of its journal."""

import logging
from collections.abc import Callable

from fxbt.core.clock import EARLIEST_NS, iso
from fxbt.core.errors import InputError
from fxbt.live import change_review, changes
from fxbt.live.change_requests import Mailbox, Request
from fxbt.live.changes import Change, ModelArchive, Stage, Stages
from fxbt.live.trader import Trader
from fxbt.strategies.base import LiveStrategy

log = logging.getLogger(__name__)


class Changer:
    def __init__(self, stages: Stages, trader: Trader) -> None:
        self.stages, self._trader = stages, trader
        self._mailbox, self._archive = Mailbox(stages.folder), ModelArchive(stages.folder)
        self._waiting: tuple[str, int] | None = None  # a request, and the bars when it came
        self._archive.remember(stages.all[0].identities)

    @property
    def models(self) -> list[str]:
        return [identity.content for identity in self.stages.all[-1].identities]

    def restore(self, change: Change) -> None:
        """For a change from before a snapshot, which has all that its strategies remember."""
        stage = self.stages.after(change)
        self._enter(stage, {leg: self.stages.built(stage, leg) for leg in stage.rebuilt_legs})

    def replay(self, content: bytes) -> None:
        stage = self.stages.after(changes.decoded(content, self.stages.folder))
        self._enter(stage, self._warmed(stage))

    def poll(self, journal: Callable[[bytes], None]) -> None:
        """Takes up a request, if there is one. Whatever is wrong with it, trading goes on."""
        if not self._mailbox.has_request():
            self._waiting = None
            return
        if self._waiting and self._waiting[1] == self._bars():
            return
        request_id = ""
        try:
            request_id = (request := self._mailbox.request()).id
            last = self.stages.all[-1].change
            if last and last.request == request_id:  # it crashed before it could answer
                return self._mailbox.answer(request_id, "applied", last.text)
            stage = self._reviewed(request)
            assert stage.change
            if self._must_wait(stage.change):
                self._waiting = request_id, self._bars()
                return self._mailbox.answer(request_id, "waiting", stage.change.text)
            strategies = self._warmed(stage, is_new=True)
        except InputError as error:
            log.warning(f"a change was refused: {error}")
            self._waiting = None
            return self._mailbox.answer(request_id, "refused", str(error))
        journal(changes.encoded(stage.change))
        self._enter(stage, strategies)
        self._waiting = None
        log.info(f"Changed {since(stage)}: {stage.change.text}")
        self._mailbox.answer(request_id, "applied", stage.change.text)

    def _bars(self) -> int:
        return self._trader.counters.bars + self._trader.counters.warm_up_bars

    def _held(self) -> list[bool]:
        legs = self._trader.account.legs
        return ((legs["ledger.position_lots"] != 0) | (legs["waiting.target_lots"] != 0)).tolist()

    def _reviewed(self, request: Request) -> Stage:
        before = self.stages.all[-1]
        legs = change_review.leg_changes(request, self.stages, self._archive)
        after_ns = (
            int(self._trader.account.legs["ledger.mark_ns"].max()) if self._bars() else EARLIEST_NS
        )
        text = change_review.described(legs, before)
        stage = self.stages.after(Change(changes.FORMAT.version, request.id, after_ns, legs, text))
        change_review.require_compatible(before, stage, self._held())
        return stage

    def _must_wait(self, change: Change) -> bool:
        """An exit acts within a bar, so one that moved now would act on prices already past."""
        held, has_waited = self._held(), self._waiting and self._waiting[0] == change.request
        moves = (
            held[own.leg] and own.settings.keys() & change_review.EXIT_KEYS for own in change.legs
        )
        return not has_waited and any(moves)

    def _warmed(self, stage: Stage, is_new: bool = False) -> dict[int, LiveStrategy]:
        legs = stage.rebuilt_legs
        earlier = self.stages.journaled_bars(self._bars()) if legs else []
        for leg in legs if is_new else ():
            self.stages.try_out(stage, leg, earlier[leg])
        return {leg: self.stages.built(stage, leg, earlier[leg]) for leg in legs}

    def _enter(self, stage: Stage, strategies: dict[int, LiveStrategy]) -> None:
        self.stages.all.append(stage)
        kept = self._trader.strategies
        self._trader.change(stage.contexts, [strategies.get(*own) for own in enumerate(kept)])
        self._archive.remember(stage.identities[leg] for leg in stage.rebuilt_legs)


def since(stage: Stage) -> str:
    return (
        "before the first bar" if stage.after_ns == EARLIEST_NS else f"after {iso(stage.after_ns)}"
    )
