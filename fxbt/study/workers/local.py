"""Workers on this machine: a process for each core, or a few for each GPU.

They are plain child processes. Those of multiprocessing would run a user's script again.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import LifoQueue
from typing import Any

from fxbt.core.errors import ResourceError
from fxbt.kernels.device import Cpu, device_name, driver_gpu_count
from fxbt.study.workers.task import StudyAbortedError
from fxbt.train.profiles import free_bytes

ATTEMPTS = 3
# One worker makes features or validates on the CPU while the other has the GPU.
WORKERS_PER_GPU = 2
# A worker holds PyTorch, and several copies of a task's bars and features.
_IDLE_BYTES, _COPIES = 1 << 29, 4

log = logging.getLogger(__name__)


class _Worker:
    """One child process, which is started on its first call and again after it is stopped."""

    def __init__(self, gpu: str) -> None:
        self._gpu = gpu
        self._process: Any = None

    def call(self, call: Callable[[Any], Any], argument: Any) -> Any:
        if self._process is None:
            settings = {"CUDA_VISIBLE_DEVICES": self._gpu, "OMP_NUM_THREADS": "1"}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fxbt.study.workers.process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the parent, which then stops its workers
            )
        process = self._process
        pickle.dump((call, argument), process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        return pickle.load(process.stdout)

    def stop(self) -> int | None:
        """Ends the process, and returns its exit status if there was one."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.terminate()
        status = process.wait()
        for pipe in (process.stdin, process.stdout):
            with suppress(OSError):
                pipe.close()
        return status


class LocalPool:
    """Runs calls in worker processes on this machine, `slots` at a time."""

    def __init__(self, device: str, jobs: int | None) -> None:
        self.device = device_name(device)
        gpus = _visible_gpus() if self.device == "cuda" else [""]
        wanted = WORKERS_PER_GPU * len(gpus) if self.device == "cuda" else Cpu().workers
        self.slots, self._least = jobs or wanted, jobs or len(gpus)
        self._workers = [_Worker(gpus[slot % len(gpus)]) for slot in range(self.slots)]
        self._reset_idle()
        self._is_closed = False

    def fit(self, task_bytes: int) -> None:
        """Retires the workers that memory has no room for, unless their number was given."""
        affordable = free_bytes(Cpu()) // (_IDLE_BYTES + _COPIES * task_bytes)
        self.slots = max(self._least, min(self.slots, affordable))
        self._reset_idle()

    def _reset_idle(self) -> None:
        """Makes the first `slots` workers the idle ones."""
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in reversed(self._workers[: self.slots]):
            self._idle.put(worker)

    def run(self, call: Callable[[Any], Any], argument: Any) -> Any:
        """Returns `call(argument)` from a worker, retrying if that dies. Any thread may call it."""
        worker = self._idle.get()
        try:
            for attempt in range(ATTEMPTS):
                if self._is_closed:
                    raise StudyAbortedError("the study was stopped")
                try:
                    answer = worker.call(call, argument)
                except (EOFError, OSError, ValueError, pickle.UnpicklingError):
                    status = worker.stop()
                    if not self._is_closed and attempt + 1 < ATTEMPTS:
                        log.warning("a worker was lost (status %s); its task runs again", status)
                    continue
                if isinstance(answer, RuntimeError):
                    worker.stop()  # an error on a GPU spoils the whole process
                if isinstance(answer, Exception):
                    raise answer
                return answer
        finally:
            self._idle.put(worker)
        raise ResourceError(
            f"a task lost its worker {ATTEMPTS} times; if memory ran out, lower --jobs. "
            "Finished tasks are kept"
        )

    def close(self) -> None:
        self._is_closed = True
        for worker in self._workers:
            worker.stop()


def _visible_gpus() -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = driver_gpu_count()
    return named.split(",")[:count] if named else list(map(str, range(count)))
