"""Results go to stdout; progress, warnings and errors go to stderr."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from fxbt.train.trainer import Progress


def one_line(text: str) -> str:
    """Messages quote users' files, whose control codes must not reach the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def say(text: str, bold: bool = False) -> None:
    click.secho(one_line(text), bold=bold or None)


def say_json(value: Mapping[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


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
    """A bar on a terminal. In a log, one line for each validation."""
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
        profit = "-" if state.latest is None else money(state.latest.net_pnl, "+")
        text = (
            f"{state.update:,}/{state.updates:,}  {state.updates_per_s:,.0f} updates/s  "
            f"loss {state.loss:.4f}  validation {profit}"
        )
        if bar.disable:
            if state.latest is not None and state.latest.update == state.update:
                click.echo(text, err=True)
            return
        bar.update(task, completed=state.update, total=state.updates, description=text)
        bar.start()
        if state.update == state.updates:
            bar.stop()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
