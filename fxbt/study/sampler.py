"""Uses Optuna to choose the settings to try, and the trials to prune.

Its choices depend on the recorded trials alone, so a resumed search makes the same ones.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import msgspec
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from fxbt.study.space import Range, Space
from fxbt.study.trials import Trial

RANDOM_TRIALS, UNPRUNED_TRIALS = 8, 4
_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Sampler:
    """An in-memory Optuna study, rebuilt from the trials so far."""

    def __init__(self, space: Space, trials: Sequence[Trial], seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space = space
        with warnings.catch_warnings(action="ignore"):  # about options that are called experimental
            self._distributions = {key: _distribution(values) for key, values in space.items()}
            sampler = optuna.samplers.TPESampler(
                seed=(seed * 1_000_003 + len(trials)) % 2**32,
                n_startup_trials=RANDOM_TRIALS,
                multivariate=False,  # the first trial has no values, so none are common to all
                constant_liar=True,
            )
        # One fold is too little to judge by.
        pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, n_warmup_steps=1)
        self._study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        self._study.add_trials(map(self._frozen, trials))

    def next_values(self) -> dict[str, Any]:
        sampled = self._study.ask(self._distributions).params
        return {
            key: _rounded(sampled[key], values)
            if isinstance(values, Range)
            else values[sampled[key]]
            for key, values in self._space.items()
        }

    def would_prune(self, trial: Trial) -> bool:
        """Whether to give up a running trial.

        Only its latest figure counts, or the pruner would forgive it for one good fold.
        """
        latest = {len(trial.sharpes) - 1: trial.sharpes[-1]}
        running = create_trial(state=TrialState.RUNNING, intermediate_values=latest)
        return self._study.pruner.prune(self._study, running)

    def _frozen(self, trial: Trial) -> FrozenTrial:
        params = {}
        for key, value in trial.values.items():
            if not isinstance(values := self._space[key], Range):
                value = list(map(msgspec.json.encode, values)).index(msgspec.json.encode(value))
            params[key] = value
        return create_trial(
            state=_STATES[trial.state],
            value=trial.sharpes[-1] if trial.state == "complete" else None,
            params=params,
            distributions={key: self._distributions[key] for key in params},
            intermediate_values=dict(enumerate(trial.sharpes)),
        )


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))  # Optuna takes no list as a choice
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), values.log, int(values.step or 1))
    return FloatDistribution(values.low, values.high, values.log, values.step)


def _rounded(value: float, within: Range) -> float:
    """Rounds a sampled value, so that a config is readable and 0.30000000000000004 is 0.3."""
    if isinstance(value, int):
        return value
    digits = 12 if within.step else 4
    return min(max(float(f"{value:.{digits}g}"), within.low), within.high)
