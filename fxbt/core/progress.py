"""How a long call reports its progress, and hears that it should stop.

A public function opens `monitored`, and the loops beneath it call `report`. The monitor is held
in a context variable, so it belongs to the calling thread, and no layer between has to pass it.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from fxbt.core.errors import CancelledError

POLL_S = 0.1

Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    """How far one stage of a call has come. docs/reference/python.md lists the stages."""

    stage: str
    done: int
    total: int | None  # None where it cannot be known beforehand
    unit: str
    figures: Mapping[str, float] = field(default_factory=dict)


class CancelEvent(Protocol):
    """An Event of threading or multiprocessing, or anything else with this method."""

    def is_set(self) -> bool: ...


ProgressCallback = Callable[[Progress], object]

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress", default=None)
_cancel: ContextVar[CancelEvent | None] = ContextVar("cancel", default=None)


@contextmanager
def monitored(progress: ProgressCallback | None, cancel: CancelEvent | None) -> Iterator[None]:
    """Sends the progress of the enclosed code to `progress`, and lets `cancel` stop it."""
    if progress is not None and not callable(progress):
        raise TypeError("progress must be a function that takes an fxbt.Progress")
    if cancel is not None and not callable(getattr(cancel, "is_set", None)):
        raise TypeError("cancel must have a method is_set, as threading.Event does")
    callback_token, cancel_token = _callback.set(progress), _cancel.set(cancel)
    try:
        raise_if_cancelled()
        yield
    finally:
        _callback.reset(callback_token)
        _cancel.reset(cancel_token)


def is_cancelled() -> bool:
    cancel = _cancel.get()
    return cancel is not None and cancel.is_set()


def raise_if_cancelled() -> None:
    if is_cancelled():
        raise CancelledError("the call was cancelled")


def notify(progress: Progress) -> None:
    """Passes progress to the caller without checking for cancellation.

    It is for a loop that has work to save first, and so asks `is_cancelled` itself.
    """
    if callback := _callback.get():
        callback(progress)


def report(stage: str, done: int, total: int | None, unit: str) -> None:
    """Passes progress to the caller, and raises CancelledError if the caller wants to stop."""
    notify(Progress(stage, done, total, unit))
    raise_if_cancelled()


def result_of(pending: "Future[Result]") -> Result:
    """Waits for another thread's work, unless the call is cancelled first."""
    while not wait([pending], POLL_S).done:
        raise_if_cancelled()
    return pending.result()
