"""Results go to stdout; progress, warnings and errors go to stderr."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO, cast

import click

from fxbt.core.errors import StorageError
from fxbt.core.remarks import one_line

if TYPE_CHECKING:
    from fxbt.core.progress import Progress


class _GuardedStream:
    """A standard stream that passes its errors to `on_error`, which may raise or drop them."""

    def __init__(self, stream: TextIO, on_error: Callable[[OSError], None]) -> None:
        self._stream, self._on_error = stream, on_error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._on_error(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._on_error(error)


def _refuse_lost_result(error: OSError) -> None:
    if isinstance(error, BrokenPipeError):
        raise error  # the reader has had enough, and click ends quietly
    raise StorageError(f"cannot write the result to standard output: {error.strerror}") from None


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Makes a result that cannot be written an error, and drops such a message.

    A full log or a closed pipe on stderr must not end a training run or a live session.
    """
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        streams = sys.stdout or nowhere, sys.stderr or nowhere
        try:
            with (
                redirect_stdout(cast(TextIO, _GuardedStream(streams[0], _refuse_lost_result))),
                redirect_stderr(cast(TextIO, _GuardedStream(streams[1], lambda _: None))),
            ):
                yield
        finally:
            for stream in streams:
                try:
                    stream.flush()
                except OSError:  # Python would try again as it exits, and change the status
                    os.dup2(nowhere.fileno(), stream.fileno())


def say(text: str, bold: bool = False) -> None:
    click.secho(one_line(text), bold=bold or None)


def say_json(value: Mapping[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False), nl=False)
    click.echo()  # unbuffered, only a further write reports that the last was cut short


def say_columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        say("  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))


def say_table(rows: Mapping[str, Any]) -> None:
    width = max(map(len, rows))
    for name, value in rows.items():
        say(f"  {name:<{width}}  {value}")


def complain(kind: str, text: str) -> None:
    label = click.style(f"{kind}:", fg="red" if kind == "error" else "yellow")
    click.echo(f"{label} {one_line(text)}", err=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            complain("warning", record.getMessage())
        else:
            click.echo(one_line(record.getMessage()), err=True)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("fxbt"), _Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def training_progress() -> Iterator[Callable[["Progress"], None]]:
    """A callback that draws a progress bar on a terminal, or else logs each validation."""
    from rich import progress
    from rich.console import Console

    from fxbt.report.wording import money

    bar = progress.Progress(
        progress.BarColumn(bar_width=None),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("")

    def show(state: "Progress") -> None:
        if state.stage != "train":
            return
        figures = state.figures
        profit = money(figures["validation_pnl"], "+") if "validation_pnl" in figures else "-"
        text = (
            f"{state.done:,}/{state.total:,}  {figures['updates_per_s']:,.0f} updates/s  "
            f"loss {figures['loss']:.4f}  validation {profit}"
        )
        if bar.disable:
            if figures.get("validation_update") == state.done:
                click.echo(text, err=True)
            return
        bar.update(task, completed=state.done, total=state.total, description=text)
        bar.start()
        if state.done == state.total:
            bar.stop()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
