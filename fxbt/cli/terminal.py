"""Results go to stdout; progress, warnings and errors go to stderr."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from fxbt.core.progress import Progress


def one_line(text: str) -> str:
    """Replaces control codes with spaces, since a message may quote a user's file."""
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
