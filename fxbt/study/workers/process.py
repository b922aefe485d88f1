"""A local worker: it makes each call that arrives on stdin, and answers on stdout."""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress

from fxbt.core.errors import InputError
from fxbt.study.workers.task import get_ready


def serve() -> None:
    # A library's print must not get into the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # An exception unwinds, and so removes the task's temporary folder.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    for device in sys.argv[1:]:
        with suppress(Exception):  # the first task meets the same error, and reports it
            get_ready(device)
    while True:
        try:
            call, argument = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        try:
            answer = call(argument)
        except InputError as error:
            answer = error
        except Exception:
            answer = RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
        del argument
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
