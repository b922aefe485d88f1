"""`fxbt settings`, which lists the settings with their meanings."""

import shutil
from itertools import groupby
from operator import attrgetter

import click

from fxbt.cli import options
from fxbt.cli.terminal import say, say_json

_INDENT = " " * 6


@click.command()
@click.argument("pattern", default="")
@options.as_json
def settings(pattern: str, as_json: bool) -> None:
    """List the settings, with their defaults and meanings.

    PATTERN keeps the settings that have it in their key, such as risk, fee or 'train.*_weight'.
    If no key has it, the meanings are searched.
    """
    from msgspec.structs import asdict

    from fxbt.configs.catalogue import matching_settings

    found = matching_settings(pattern)
    if as_json:
        return say_json({"settings": [asdict(setting) for setting in found]})
    width = min(shutil.get_terminal_size().columns, 100)
    for section, members in groupby(found, attrgetter("section")):
        say(f"[{section}]", bold=True)
        for setting in members:
            say(f"  {setting.key} = {setting.default_text or '(unset)'}", bold=True)
            for text in (setting.explanation.replace("`", ""), f"Takes {setting.allowed}."):
                click.echo(click.wrap_text(text, width, _INDENT, _INDENT))
        say("")
    say("Change one with --set KEY=VALUE, or in a TOML file given to --config.")
    say("A known contract, a profile or a model may replace these defaults.")
