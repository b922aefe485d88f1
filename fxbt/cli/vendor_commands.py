"""`fxbt data download` and `fxbt feed`."""

import sys
from collections.abc import Callable
from typing import Any

import click

import fxbt
from fxbt.cli import options
from fxbt.cli.live_commands import insecure
from fxbt.cli.terminal import say, say_json


def _vendor_options(command: Callable[..., None]) -> Callable[..., None]:
    symbol = "Such as NQ.v.0 or BTC/USDT. Repeatable."
    for option in reversed(
        [
            click.argument("vendor", type=click.Choice(["databento", "ccxt"])),
            click.option("--symbol", multiple=True, required=True, metavar="NAME", help=symbol),
            click.option("--dataset", metavar="NAME", help="For Databento, such as GLBX.MDP3."),
            click.option("--schema", metavar="NAME", help="For Databento. Default: ohlcv-1m."),
            click.option("--exchange", metavar="NAME", help="For ccxt, such as binance."),
            click.option("--bars", metavar="LENGTH", help="For ccxt. Default: 1m."),
            click.option("--url", metavar="ADDRESS", help="Another address for the vendor."),
        ]
    ):
        command = option(command)
    return command


@click.command()
@_vendor_options
@click.option("--funding", is_flag=True, help="For ccxt: a perpetual's funding rates, not bars.")
@click.option("--start", required=True, metavar="TIME", help="In UTC, such as 2023-06-01.")
@click.option("--end", metavar="TIME", help="Default: the present.")
@click.option("--out", required=True, metavar="DIR", help="A folder for this kind of data.")
@click.option(
    "--max-cost", type=click.FloatRange(0), metavar="USD", help="Spend this much without asking."
)
@options.as_json
def download(as_json: bool, **arguments: Any) -> None:
    """Fetch what DIR lacks of a vendor's history."""

    def confirm(_: float) -> bool:
        return bool(sys.stdin and sys.stdin.isatty()) and click.confirm("Buy it?", err=True)

    def show(state: "fxbt.Progress") -> None:
        if sys.stderr.isatty() and state.total:
            click.echo(
                f"\r{state.done:,} of {state.total:,}", err=True, nl=state.done == state.total
            )

    summary = fxbt.download(**arguments, progress=show, _confirm=confirm)
    if as_json:
        return say_json(summary)
    count = len(summary["files"])
    done = f"Wrote {count:,} file{'s' * (count != 1)}" if count else "Nothing was new"
    span = f"from {summary['start']} to {summary['end']}"
    say(f"{done}: {arguments['out']} has {summary['source']} {span}.")


@click.command()
@_vendor_options
@click.option("--bind", required=True, metavar="ENDPOINT", help="Such as tcp://127.0.0.1:5555.")
@click.option("--start", metavar="TIME", help="Begin from this UTC time. Default: the present.")
@click.option("--recovery", metavar="ENDPOINT", help="For missed messages. Default: a free port.")
@insecure
@options.config_and_set
def feed(**arguments: Any) -> None:
    """Publish a vendor's live data as a feed for fxbt paper, until stopped."""
    fxbt.feed(**arguments)
