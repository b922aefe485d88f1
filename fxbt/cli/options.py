"""Options that several commands share. Their names match the API's keywords."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _assignments(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for item in given:
        if "=" not in item:
            raise click.BadParameter(f"{item!r} is not like section.key=value")
    return {key.strip(): value for key, _, value in (item.partition("=") for item in given)}


def _one_instrument(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> str | None:
    # Left to itself, Click would keep the last and drop the others without a word.
    if len(set(given)) > 1:
        raise click.BadParameter("this version trades one instrument at a time")
    return given[0] if given else None


def settings(command: Command) -> Command:
    for option in (
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="SECTION.KEY=VALUE",
            callback=_assignments,
            help="Change one setting. Repeatable.",
        ),
        click.option(
            "--config",
            multiple=True,
            metavar="PRESET|FILE",
            help="Settings from a TOML file or a preset. Repeatable; later wins.",
        ),
        click.option(
            "--instrument",
            multiple=True,
            metavar="SYMBOL",
            callback=_one_instrument,
            help="What to trade. A known contract such as NQ brings its tick and costs.",
        ),
    ):
        command = option(command)
    return command


def span(command: Command) -> Command:
    command = click.option("--end", metavar="TIME", help="Stop before this date or time.")(command)
    return click.option("--start", metavar="TIME", help="Begin at this date or time.")(command)


device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    help="Where to run. auto takes a GPU if there is one.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
