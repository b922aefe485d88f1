"""What all vendors share: keys that stay secret, and requests that are worth trying again."""

import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

from fxbt.core.errors import FeedError
from fxbt.core.progress import POLL_S, raise_if_cancelled

DATABENTO_KEY = "DATABENTO_API_KEY"
CCXT_KEYS = {
    "apiKey": "FXBT_CCXT_KEY",
    "secret": "FXBT_CCXT_SECRET",
    "password": "FXBT_CCXT_PASSWORD",
}
TRIES, LONGEST_WAIT_S = 6, 900.0
FIRST_WAIT_S, LAST_RECONNECT_S = 0.5, 30.0

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class PassingError(FeedError):
    """A failure that may pass, such as a rate limit. `wait_s` is what the vendor asked for."""

    def __init__(self, text: str, retry_after: object = None) -> None:
        super().__init__(text)
        self.wait_s = float(str(retry_after)) if str(retry_after).isdecimal() else None


def without_secrets(error: object) -> str:
    """A vendor's message on one line. It may quote the request, and with it a key."""
    text = str(error)
    for name in (DATABENTO_KEY, *CCXT_KEYS.values()):
        if secret := os.environ.get(name, "").strip():
            text = text.replace(secret, "***")
    return " ".join(text.split())[:400]


def reconnect_wait_s(earlier_failures: int) -> float:
    return min(FIRST_WAIT_S * 2 ** min(earlier_failures, 10), LAST_RECONNECT_S)


def pause(seconds: float, stopped: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + seconds
    while not stopped() and (left_s := deadline_s - time.monotonic()) > 0:
        time.sleep(min(left_s, POLL_S))


def with_retries(call: Callable[[], Result]) -> Result:
    tries = 0
    while True:
        try:
            return call()
        except PassingError as error:
            wait_s = FIRST_WAIT_S * 2**tries if error.wait_s is None else error.wait_s
            if (tries := tries + 1) == TRIES or wait_s > LONGEST_WAIT_S:
                after = f"; it asks for a wait of {wait_s:g} s" if error.wait_s else ""
                raise FeedError(f"{error}{after}; run this again to fetch the rest") from None
            log.warning(f"{error}; trying again in {wait_s:g} s")
            pause(wait_s, raise_if_cancelled)
