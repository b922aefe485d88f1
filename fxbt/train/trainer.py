"""The training loop: it watches, validates and saves, and can go on from any checkpoint."""

import logging
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec import Struct
from msgspec.structs import replace

from fxbt.configs.layers import changed
from fxbt.configs.settings import Settings
from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.core.signals import deferred_interrupts
from fxbt.engine.summary import outcome
from fxbt.kernels.device import Device
from fxbt.kernels.nn.forward import Weights
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.model.artifact import Model, save_run
from fxbt.train import health, validation
from fxbt.train.autograd import AutogradLearner
from fxbt.train.composite import CompositeLearner
from fxbt.train.cuda_graphs import GraphedUpdate
from fxbt.train.dataset import Dataset, DatasetPart
from fxbt.train.fused import FusedLearner
from fxbt.train.health import TrainingStats
from fxbt.train.learner import Learner
from fxbt.train.logs import Logs
from fxbt.train.ppo import PpoLearner
from fxbt.train.run_folder import (
    CHECKPOINT_FILE,
    CHECKPOINT_VERSION,
    SUMMARY_FILE,
    load_checkpoint,
    save_checkpoint,
    write_json,
)
from fxbt.train.validation import ValidationResult

SUMMARY_VERSION = 1
READ_EVERY_UPDATES = 100
SAVE_EVERY_S = 30.0
SAMPLE_BARS = 512

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    update: int
    updates: int
    updates_per_s: float
    loss: float
    latest: ValidationResult | None


class TrainerState(Struct):
    """How far training has come: the part of a checkpoint that is not tensors."""

    version: int = CHECKPOINT_VERSION
    update: int = 0
    learning_s: float = 0.0
    stopped_early: bool = False
    readings: list[TrainingStats] = []
    trials: list[ValidationResult] = []


class Trainer:
    def __init__(self, dataset: Dataset, device: Device, folder: Path, warnings: list[str]) -> None:
        self._dataset, self._device, self._folder, self._warnings = (
            dataset,
            device,
            folder,
            warnings,
        )
        self._train = dataset.settings.train
        self._learner = _learner_for(dataset.settings)(device, dataset)
        self.trainer_state, self._kept = TrainerState(), dict[str, Any]()
        if saved := load_checkpoint(folder, TrainerState):
            arrays, self.trainer_state = saved
            for name, tensor in self._learner.state().items():
                if name not in arrays or arrays[name].shape != tuple(tensor.shape):
                    raise InputError(
                        f"{folder / CHECKPOINT_FILE}: is from another run; {name} does not fit"
                    )
                tensor.copy_(torch.from_numpy(arrays[name]))
            self._kept = {
                n.removeprefix("kept."): v for n, v in arrays.items() if n.startswith("kept.")
            }
            self._publish()  # a kill may have come between the checkpoint and these files
        else:
            self._learner.prepare()

    @property
    def is_finished(self) -> bool:
        return self.trainer_state.stopped_early or self.trainer_state.update == self._train.updates

    def run(self, on_progress: Callable[[Progress], None]) -> None:
        train, trainer_state, learner = self._train, self.trainer_state, self._learner
        is_cuda = self._device.name == "cuda"
        update = GraphedUpdate(learner.update) if is_cuda else learner.update
        validations = min(train.validations, train.updates)
        validate_at = [train.updates * (index + 1) // validations for index in range(validations)]
        logs = Logs(self._folder, trainer_state.readings, trainer_state.update, train.tensorboard)
        saved_s = started_s = time.perf_counter()
        with deferred_interrupts() as interrupts, closing(logs):
            while not (self.is_finished or interrupts):
                due = validate_at[bisect_right(validate_at, trainer_state.update)]
                until_reading = READ_EVERY_UPDATES - trainer_state.update % READ_EVERY_UPDATES
                # On the CPU an update is slow enough that Ctrl-C should be heard after each.
                count = min(due - trainer_state.update, until_reading) if is_cuda else 1
                update(count)
                trainer_state.update += count
                if trainer_state.update % READ_EVERY_UPDATES and trainer_state.update != due:
                    continue
                reading = self._checked_reading(logs)
                trainer_state.learning_s += time.perf_counter() - started_s
                if trainer_state.update == due:
                    logs.add_trial(self._validate(reading))
                if trainer_state.update == due or time.perf_counter() - saved_s > SAVE_EVERY_S:
                    self._save()
                    saved_s = time.perf_counter()
                latest = trainer_state.trials[-1] if trainer_state.trials else None
                per_s = trainer_state.update / trainer_state.learning_s
                on_progress(
                    Progress(trainer_state.update, train.updates, per_s, reading.loss, latest)
                )
                started_s = time.perf_counter()
            if not self.is_finished:
                trainer_state.learning_s += time.perf_counter() - started_s
                self._save()
                log.warning("training was stopped; --resume goes on from its checkpoint")

    def _checked_reading(self, logs: Logs) -> TrainingStats:
        reading, readings = self._learner.reading(), self.trainer_state.readings
        logs.add_reading(reading)
        if cause := health.failure([*readings, reading], self._dataset.settings.network.atoms):
            kept = "The last good checkpoint is kept. " * (self._folder / CHECKPOINT_FILE).exists()
            raise InputError(
                f"training diverged by update {reading.update:,}: {cause}. "
                f"{kept}Start again with a lower train.learning_rate"
            )
        readings.append(reading)
        return reading

    def _is_sound(self) -> bool:
        """A checkpoint must not replace a good one with a bad."""
        weights = (v for name, v in self._learner.state().items() if name.startswith("online."))
        is_suspect = health.is_suspect(
            self.trainer_state.readings, self._dataset.settings.network.atoms
        )
        return not is_suspect and all(tensor.isfinite().all() for tensor in weights)

    def _validate(self, reading: TrainingStats) -> ValidationResult:
        dataset, trials = self._dataset, self.trainer_state.trials
        # The target network is an average of recent weights, and steadier than the latest.
        weights = self._learner.target.frozen(dataset.input_mean, dataset.input_scale)
        model = self._model(weights, reading.update, is_flat=False)
        trials.append(validation.backtest(model, dataset.validation, self._device, reading.loss))
        kept = validation.kept_validation(trials)
        if kept is trials[-1]:
            self._kept = dict(weights)
        is_stale = 0 < self._train.patience < len(trials) - trials.index(kept)
        self.trainer_state.stopped_early = is_stale and reading.update < self._train.updates
        return trials[-1]

    def _model(self, weights: Weights, update: int, is_flat: bool) -> Model:
        dataset = self._dataset
        features = dataset.validation[0].features
        own, *others = (changed(h.settings, {"policy.flat": is_flat}) for h in dataset.contexts)
        sample = features[:: -(-len(features) // SAMPLE_BARS)].copy()
        return Model(own, weights, replace(dataset.seen, update=update), sample, tuple(others))

    def _save(self) -> None:
        """The checkpoint goes first: the other files can be made again from it."""
        if not (self.is_finished or self._is_sound()):
            return
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._learner.state().items()}
        arrays |= {f"kept.{name}": values for name, values in self._kept.items()}
        save_checkpoint(self._folder, arrays, self.trainer_state)
        self._publish()

    def _publish(self) -> None:
        if self.trainer_state.trials:
            summary = self.summary()
            model = self._model(self._kept, summary["best"]["update"], summary["kept"] == "flat")
            save_run(model, self._folder)
            write_json(self._folder / SUMMARY_FILE, summary)

    def summary(self) -> dict[str, Any]:
        trainer_state, dataset, train = self.trainer_state, self._dataset, self._train
        best = validation.kept_validation(trainer_state.trials)
        beats_luck = validation.beats_luck(best, len(trainer_state.trials))
        may_trade = {"edge": beats_luck, "profit": best.net_pnl > 0, "nothing": True}[train.require]
        reading = next(
            reading for reading in trainer_state.readings if reading.update == best.update
        )
        exposures = ActionSpace.of(dataset.settings).exposures
        return {
            "version": SUMMARY_VERSION,
            "outcome": outcome(best.fills, best.net_pnl),
            "beats_luck": beats_luck,
            "kept": "model" if may_trade else "flat",
            "device": self._device.name,
            "profile": train.profile,
            "instruments": [context.symbol for context in dataset.contexts],
            "updates": trainer_state.update,
            "finished": self.is_finished,
            "stopped_early": trainer_state.stopped_early,
            "updates_per_s": trainer_state.update / trainer_state.learning_s,
            "training": _describe(dataset.training),
            "validation": _describe(dataset.validation),
            "best": _figures(best),
            "history": list(map(_figures, trainer_state.trials)),
            "warnings": self._warnings
            + health.support_warnings(reading)
            + validation.collapse_warnings(best, exposures),
        }


def _learner_for(settings: Settings) -> type[Learner | PpoLearner]:
    if settings.architecture.learner == "ppo":
        return PpoLearner
    # The fused kernels have neither auxiliary losses nor experienced targets.
    if settings.architecture.learner == "composite" or settings.train.aids:
        return CompositeLearner
    return AutogradLearner if settings.train.targets == "experienced" else FusedLearner


def _figures(trial: ValidationResult) -> dict[str, Any]:
    return {name: v for name, v in msgspec.structs.asdict(trial).items() if not isinstance(v, list)}


def _describe(parts: list[DatasetPart]) -> dict[str, Any]:
    return {
        "start": iso(min(part.series.bars["open_ns"][0] for part in parts)),
        "end": iso(max(part.series.bars["close_ns"][-1] for part in parts)),
        "bars": sum(len(part.series) for part in parts),
    }
