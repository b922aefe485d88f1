"""Hands training tasks to workers, and keeps what they return so that none is done twice."""

import logging
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from fxbt.core.errors import InputError
from fxbt.core.files import make_folder, replacing
from fxbt.kernels.device import require_device_choice
from fxbt.model.artifact import MODEL_FILE, Model, load_run
from fxbt.study.folds import Fold, StudyData
from fxbt.study.workers.local import LocalPool
from fxbt.study.workers.ray_pool import RayPool
from fxbt.study.workers.task import RUN_FILES, Task, code_key, device_profile, train_task
from fxbt.train.run_folder import TrainingLog, read_training_log

RUNS_FOLDER = "runs"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedRun:
    """A finished task, as read back from its folder."""

    folder: Path
    model: Model
    training_log: TrainingLog


class Scheduler:
    """Trains models on a pool of workers, and caches each run in the study's folder."""

    def __init__(self, pool: LocalPool | RayPool, folder: Path) -> None:
        self._pool, self._folder = pool, folder / RUNS_FOLDER
        self._threads = ThreadPoolExecutor(pool.slots)
        self.device, self.is_stopped = pool.device, False
        self._locks: dict[str, Lock] = {}
        kept = [model.parent.name for model in self._folder.glob(f"*/{MODEL_FILE}")]
        if kept and not any(key.startswith(code_key()) for key in kept):
            log.warning(
                "%s: another version of fxbt trained these models, so any that is needed is "
                "trained again; a search's finished trials keep their scores",
                self._folder,
            )

    def profile(self) -> str:
        """Returns the training profile of the workers' device, which this machine may not have."""
        return "cpu" if self.device == "cpu" else self._pool.run(device_profile, self.device)

    def fit(self, study_data: StudyData) -> None:
        """Limits the local workers to what memory allows. Call it before the first task."""
        if isinstance(self._pool, LocalPool):
            arrays = (
                array
                for series in study_data.series
                for array in (series.bars, series.books, *series.extra.values())
            )
            self._pool.fit(sum(array.nbytes for array in arrays if array is not None))
        log.info("Training on %s, up to %d tasks at once.", self.device, self._pool.slots)

    def stop(self) -> None:
        self.is_stopped = True
        self._pool.close()
        self._threads.shutdown(cancel_futures=True)

    def submit(
        self, study_data: StudyData, fold: Fold, seed: int, label: str = ""
    ) -> "Future[TrainedRun]":
        """Starts training on the fold's past. A `label` is logged when the training ends."""
        values: dict[str, Any] = {"train.seed": seed, "train.tensorboard": False}
        legs = []
        for leg, own in enumerate(study_data.slices(fold.past)):
            # A rolling window that has left the first bar behind warms up within itself.
            before = study_data.earlier[leg][: 0 if own.start else None]
            if past := study_data.series[leg][own]:
                legs.append((study_data.contexts[leg].with_settings(values), past, before))
        contexts, series, earlier = zip(*legs, strict=True)
        task = Task(contexts, series, self.device, earlier)
        return self._threads.submit(self._load_or_train, task, label)

    def _load_or_train(self, task: Task, label: str) -> TrainedRun:
        """Returns the task's run from the cache, training it first if it is absent or damaged."""
        folder = self._folder / (key := task.key())
        with self._locks.setdefault(key, Lock()):  # two trials may have the same settings
            if (folder / MODEL_FILE).exists():
                try:
                    return _read(folder)
                except InputError as error:
                    log.warning("%s; training it again", error)
            files = self._pool.run(train_task, task)
            make_folder(folder)
            with replacing(*(folder / name for name in RUN_FILES)) as drafts:
                for name, draft in zip(RUN_FILES, drafts, strict=True):
                    draft.write_bytes(files[name])
        if label:
            log.info("Trained %s.", label)
        return _read(folder)


def _read(folder: Path) -> TrainedRun:
    return TrainedRun(folder, load_run(folder), read_training_log(folder))


@contextmanager
def open_scheduler(
    folder: Path, device: str, jobs: int | None, cluster: str | None
) -> Iterator[Scheduler]:
    """Yields a scheduler on local workers or on a Ray cluster, and stops it afterwards."""
    require_device_choice(device)
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be at least 1")
    with ExitStack() as stack:
        pool: LocalPool | RayPool
        if cluster is None:
            pool = LocalPool(device, jobs)
        else:
            stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints news of lost nodes
            pool = RayPool(cluster, device, jobs)
            stack.callback(pool.leave)
        scheduler = Scheduler(pool, folder)
        stack.callback(scheduler.stop)
        yield scheduler
