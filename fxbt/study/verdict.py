"""The verdict: which tests an out-of-sample result must pass, and what each found."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from fxbt.engine.deflated_sharpe import expected_best_sharpe
from fxbt.study.statistics import CONFIDENCE
from fxbt.study.summary import (
    OutOfSampleFigures,
    Reason,
    SearchFigures,
    Verdict,
)

MIN_PERIODS, MIN_TRADES = 20, 20
MIN_T = NormalDist().inv_cdf(CONFIDENCE)


def walk_reasons(found: OutOfSampleFigures) -> list[Reason]:
    periods, pnl = found.periods, found.net_pnl
    text = f"It was tested on {periods:,} periods of returns, and a verdict needs {MIN_PERIODS}."
    if periods >= MIN_PERIODS:
        # With this true ratio, the test passes half the time.
        visible = (MIN_T + expected_best_sharpe(found.trials, 1)) * math.sqrt(
            found.periods_per_year / periods
        )
        text += f" A true Sharpe ratio below {visible:.1f} would usually go unseen."
    reasons = [Reason("periods", periods >= MIN_PERIODS, text)]
    if not found.fills:
        return [*reasons, Reason("profit", False, "It never traded, so it earned nothing.")]
    gained = "made" if pnl > 0 else "lost"
    reasons.append(Reason("profit", pnl > 0, f"It {gained} {abs(pnl):,.2f} after costs."))
    if found.deflated_sharpe is None:
        text = "It has no Sharpe ratio: too few periods, or the account was wiped out."
        return [*reasons, Reason("deflated_sharpe", False, text)]
    assert found.sharpe_interval is not None and found.timing_t is not None
    low, high = found.sharpe_interval
    won, lost = (sum(sign * fold.net_pnl > 0 for fold in found.by_fold) for sign in (1, -1))
    return [
        *reasons,
        Reason(
            "deflated_sharpe",
            found.deflated_sharpe >= CONFIDENCE,
            f"Its Sharpe ratio is {found.sharpe:.2f}. Allowing for {found.trials:,} "
            f"{'try' if found.trials == 1 else 'tries'}, the deflated Sharpe is "
            f"{found.deflated_sharpe:.2f}, and it needs {CONFIDENCE}.",
        ),
        Reason(
            "bootstrap",
            low > 0,
            f"The ratio's 95% interval is {low:.2f} to {high:.2f}, and must be above 0.",
        ),
        Reason(
            "timing",
            found.timing_t >= MIN_T,
            f"Beyond what holding the market explains, its profit has t = {found.timing_t:.1f}, "
            f"and needs {MIN_T:.2f}.",
        ),
        Reason(
            "folds",
            won > lost,
            f"Of its folds, {won} gained and {lost} lost. More must gain than lose.",
        ),
        Reason(
            "trades",
            found.trades >= MIN_TRADES,
            f"Round trips: {found.trades:,}. A verdict of edge needs {MIN_TRADES}.",
        ),
    ]


def search_reason(search: SearchFigures) -> Reason:
    deflated = search.deflated_sharpe
    if deflated is None:
        return Reason("search", False, "In the search, no trial did better than staying flat.")
    return Reason(
        "search",
        deflated >= CONFIDENCE,
        f"In the search, its Sharpe ratio was {search.sharpe:.2f}, where the best of "
        f"{search.trials:,} would reach {search.sharpe_by_luck:.2f} by luck. Deflated, that "
        f"is {deflated:.2f}, and it needs {CONFIDENCE}.",
    )


def verdict_of(reasons: Sequence[Reason]) -> Verdict:
    failed = {reason.test for reason in reasons if not reason.passed}
    if "periods" in failed or failed == {"trades"}:
        return "too little data"
    return "no edge" if failed else "edge"


def cautions(found: OutOfSampleFigures) -> list[str]:
    """What a profit's owner should know, though it does not change the verdict."""
    if found.net_pnl <= 0:
        return []
    texts = [
        f"at {run.multiple} times the costs, the profit is gone"
        for run in found.by_costs
        if run.net_pnl <= 0
    ][:1]
    if found.baselines["ridge"].net_pnl > found.net_pnl:
        texts.append("a ridge regression on the same features earned more than the agent")
    if losing := sum(seed.net_pnl < 0 for seed in found.by_seed):
        texts.append(f"{losing} of {len(found.by_seed)} seeds lost money")
    return texts
