"""The sentences that the terminal and the report share, so that they never disagree."""

from typing import Any

from fxbt.configs.settings import Settings


def money(amount: float, sign: str = "") -> str:
    """To the cent, unless that would show a small amount (in bitcoin, say) as zero."""
    return f"{amount:{sign}.4g}" if 0 < abs(amount) < 1 else f"{amount:{sign},.2f}"


def terms_in_force(settings: Settings) -> str:
    instrument, costs = settings.instrument, settings.costs
    return (
        f"{instrument.symbol or 'Unnamed instrument'}: tick {instrument.tick_size:g}, "
        f"multiplier {instrument.multiplier:g}, position up to {settings.account.max_position:g}. "
        f"Costs: fee {costs.fee_per_unit:g} a unit + {costs.fee_rate:g} of notional, "
        f"spread {costs.spread_ticks} and slippage {costs.slippage_ticks:g} ticks."
    )


def backtest_verdict(summary: dict[str, Any]) -> str:
    amount, fills = money(abs(summary["net_pnl"])), f"{summary['fills']:,} fills"
    fills = fills.removesuffix("s") if summary["fills"] == 1 else fills
    return {
        "flat": "Stayed flat: no order was filled, so nothing was won or lost.",
        "profit": f"Profit: {amount} after costs, from {fills}.",
        "loss": f"Loss: {amount} after costs, from {fills}.",
        "even": f"Broke even after costs, from {fills}.",
    }[summary["outcome"]]


def training_verdict(summary: dict[str, Any]) -> str:
    best, tried = summary["best"], len(summary["history"])
    kept = f"Kept update {best['update']:,}, the best of {tried} on the held-out bars."
    amount = money(abs(best["net_pnl"]))
    judgement = (
        "Picking the best flatters that figure, so judge the model on later data."
        if summary["beats_luck"]
        else "Luck alone can give that much, so it shows no edge."
    )
    return (
        f"{kept} "
        + {
            "flat": "It stayed flat there: it found no trade worth its costs.",
            "profit": f"It earned {amount} there (t = {best['t_statistic']:.1f}). {judgement}",
            "loss": f"It lost {amount} there, so staying flat was better. It shows no edge.",
            "even": "It broke even there. It shows no edge.",
        }[summary["outcome"]]
    )


def headline_figures(summary: dict[str, Any]) -> dict[str, str]:
    def ratio(name: str) -> str:
        return "undefined" if summary[name] is None else f"{summary[name]:.2f}"

    position = summary["final_position"]
    return {
        "Net profit": money(summary["net_pnl"], "+"),
        "Buy and hold": money(summary["buy_and_hold_pnl"], "+"),
        "Sharpe": ratio("sharpe"),
        "Sortino": ratio("sortino"),
        "Max drawdown": f"{summary['max_drawdown']:.2%}",
        "Fills": f"{summary['fills']:,}",
        "Fees": money(summary["fees"]),
        "Final position": f"{position:+g}, left open" if position else "flat",
    }


def span_covered(summary: dict[str, Any]) -> str:
    rolls = f", {summary['rolls']} rolls" if summary["rolls"] else ""
    start, end = (summary[key][:16].replace("T", " ") for key in ("start", "end"))
    return f"{summary['bars']:,} bars{rolls}, {start} to {end} UTC"
