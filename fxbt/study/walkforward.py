"""A walk-forward test: trains every fold and seed, joins their tests, and judges the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fxbt.core.arrays import Floats
from fxbt.core.clock import iso
from fxbt.engine import metrics
from fxbt.engine.backtest import History
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.study import statistics, verdict
from fxbt.study.breakdowns import by_regime, with_costs_times
from fxbt.study.folds import Fold, StudyData
from fxbt.study.out_of_sample import Periods, agent_actions, as_deployed, joined
from fxbt.study.ridge import ridge_exposures
from fxbt.study.scheduler import Scheduler, Trained

COST_MULTIPLES = (1, 2, 3)


@dataclass(frozen=True)
class Walk:
    """All but `curves` are of the median seed."""

    markets: StudyData
    folds: Sequence[Fold]
    results: Results
    trained: Sequence[Trained]  # by fold
    curves: dict[str, Floats]  # the equity of each baseline and other seed
    summary: dict[str, Any]


def seeds_of(markets: StudyData, count: int) -> list[int]:
    return [(markets.settings.train.seed + index) % 2**63 for index in range(count)]


def median_seed(histories: Mapping[int, History]) -> int:
    """By profit. Of an even number, the lower of the middle two."""
    return sorted(histories, key=lambda seed: histories[seed].equity[-1])[(len(histories) - 1) // 2]


def walk_forward(markets: StudyData, folds: Sequence[Fold], work: Scheduler, choices: int) -> Walk:
    """`choices` is how many sets of settings have been tested on these bars, this one included."""
    seeds = seeds_of(markets, markets.settings.walkforward.seeds)
    # The longest first, so that no worker is left with one at the end.
    pending = {
        (seed, index): work.submit(markets, fold, seed, f"fold {index + 1}, seed {seed}")
        for index, fold in reversed(list(enumerate(folds)))
        for seed in seeds
    }
    ridge = joined(markets, folds, [ridge_exposures(markets, fold) for fold in folds])
    trained = {seed: [pending[seed, i].result() for i in range(len(folds))] for seed in seeds}
    ungated, decided, histories = {}, {}, {}
    for seed, runs in trained.items():
        ungated[seed] = [
            agent_actions(markets, f, r.model) for f, r in zip(folds, runs, strict=True)
        ]
        decided[seed] = [as_deployed(a, r.model) for a, r in zip(ungated[seed], runs, strict=True)]
        histories[seed] = joined(markets, folds, decided[seed])
    seed = median_seed(histories)
    history, holdings = histories[seed], markets.holdings
    results, periods = Results(history, holdings), Periods.of(history, holdings)

    def figures(equity: Floats) -> dict[str, Any]:
        found = statistics.moments(metrics.period_returns(equity, periods.ends))
        return {
            "net_pnl": float(equity[-1] - equity[0]),
            "sharpe": found and found.sharpe * math.sqrt(periods.per_year),
            "max_drawdown": metrics.max_drawdown(equity),
        }

    def run_figures(run: History) -> dict[str, Any]:
        return figures(run.equity) | {"fills": len(run.fills)}

    others = {"ridge": ridge}
    if any(run.model.settings.policy.flat for run in trained[seed]):
        others["ungated"] = joined(markets, folds, ungated[seed])
    costly = (
        joined(markets, folds, decided[seed], [with_costs_times(h, multiple) for h in holdings])
        for multiple in COST_MULTIPLES
    )
    summary = summarise(results, [ActionSpace.of(holding.settings) for holding in holdings])
    summary |= _confidence(history, periods, choices * len(seeds)) | {
        "folds": len(folds),
        "seed": seed,
        "baselines": {
            "flat": figures(np.full(len(history.equity), history.equity[0])),
            "buy_and_hold": figures(history.buy_and_hold_equity),
            **{name: run_figures(run) for name, run in others.items()},
        },
        "by_fold": [
            _fold_figures(markets, fold, run, history, ridge)
            for fold, run in zip(folds, trained[seed], strict=True)
        ],
        "by_seed": [{"seed": each, **run_figures(histories[each])} for each in seeds],
        "by_costs": [
            {"multiple": multiple, **run_figures(run)}
            for multiple, run in zip(COST_MULTIPLES, costly, strict=True)
        ],
        "by_regime": by_regime(markets, folds, history),
    }
    reasons = verdict.walk_reasons(summary)
    summary |= {"verdict": verdict.verdict_of(reasons), "reasons": reasons}
    summary["warnings"] += verdict.cautions(summary)
    curves = {name: run.equity for name, run in others.items()}
    curves |= {f"seed {each}": histories[each].equity for each in seeds if each != seed}
    return Walk(markets, folds, results, trained[seed], curves, summary)


def _confidence(history: History, periods: Periods, trials: int) -> dict[str, Any]:
    about = {"periods": len(periods.ends), "trials": trials}
    names = "probabilistic_sharpe", "deflated_sharpe", "sharpe_interval", "net_pnl_interval"
    if not (found := statistics.moments(periods.returns)):
        return about | dict.fromkeys((*names, "timing_t"))
    pnls, market_pnls = map(periods.changes, (history.equity, history.buy_and_hold_equity))
    values = (
        *map(metrics.plain, (found.above(0), found.deflated(trials))),
        (statistics.bootstrapped(periods.returns)[0] * math.sqrt(periods.per_year)).tolist(),
        statistics.bootstrapped(pnls)[1].tolist(),
    )
    timing = {"timing_t": statistics.timing_t(pnls, market_pnls)}
    return about | dict(zip(names, values, strict=True)) | timing


def _fold_figures(
    markets: StudyData, fold: Fold, run: Trained, history: History, ridge: History
) -> dict[str, Any]:
    own, seen = fold.test.of(history.close_ns), run.model.provenance
    before, last = max(own.start - 1, 0), own.stop - 1
    start_ns = min(int(chunk.bars["open_ns"][0]) for chunk in markets.chunks(fold.test))
    curves = {
        "net_pnl": history.equity,
        "ridge_pnl": ridge.equity,
        "buy_and_hold_pnl": history.buy_and_hold_equity,
    }
    filled_ns = history.fills["open_ns"]
    return {
        "seen_start": iso(seen.first_open_ns),
        "seen_end": iso(seen.last_close_ns),
        "start": iso(start_ns),
        "end": iso(history.close_ns[last]),
        "bars": own.stop - own.start,
        "validation_t": run.learning.summary["best"]["t_statistic"],
        "kept": run.learning.summary["kept"],
        "fills": int(np.sum((filled_ns >= fold.test.after_ns) & (filled_ns < fold.test.until_ns))),
        **{name: float(equity[last] - equity[before]) for name, equity in curves.items()},
        "run": f"{run.folder.parent.name}/{run.folder.name}",
    }
