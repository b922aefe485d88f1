"""Ctrl-C and SIGTERM as a request to finish in good order."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields whether one has come. Only the main thread can hear of them."""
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
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
