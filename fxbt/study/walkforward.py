"""An agent's walk-forward test: trains every fold and seed, and joins their tests."""

from collections.abc import Mapping, Sequence
from functools import partial

from fxbt.core.clock import iso
from fxbt.core.progress import report, result_of
from fxbt.engine.backtest import History
from fxbt.strategies.assignment import Assignment
from fxbt.study.folds import Fold, StudyData
from fxbt.study.judging import Candidate, WalkForwardTest, judged
from fxbt.study.out_of_sample import agent_actions, as_deployed, joined_backtest
from fxbt.study.ridge import ridge_exposures
from fxbt.study.rules import RuleTest
from fxbt.study.scheduler import Request, Scheduler, TrainedRun

RULE_BASELINES = {"momentum": ["momentum"], "trend": ["trend"]}
# An agent that is given a column named carry must be measured against the rules that use it.
CARRY_BASELINES = {
    "carry": ["carry:column=carry"],
    "trend_and_carry": ["trend", "carry:column=carry"],
}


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
    requests = {
        (seed, index): Request(study_data, fold, seed, f"fold {index + 1}, seed {seed}")
        for index, fold in reversed(list(enumerate(folds)))
        for seed in seeds
    }
    pending = dict(zip(requests, scheduler.submit(list(requests.values())), strict=True))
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
    baselines = {"ridge": ridge}
    if any(run.model.settings.policy.flat for run in trained[seed]):
        baselines["ungated"] = joined_backtest(study_data, folds, ungated[seed])
    has_carry = "carry" in study_data.settings.features.columns
    for name, rules in (RULE_BASELINES | (CARRY_BASELINES if has_carry else {})).items():
        specs = Assignment({}, {"": rules}, None).specs([""]) * len(study_data.contexts)
        baselines[name] = RuleTest(study_data, specs, folds).backtest([{}] * len(folds))
    candidate = Candidate(
        histories[seed],
        partial(joined_backtest, study_data, folds, decisions[seed]),
        choices * len(seeds),
        list(map(_choice, trained[seed])),
        trained[seed],
        seed,
    )
    return judged(study_data, folds, candidate, baselines, histories)


def _choice(run: TrainedRun) -> dict[str, object]:
    provenance, summary = run.model.provenance, run.training_log.summary
    return {
        "seen_start": iso(provenance.first_open_ns),
        "seen_end": iso(provenance.last_close_ns),
        "validation_t": summary.best.t_statistic,
        "kept": summary.kept,
        "run": f"{run.folder.parent.name}/{run.folder.name}",
    }
