"""Ctrl-C and SIGTERM as a request to finish in good order."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fxbt.core.progress import is_cancelled


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Catches Ctrl-C and SIGTERM, and yields a function that says whether to stop.

    A monitored call's `cancel` counts too, and is all that can stop a thread other than the main.
    """
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    # A handler that was set from C cannot be put back.
    before = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main and (handler := signal.getsignal(number)) is not None
    }
    for number in before:
        signal.signal(number, lambda got, _: received.append(got))
    try:
        yield lambda: bool(received) or is_cancelled()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Holds back Ctrl-C or SIGTERM until the block ends, and then raises it.

    It yields the list of signals received. A second signal is not held back.
    """
    received: list[int] = []
    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    # A signal that is ignored stays so, and a handler that was set from C cannot be put back.
    before = {n: h for n in numbers if (h := signal.getsignal(n)) not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in before:
        signal.signal(number, hold)
    try:
        yield received
    finally:
        restore()
        if received:
            signal.raise_signal(received[0])
