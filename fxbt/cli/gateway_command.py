"""`fxbt gateway`, and how its summary is shown."""

from pathlib import Path
from typing import Any

import click

import fxbt
from fxbt.cli import options
from fxbt.cli.terminal import say, say_json, say_table


@click.command()
@click.option("--orders", required=True, metavar="ENDPOINT", help="The --orders of fxbt paper.")
@click.option("--broker", required=True, type=click.Choice(["fix", "ib"]), help="FIX 4.4, or IB.")
@click.option("--config", required=True, metavar="FILE", help="The broker, contracts and limits.")
@click.option("--out", required=True, metavar="DIR", help="A folder for the audit trail.")
@click.option("--real-money", is_flag=True, help="Allow an account that is not for paper or tests.")
@click.option("--dry-run", is_flag=True, help="Connect to no broker; print what would be sent.")
@click.option("--adopt", is_flag=True, help="Accept what the broker has now, and this session.")
@click.option("--insecure", is_flag=True, help="Connect beyond loopback without TLS or keys.")
@options.as_json
def gateway(as_json: bool, **arguments: Any) -> None:
    """Keep a broker's account at the target of a paper session, until stopped."""
    summary = fxbt.gateway(**arguments)
    return say_json(summary) if as_json else _say_summary(summary)


def verify_gateway(folder: Path, as_json: bool) -> None:
    from fxbt.core.summaries import as_dict
    from fxbt.gateway.summary import summarise

    summary = as_dict(summarise(folder, write=False))
    if as_json:
        return say_json(summary)
    say(f"The audit trail's {summary['records']:,} records follow from one another.", bold=True)
    _say_summary(summary)


def _say_summary(summary: dict[str, Any]) -> None:
    orders = ", ".join(f"{count:,} {state}" for state, count in summary["orders"].items())
    held = ", ".join(f"{size:g} {name}" for name, size in summary["positions"].items())
    rows = {"Orders": orders or "none", "Positions": held or "none"}
    say_table(rows | {"Audit digest": summary["audit_sha256"]})
    for own in () if summary["dry_run"] else summary["slippage"]:
        say(f"{own['symbol']}: the broker's fills against the simulator's", bold=True)
        rows = {
            "Matched": f"{own['matched']:,g}",
            "Only at the broker": f"{own['only_at_broker']:,g}",
            "Only simulated": f"{own['only_simulated']:,g}",
        }
        if (ticks := own["slippage_ticks"]) is not None:
            error = own["slippage_error_ticks"]
            rows["Ticks worse"] = f"{ticks:+.2f}" + ("" if error is None else f" ± {error:.2f}")
            rows["Which cost"] = f"{own['slippage_cost']:,.2f}"
        if implied := own["implied_settings"]:
            rows["Implies"] = " ".join(f"--set {key}={value:g}" for key, value in implied.items())
        say_table(rows)
