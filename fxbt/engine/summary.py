"""A backtest's summary, with the warnings that its figures call for."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec.structs import replace

from fxbt.core.arrays import Floats, Mask
from fxbt.core.clock import iso
from fxbt.core.long_arrays import count_where, each_block, picked, release
from fxbt.core.remarks import summed_up
from fxbt.data.sessions import session_ends
from fxbt.engine import metrics
from fxbt.engine.account import account_currency
from fxbt.engine.backtest import LegHistory
from fxbt.engine.calendar_checks import calendar_warnings
from fxbt.engine.idleness import idle_reason
from fxbt.engine.portfolio_checks import portfolio_warnings
from fxbt.engine.results import Results, split_by_leg
from fxbt.engine.summary_types import InstrumentSummary, LedgerSummary, Outcome
from fxbt.kernels.records import CAUSES, Records
from fxbt.kernels.sim.actions import ActionSpace


def outcome(fills: int, net_pnl: float) -> Outcome:
    if not fills:
        return "flat"
    return "profit" if net_pnl > 0 else "loss" if net_pnl < 0 else "even"


def summarise(results: Results, spaces: Sequence[ActionSpace | None]) -> LedgerSummary:
    """Summarises a backtest. `spaces` has each leg's action space, or None if it has no agent."""
    # Hashing takes as long as all the rest, so it runs beside it.
    with ThreadPoolExecutor(1) as helper:
        digest, figures = helper.submit(results.ledger_sha256), _figures(results, spaces)
        by_leg = split_by_leg(results.interventions, results.interventions["leg"], len(spaces))
        idle = list(filter(None, map(idle_reason, results.contexts, results.history.legs, by_leg)))
        if not figures.fills and figures.risk_lost_to_rounding == 1:
            idle = ["risk.portfolio_volatility allows under half a lot of anything at this equity"]
        if len(idle) > 1:
            idle = [f"{idle[0]} (and {len(idle) - 1:,} more of the instruments were kept flat)"]
        return replace(
            figures,
            ledger_sha256=digest.result(),
            warnings=_warnings(results, figures) + idle,
            idle_because=idle[0] if idle else None,
        )


def run_stats_of(results: Results, returns: Floats) -> Records:
    """The RunStats that a sweep's kernel would have kept of this run."""
    fills = results.history.fills
    return metrics.run_stats_of(
        results.history.equity,
        returns,
        fills["trip_pnl"][fills["ends_trip"] != 0],
        fills=len(fills),
        interventions=len(results.interventions),
        closes_in_market=count_where(
            lambda *held: np.any([own != 0 for own in held], axis=0), *results.positions
        ),
    )


def _figures(results: Results, spaces: Sequence[ActionSpace | None]) -> LedgerSummary:
    history, contexts = results.history, results.contexts
    equity = history.equity
    fills = history.fills
    cash = contexts[0].settings.account.cash
    ends, per_year = results.periods
    returns = metrics.period_returns(equity, ends)
    run_stats = run_stats_of(results, returns)
    parts, converted = history.final_portfolio_legs, [each.is_converted for each in contexts]
    money = metrics.leg_money(history.final_legs, parts, history.terms, converted)
    columns = metrics.figures(
        run_stats,
        history.final_legs[None],
        {name: values[None] for name, values in money.items()},
        np.array([cash]),
        len(equity),
        per_year,
    )
    figures = {name: metrics.plain(values[0]) for name, values in columns.items()}
    var, shortfall = map(metrics.plain, metrics.tail_losses(returns))

    instruments = {}
    fill_counts = np.bincount(history.fill_legs, minlength=len(contexts)).tolist()
    for index, (context, leg) in enumerate(zip(contexts, history.legs, strict=True)):
        sections = ("instrument", "account", "costs", "risk")
        instruments[context.symbol] = InstrumentSummary(
            bars=len(leg.close_ns),
            rolls=leg.rolls,
            fills=fill_counts[index],
            **{name: metrics.plain(values[index]) for name, values in money.items()},
            final_position=float(results.positions[index][-1]),
            action_shares=_action_shares(leg, spaces[index]),
            bar_spec=context.info.bar_spec,
            settings={name: getattr(context.settings, name) for name in sections},
            currency=context.currency or None,
            own_net_pnl=float(
                parts["converted.own_net_pnl"][index]
                if converted[index]
                else money["net_pnl"][index]
            ),
            group=context.settings.risk.group or None,
        )
    is_ruined = bool(run_stats["ruined"][0])
    return LedgerSummary(
        outcome="loss" if is_ruined else outcome(len(fills), figures["net_pnl"]),
        ruined_at=iso(history.close_ns[_first_true(own <= 0 for own in each_block(equity))])
        if is_ruined
        else None,
        start=iso(min(leg.open_ns[0] for leg in history.legs)),
        end=iso(history.close_ns[-1]),
        bars=len(equity),
        rolls=sum(instrument.rolls for instrument in instruments.values()),
        **figures,
        final_position=float(results.positions[0][-1]) if len(contexts) == 1 else None,
        var_95=var,
        expected_shortfall_95=shortfall,
        periods_per_year=per_year,
        buy_and_hold_pnl=float(history.buy_and_hold_equity[-1] - cash),
        intervention_causes=dict(
            Counter(CAUSES[c] for c in results.interventions["cause"].tolist())
        ),
        instruments=instruments,
        ledger_sha256="",
        warnings=[],
        currency=account_currency(contexts) or None,
        benchmark_pnl=float(results.benchmark([-1])[0] - cash),
        risk_lost_to_rounding=(
            float(parts["rounded_risk"].sum() / wanted)
            if (wanted := parts["wanted_risk"].sum())
            else None
        ),
    )


def _warnings(results: Results, figures: LedgerSummary) -> list[str]:
    history, warnings = results.history, []
    if figures.ruined_at:
        warnings.append(
            f"equity was at or below zero by {figures.ruined_at}: "
            "a broker would have closed this account, and its ratios are undefined"
        )
    if figures.net_pnl < 0 < (figures.sharpe or 0):
        warnings.append(
            "the Sharpe ratio is positive despite the loss, because it averages returns and "
            "these were large against the equity left; judge this run by its profit"
        )
    if CAUSES.index("drawdown") in history.final_legs["forced_cause"]:
        limit = results.contexts[0].settings.risk.max_drawdown - metrics.ROUNDING
        depths = metrics.drawdowns_by_block(history.equity)
        halted_ns = history.close_ns[_first_true(own >= limit for own in depths)]
        warnings.append(f"risk.max_drawdown halted trading at {iso(halted_ns)}")
    if figures.ambiguous_bars:
        warnings.append(
            f"{figures.ambiguous_bars:,} bars held both the stop and the target, or could have "
            "reached orders in more than one sequence, and the worse was taken; finer bars "
            "would tell"
        )
    if beyond := np.count_nonzero(history.interventions["cause"] == CAUSES.index("book_depth")):
        warnings.append(
            f"{beyond:,} orders were larger than the book showed. Behind a single quote the rest "
            "is guessed to fill one tick worse; behind a deeper book it is cancelled"
        )
    warnings += portfolio_warnings(results, figures)
    legs = zip(results.contexts, history.legs, strict=True)
    warnings += summed_up(
        [(context.symbol, list(leg.order_warnings)) for context, leg in legs], False
    )
    by_calendar = map(calendar_warnings, results.contexts, (leg.open_ns for leg in history.legs))
    warnings += summed_up(
        [(c.symbol, own) for c, own in zip(results.contexts, by_calendar, strict=True)], False
    )
    for context, leg in zip(results.contexts, history.legs, strict=True):
        if context.settings.risk.flatten_minutes:
            _, lasts = session_ends(context.session, leg.open_ns)
            release(leg.open_ns)
            if carried := np.count_nonzero(picked(leg.position_lots, lasts[:-1])):
                warnings.append(
                    f"{context.symbol} was held through {carried:,} session ends despite "
                    "risk.flatten_minutes: it had no bar or volume before the close"
                )
    return warnings


def _action_shares(leg: LegHistory, space: ActionSpace | None) -> dict[str, dict[str, float]]:
    """How often each action was chosen or, with no agent, how often each side was held.

    Exposure is a share of bars, order a share of orders sent, and urgency of those with a price.
    """
    if space is None:
        return {"position": leg.side_shares()}
    exposures, orders, urgencies = (np.zeros(256, np.int64) for _ in range(3))
    for chosen in each_block(leg.chosen):
        # Indexing records with a mask is over ten times slower.
        sent = chosen.compress(chosen["exposure"] != chosen["held"])
        priced = sent.compress((np.array(space.orders) != "market")[sent["order"]])
        exposures += np.bincount(chosen["exposure"], minlength=256)
        orders += np.bincount(sent["order"], minlength=256)
        urgencies += np.bincount(priced["urgency"], minlength=256)
    labels = [f"{exposure:+.3g}" if exposure else "0" for exposure in space.exposures]
    shares = {
        "exposure": _shares(labels, exposures),
        "order": _shares(list(space.orders), orders),
        "urgency": _shares([f"{ticks} ticks" for ticks in space.offsets_ticks], urgencies),
    }
    return {branch: values for branch, values in shares.items() if values}


def _shares(labels: list[str], counts: Records) -> dict[str, float]:
    if not counts.any():
        return {}
    return dict(zip(labels, (counts[: len(labels)] / counts.sum()).tolist(), strict=True))


def _first_true(parts: Iterable[Mask]) -> int:
    """The first true index of a column that comes in parts, or 0 if there is none."""
    first = 0
    for part in parts:
        if part.any():
            return first + int(part.argmax())
        first += len(part)
    return 0
