"""A rule's walk-forward test: each fold trades the parameters that did best on its past."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from fxbt.core.arrays import Floats
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.core.progress import report
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import History, Strategy
from fxbt.engine.grid import Grid, combination
from fxbt.kernels.device import Cpu, Device
from fxbt.strategies.base import LiveStrategy, Recorded
from fxbt.strategies.blend import Follower
from fxbt.strategies.building import LoadedRun
from fxbt.strategies.events.dispatcher import Mandate
from fxbt.strategies.events.spec import mandates
from fxbt.strategies.spec import StrategyIdentity, StrategySpec, Values
from fxbt.strategies.sweeping import swept
from fxbt.strategies.variants import strategy_keys
from fxbt.study.folds import Fold, StudyData, cut_folds, fold_bounds
from fxbt.study.judging import Candidate, WalkForwardTest, judged
from fxbt.study.out_of_sample import joined_backtest, whole_test


class _Flat:
    """The event strategy of a fold whose past showed no profit."""

    def on_bar(self, ctx: object) -> None:
        return


class _RecordedSpec(StrategySpec):
    """A strategy that decides on all of one leg's bars once for each set of parameters.

    No decision depends on a later bar, so every fold can share them.
    """

    def __init__(self, spec: StrategySpec, context: InstrumentContext, whole: BarSeries) -> None:
        self._spec, self._context, self._whole = spec, context, whole
        self.name, self.parameters = spec.name, spec.parameters
        self._close_ns = np.ascontiguousarray(whole.bars["close_ns"])
        self._kept: dict[str, Floats] = {}

    def exposures(self, values: Values) -> Floats:
        if (key := repr(own := self.own(values))) in self._kept:
            return self._kept[key]
        follower = Follower(self._spec.build(self._context, Cpu(), self._whole, own))
        found = np.concatenate(list(map(follower.exposures, self._whole.split(CHUNK_BARS))))
        # Only a user's class is slow enough to be worth the memory.
        if self._spec.needs_history:
            self._kept[key] = found
        return found

    def build(
        self,
        context: InstrumentContext,
        device: Device,
        series: BarSeries | None,
        values: Values,
        history_bars: int = 0,
    ) -> Strategy:
        return Recorded(self._close_ns, self.exposures(values))

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        return self._spec.build_live(context, device)

    def identity(self) -> StrategyIdentity:
        return self._spec.identity()


class RuleTest:
    """Runs one strategy for each instrument on the folds of a study."""

    def __init__(
        self, study_data: StudyData, specs: Sequence[StrategySpec], folds: Sequence[Fold]
    ) -> None:
        self._data, self._specs, self._folds = study_data, specs, folds
        wholes = (
            BarSeries.joined(own) for own in zip(study_data.earlier, study_data.series, strict=True)
        )
        self._recorded = list(map(_RecordedSpec, specs, study_data.contexts, wholes))

    def past_sharpes(self, fold: Fold, grid: Grid, device: Device) -> Floats:
        """The Sharpe ratio of each point of the grid on the fold's past, or NaN if it has none."""
        legs = self._data.legs_in(fold.past)
        data = self._data.only(legs)
        specs = [
            self._recorded[leg] if self._specs[leg].needs_history else self._specs[leg]
            for leg in legs
        ]
        series, earlier = data.chunks(fold.past), data.before(fold.past)
        # A parameter may belong only to instruments that have no past yet.
        own = {key: grid[key] for key in grid if any(key in spec.parameters for spec in specs)}
        table, _ = swept(LoadedRun(specs, data.contexts, earlier, series, device), own)
        sharpes = table["sharpe"].to_numpy().reshape([len(own.get(key, [0])) for key in grid])
        return np.broadcast_to(sharpes, list(map(len, grid.values()))).reshape(-1)

    def backtest(
        self, chosen: Sequence[Values | None], contexts: Sequence[InstrumentContext] | None = None
    ) -> History:
        """The joined test, with each fold's `chosen` parameters. None is flat."""
        by_fold: list[list[Floats]] = [[] for _ in self._folds]
        leads, before = [], self._data.slices(whole_test(self._folds))
        spans = [self._data.slices(fold.test) for fold in self._folds]
        for leg, spec in enumerate(self._recorded):
            first, count = len(self._data.earlier[leg]), len(self._data.series[leg])
            distinct = {repr(values): values for values in chosen}
            found = {
                key: np.zeros(first + count) if values is None else spec.exposures(values)
                for key, values in distinct.items()
            }
            leads.append(found[repr(chosen[0])][: first + before[leg].start])
            for decisions, values, span in zip(by_fold, chosen, spans, strict=True):
                decisions.append(found[repr(values)][first:][span[leg]])
        if not any(spec.sends_orders for spec in self._specs):
            return joined_backtest(self._data, self._folds, by_fold, contexts, leads)
        legs = self._data.legs_in(whole_test(self._folds))
        turns = self._turns(chosen, [self._specs[leg] for leg in legs])
        return joined_backtest(self._data, self._folds, by_fold, contexts, leads, turns)

    def _turns(
        self, chosen: Sequence[Values | None], specs: Sequence[StrategySpec]
    ) -> list[Mandate]:
        """An event strategy's object for each run of folds that chose alike."""
        turns = []
        for values, alike in groupby(zip(chosen, self._folds, strict=True), lambda own: own[0]):
            folds = [fold for _, fold in alike]
            first_ns, last_ns = folds[0].test.after_ns + 1, folds[-1].test.until_ns
            for mandate in mandates(specs, values or {}):
                given = replace(mandate, given=_Flat, values={}) if values is None else mandate
                turns.append(replace(given, first_ns=first_ns, last_ns=last_ns))
        return turns


def walk_rule_forward(
    study_data: StudyData, specs: Sequence[StrategySpec], grid: Grid, device: Device
) -> WalkForwardTest:
    """Chooses on each fold's past, where staying flat is a candidate, and tests on what follows."""
    for key in (key for key in grid if "." in key):
        raise InputError(
            f"a walk-forward test chooses a strategy's parameters; set {key} with --set"
        )
    strategy_keys(grid, specs)
    bounds_ns = fold_bounds(study_data)
    window = int(study_data.closes_ns.searchsorted(bounds_ns[0], "right"))
    folds = cut_folds(study_data, bounds_ns, window, gap=0)
    test, chosen, by_fold = RuleTest(study_data, specs, folds), [], []
    for done, fold in enumerate(folds, 1):
        sharpes = test.past_sharpes(fold, grid, device)
        best = int(np.nan_to_num(sharpes, nan=-math.inf).argmax())
        chosen.append(combination(grid, best) if sharpes[best] > 0 else None)
        by_fold.append(_choice(study_data, fold, combination(grid, best), float(sharpes[best])))
        report("walkforward", done, len(folds), "folds")
    trials = math.prod(map(len, grid.values())) + study_data.settings.walkforward.earlier_trials
    candidate = Candidate(test.backtest(chosen), partial(test.backtest, chosen), trials, by_fold)
    return judged(study_data, folds, candidate, {}, {})


def _choice(
    study_data: StudyData, fold: Fold, values: Mapping[str, Any], sharpe: float
) -> dict[str, object]:
    first_ns = min(chunk.bars["open_ns"][0] for chunk in study_data.chunks(fold.past) if chunk)
    return {
        "seen_start": iso(first_ns),
        "seen_end": iso(fold.past.until_ns),
        "validation_t": None,
        "kept": "rule" if sharpe > 0 else "flat",
        "run": None,
        "parameters": dict(reversed(list(values.items()))),
        "past_sharpe": None if math.isnan(sharpe) else sharpe,
    }
