"""A walk-forward test: trains every fold and seed, joins their tests, and judges the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fxbt.core.arrays import Floats
from fxbt.core.clock import iso
from fxbt.core.progress import report, result_of
from fxbt.core.summaries import widened
from fxbt.engine import metrics
from fxbt.engine.backtest import History
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.study import statistics
from fxbt.study.breakdowns import by_regime, with_costs_times
from fxbt.study.folds import Fold, StudyData
from fxbt.study.out_of_sample import Periods, agent_actions, as_deployed, joined_backtest
from fxbt.study.ridge import ridge_exposures
from fxbt.study.scheduler import Scheduler, TrainedRun
from fxbt.study.summary import CurveFigures, FoldFigures, OutOfSampleFigures

COST_MULTIPLES = (1, 2, 3)


@dataclass(frozen=True)
class WalkForwardTest:
    """A finished walk-forward test. All its fields but `curves` are of the median seed."""

    study_data: StudyData
    folds: Sequence[Fold]
    results: Results
    trained: Sequence[TrainedRun]  # by fold
    curves: dict[str, Floats]  # the equity of each baseline and other seed
    summary: OutOfSampleFigures


def seeds_of(study_data: StudyData, count: int) -> list[int]:
    return [(study_data.settings.train.seed + index) % 2**63 for index in range(count)]


def median_seed(histories: Mapping[int, History]) -> int:
    """Returns the seed with the median profit. Of an even number, it is the lower middle one."""
    return sorted(histories, key=lambda seed: histories[seed].equity[-1])[(len(histories) - 1) // 2]


def walk_forward(
    study_data: StudyData, folds: Sequence[Fold], scheduler: Scheduler, choices: int
) -> WalkForwardTest:
    """Trains a model for each fold and seed, and tests them beside the baselines.

    `choices` is how many sets of settings have been tested on these bars, this one included.
    """
    seeds = seeds_of(study_data, study_data.settings.walkforward.seeds)
    # The longest first, so that no worker is left with one at the end.
    pending = {
        (seed, index): scheduler.submit(study_data, fold, seed, f"fold {index + 1}, seed {seed}")
        for index, fold in reversed(list(enumerate(folds)))
        for seed in seeds
    }
    ridge = joined_backtest(
        study_data, folds, [ridge_exposures(study_data, fold) for fold in folds]
    )
    for done, training in enumerate(pending.values(), 1):
        result_of(training)
        report("walkforward", done, len(pending), "trainings")
    trained = {seed: [pending[seed, i].result() for i in range(len(folds))] for seed in seeds}
    ungated, decisions, histories = {}, {}, {}
    for seed, runs in trained.items():
        ungated[seed] = [
            agent_actions(study_data, fold, run.model)
            for fold, run in zip(folds, runs, strict=True)
        ]
        decisions[seed] = [
            as_deployed(actions, run.model)
            for actions, run in zip(ungated[seed], runs, strict=True)
        ]
        histories[seed] = joined_backtest(study_data, folds, decisions[seed])
    seed = median_seed(histories)
    history, contexts = histories[seed], study_data.contexts
    results, periods = Results(history, contexts), Periods.of(history, contexts)

    def figures(equity: Floats, **more: int) -> CurveFigures:
        moments = statistics.moments(metrics.period_returns(equity, periods.ends))
        return CurveFigures(
            net_pnl=float(equity[-1] - equity[0]),
            sharpe=moments.sharpe * math.sqrt(periods.per_year) if moments else None,
            max_drawdown=metrics.max_drawdown(equity),
            **more,
        )

    def run_figures(run: History, **more: int) -> CurveFigures:
        return figures(run.equity, fills=len(run.fills), **more)

    others = {"ridge": ridge}
    if any(run.model.settings.policy.flat for run in trained[seed]):
        others["ungated"] = joined_backtest(study_data, folds, ungated[seed])
    costly = (
        joined_backtest(
            study_data,
            folds,
            decisions[seed],
            [with_costs_times(context, multiple) for context in contexts],
        )
        for multiple in COST_MULTIPLES
    )
    summary = widened(
        summarise(results, [ActionSpace.of(context.settings) for context in contexts]),
        OutOfSampleFigures,
        periods=len(periods.ends),
        trials=choices * len(seeds),
        folds=len(folds),
        seed=seed,
        baselines={
            "flat": figures(np.full(len(history.equity), history.equity[0])),
            "buy_and_hold": figures(history.buy_and_hold_equity),
            **{name: run_figures(run) for name, run in others.items()},
        },
        by_fold=[
            _fold_figures(study_data, fold, run, history, ridge)
            for fold, run in zip(folds, trained[seed], strict=True)
        ],
        by_seed=[run_figures(histories[each], seed=each) for each in seeds],
        by_costs=[
            run_figures(run, multiple=multiple)
            for multiple, run in zip(COST_MULTIPLES, costly, strict=True)
        ],
        by_regime=by_regime(study_data, folds, history),
    )
    summary = _with_confidence(summary, history, periods)
    curves = {name: run.equity for name, run in others.items()}
    curves |= {f"seed {each}": histories[each].equity for each in seeds if each != seed}
    return WalkForwardTest(study_data, folds, results, trained[seed], curves, summary)


def _with_confidence(
    summary: OutOfSampleFigures, history: History, periods: Periods
) -> OutOfSampleFigures:
    """Adds the statistics that say how far the result could be luck, where they are defined."""
    if not (moments := statistics.moments(periods.returns)):
        return summary
    pnls, market_pnls = map(periods.changes, (history.equity, history.buy_and_hold_equity))
    sharpes = statistics.bootstrap_intervals(periods.returns)[0] * math.sqrt(periods.per_year)
    return replace(
        summary,
        probabilistic_sharpe=metrics.plain(moments.above(0)),
        deflated_sharpe=metrics.plain(moments.deflated(summary.trials)),
        sharpe_interval=sharpes.tolist(),
        net_pnl_interval=statistics.bootstrap_intervals(pnls)[1].tolist(),
        timing_t=statistics.timing_t(pnls, market_pnls),
    )


def _fold_figures(
    study_data: StudyData, fold: Fold, run: TrainedRun, history: History, ridge: History
) -> FoldFigures:
    span, provenance = fold.test.of(history.close_ns), run.model.provenance
    before, last = max(span.start - 1, 0), span.stop - 1
    start_ns = min(int(chunk.bars["open_ns"][0]) for chunk in study_data.chunks(fold.test))
    filled_ns = history.fills["open_ns"]

    def gain(equity: Floats) -> float:
        return float(equity[last] - equity[before])

    return FoldFigures(
        seen_start=iso(provenance.first_open_ns),
        seen_end=iso(provenance.last_close_ns),
        start=iso(start_ns),
        end=iso(history.close_ns[last]),
        bars=span.stop - span.start,
        validation_t=run.training_log.summary.best.t_statistic,
        kept=run.training_log.summary.kept,
        fills=int(np.sum((filled_ns >= fold.test.after_ns) & (filled_ns < fold.test.until_ns))),
        net_pnl=gain(history.equity),
        ridge_pnl=gain(ridge.equity),
        buy_and_hold_pnl=gain(history.buy_and_hold_equity),
        run=f"{run.folder.parent.name}/{run.folder.name}",
    )
