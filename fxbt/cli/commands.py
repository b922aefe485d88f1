"""Each command parses, calls the layers below, and prints."""

import signal
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from fxbt.cli import options
from fxbt.cli.terminal import complain, say, say_json, say_table, training_progress


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--out", required=True, metavar="RUN", help="A folder for the trained model.")
@click.option("--seed", type=int, help="Seeds the weights, the noise and the sampling.")
@options.settings
@options.span
@options.device
@options.as_json
def train(as_json: bool, **arguments: Any) -> None:
    """Train an agent on the bars in DATA (files, folders or globs)."""
    from fxbt import api
    from fxbt.report.wording import training_verdict

    with training_progress() as show:
        run = api.train(**arguments, _on_progress=show)
    if as_json:
        return say_json(run.summary)
    say(training_verdict(run.summary), bold=True)
    say(f"Saved in {run.path}")


@click.command()
@click.argument("run")
@click.option("--format", default="onnx", metavar="onnx", help="The format to write.")
@click.option("--out", required=True, metavar="FILE", help="The file to write.")
@options.as_json
def export(as_json: bool, **arguments: Any) -> None:
    """Write the model in the folder RUN as one self-describing file."""
    from fxbt import api

    summary = api.export(**arguments).summary
    if as_json:
        return say_json(summary)
    say(
        f"Wrote {summary['path']} ({summary['bytes'] / 1000:,.0f} kB). On "
        f"{summary['checked_bars']} held-out bars its Q values are within "
        f"{summary['max_q_error']:.1e} of the model's, and "
        f"{summary['decisions_differing']:.2%} of decisions differ."
    )


@click.command()
@click.argument("data", nargs=-1)
@click.option("--feed", metavar="ENDPOINT", help="Take bars from fxbt replay instead of DATA.")
@click.option("--model", metavar="RUN|FILE.onnx", help="A trained agent.")
@click.option(
    "--strategy",
    metavar="SPEC",
    help="A rule: flat, hold, sma:fast=10,slow=30 or targets:column=NAME.",
)
@click.option("--runtime", metavar="native|onnx", help="What runs the model. Default: native.")
@click.option("--out", metavar="DIR", help="Write the summary, fills, equity and report here.")
@options.settings
@options.span
@options.device
@options.as_json
def backtest(as_json: bool, **arguments: Any) -> None:
    """Backtest a model or a rule on the bars in DATA, or on a feed."""
    from fxbt import api
    from fxbt.report.folder import REPORT_FILE

    summary = api.backtest(**arguments).summary
    if as_json:
        return say_json(summary)
    _say_backtest(summary)
    out = arguments["out"]
    say(f"Report: {Path(out, REPORT_FILE)}" if out else "Add --out DIR for the fills and a report.")


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--bind", required=True, metavar="ENDPOINT", help="Such as tcp://127.0.0.1:5555.")
@options.settings
@options.span
def replay(
    data: tuple[str, ...],
    bind: str,
    instrument: str | None,
    config: tuple[str, ...],
    settings: dict[str, str],
    start: str | None,
    end: str | None,
) -> None:
    """Serve the bars in DATA over ZeroMQ to any number of backtests, until stopped."""
    from fxbt.configs.layers import resolve, user_layer
    from fxbt.data.market import Span, load_market
    from fxbt.data.sources import find_files
    from fxbt.data.times import parse_span
    from fxbt.engine.replay import ReplayServer, local_endpoint

    endpoint, layer = local_endpoint(bind), user_layer(config, settings, instrument)
    span = Span(*parse_span(start, end, resolve(layer).data.timezone))
    market = load_market(find_files(data), layer, None, span)
    for warning in market.info.warnings:
        complain("warning", warning)
    server, stop = ReplayServer(market, endpoint), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    say(f"Serving {len(market.series):,} bars at {server.endpoint} (Ctrl-C stops)")
    server.serve(stop.is_set)


@click.group()
def data() -> None:
    """Look at market data."""


@data.command()
@click.argument("data", nargs=-1, required=True)
@options.settings
@options.as_json
def inspect(
    data: tuple[str, ...],
    instrument: str | None,
    config: tuple[str, ...],
    settings: dict[str, str],
    as_json: bool,
) -> None:
    """Describe the files in DATA as fxbt reads them, before rolls."""
    from fxbt.configs.layers import user_layer
    from fxbt.data.inspection import inspect_files
    from fxbt.data.sources import find_files

    facts = inspect_files(find_files(data), user_layer(config, settings, instrument))
    if as_json:
        return say_json(facts)
    for warning in facts.pop("warnings"):
        complain("warning", warning)
    symbols = facts["symbols"]
    facts["symbols"] = ", ".join(symbols[:10]) + f" and {len(symbols) - 10} more" * (
        len(symbols) > 10
    )
    say_table({name: "none" if value in (None, "") else value for name, value in facts.items()})


@click.command()
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A new folder for its files. Default: runs/demo.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Seeds the market and the agent.")
@options.device
@options.as_json
def demo(out: Path | None, seed: int, device: str, as_json: bool) -> None:
    """Train, export and backtest on a synthetic market."""
    from fxbt.demo import NOTICE, run_demo

    with training_progress() as show:
        summary = run_demo(out, device, seed, show)
    if as_json:
        return say_json(summary)
    _say_backtest(summary)
    say(NOTICE)
    say(f"Report: {summary['report']}")


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Say which devices and runtimes work here, and how to get the others."""
    from fxbt.doctor import examine

    findings = examine()
    if as_json:
        say_json({"checks": [asdict(finding) for finding in findings]})
    else:
        say_table({f.name: f"{'works  ' if f.works else 'missing'}  {f.detail}" for f in findings})
    # A machine with no GPU is healthy.
    if not all(finding.works or finding.name in ("cuda", "nvrtc") for finding in findings):
        raise click.exceptions.Exit(1)


def _say_backtest(summary: dict[str, Any]) -> None:
    from fxbt.report import wording

    say(wording.backtest_verdict(summary), bold=True)
    say(f"{wording.span_covered(summary)}, on {summary['device']}")
    say_table(wording.headline_figures(summary))
