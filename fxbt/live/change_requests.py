"""How `fxbt change` reaches a session: a request in its folder, and an answer beside it."""

import os
import secrets
import time
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from fxbt.core.errors import InputError, ResourceError, StorageError
from fxbt.core.files import is_locked, read_bytes, write_bytes
from fxbt.core.formats import StoredFormat
from fxbt.live.changes import CHANGES_FOLDER
from fxbt.live.journal.wal import JOURNAL_FILE

FORMAT = StoredFormat("is not a request of fxbt change")
ANSWER_WAIT_S = 600.0


class Request(Struct, frozen=True):
    version: int
    id: str
    models: dict[str, list[str]]  # by symbol, or under "" for any
    strategies: dict[str, list[str]]
    settings: dict[str, Any]


class Answer(Struct, frozen=True):
    version: int
    id: str
    state: Literal["applied", "waiting", "refused"]
    text: str


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._request = folder / CHANGES_FOLDER / "request.json"
        self._answer = folder / CHANGES_FOLDER / "answer.json"

    def has_request(self) -> bool:
        return self._request.exists()

    def request(self) -> Request:
        return FORMAT.decode(read_bytes(self._request), Request, self._request)

    def answer(
        self, request: str, state: Literal["applied", "waiting", "refused"], text: str
    ) -> None:
        if state != "waiting":
            self._request.unlink(missing_ok=True)
        write_bytes(self._answer, msgspec.json.encode(Answer(FORMAT.version, request, state, text)))

    def ask(
        self,
        models: dict[str, list[str]],
        strategies: dict[str, list[str]],
        settings: dict[str, Any],
    ) -> Answer:
        folder = self._folder
        if not (folder / JOURNAL_FILE).is_file():
            raise InputError(f"{folder}: has no journal of fxbt paper")
        if is_locked(folder) is False:
            raise ResourceError(f"{folder}: its session is not running; resume it first")
        request = Request(FORMAT.version, secrets.token_hex(8), models, strategies, settings)
        self._post(request)
        deadline_s = time.monotonic() + ANSWER_WAIT_S
        try:
            while is_locked(folder) is not False and time.monotonic() < deadline_s:
                if answer := self._answer_to(request):
                    return answer
                time.sleep(0.02)
        finally:
            if not (answer := self._answer_to(request)):
                self._request.unlink(missing_ok=True)
        if answer:
            return answer
        raise ResourceError(f"{folder}: its session did not answer; its log says what it trades by")

    def _post(self, request: Request) -> None:
        write_bytes(
            draft := self._request.with_name(f".{request.id}"), msgspec.json.encode(request)
        )
        try:
            os.link(draft, self._request)  # which, unlike a rename, replaces nothing
        except FileExistsError:
            raise InputError(
                f"{self._request}: another change is waiting; delete this to drop it"
            ) from None
        except OSError as error:
            raise StorageError(f"{self._request}: cannot write it: {error.strerror}") from None
        finally:
            draft.unlink()

    def _answer_to(self, request: Request) -> Answer | None:
        if not self._answer.exists():
            return None
        answer = FORMAT.decode(read_bytes(self._answer), Answer, self._answer)
        return answer if answer.id == request.id else None
