"""The sections that describe one ledger, whichever command made it."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fxbt.core.arrays import Floats, Ints
from fxbt.core.long_arrays import located, release
from fxbt.engine.results import Results, split_by_leg
from fxbt.engine.summary_types import InstrumentSummary, LedgerSummary
from fxbt.kernels.records import Records
from fxbt.report import markup, portfolio, wording
from fxbt.report.candles import candle_figure, close_up
from fxbt.report.curves import learning_curves
from fxbt.report.markup import chart, section
from fxbt.report.policy import MIN_ROWS, policy_figures, variable_weights_figure
from fxbt.report.sampling import ReportSample

# Keeps a large portfolio's page small.
DETAILED_INSTRUMENTS = 8
_BRANCH_TITLES = {
    "position": "Position held, share of bars",
    "exposure": "Exposure chosen, share of bars",
    "order": "Order type, share of orders",
    "urgency": "Offset, share of limit and ioc orders",
}
_PROFIT_STEPS = {
    "Before costs": "gross_pnl",
    "Spread": "spread_cost",
    "Slippage": "slippage_cost",
    "Fees": "fees",
    "Funding": "funding",
    "Net profit": "net_pnl",
}


@dataclass(frozen=True)
class BacktestView:
    """A backtest, with all that its report needs."""

    results: Results
    summary: LedgerSummary
    samples: Sequence[ReportSample]


def details(view: BacktestView) -> list[str]:
    """Returns the sections that follow the equity curve."""
    history, summary = view.results.history, view.summary
    legs = list(range(len(view.samples)))
    if len(legs) > DETAILED_INSTRUMENTS:
        ranked = np.argsort(history.final_legs["net_pnl"], kind="stable")
        legs = [int(ranked[-1]), int(ranked[0])]
    samples = [view.samples[leg] for leg in legs]
    parts = [_months(history.close_ns, history.equity), *portfolio.risk_sections(view.results)]
    parts += [*portfolio.attribution_sections(view.results, summary), _costs(summary)]
    parts.append(section("Trades and risk", markup.figures(wording.more_figures(summary))))
    if causes := summary.intervention_causes:
        counts = [f"{count:,}" for count in causes.values()]
        parts.append(section("Interventions", markup.table(list(causes), [counts])))
    if len(view.samples) > len(samples):
        note = "Prices and actions are shown for the best and the worst instrument only."
        parts.append(markup.tagged("p", [note]))
    fills = split_by_leg(history.fills, history.fill_legs, len(view.samples))
    parts += [_prices(view.samples[leg], fills[leg]) for leg in legs]
    for sample in samples:
        symbol = sample.context.symbol
        branches = summary.instruments[symbol].action_shares.items()
        bars = "".join(markup.share_bars(_BRANCH_TITLES[name], own) for name, own in branches)
        parts += [
            section(f"Actions on {symbol}", f'<div class="row">{bars}</div>'),
            _policy(sample),
        ]
    trained = (each for each in samples if each.training_log and each.training_log.readings)
    if first := next(trained, None):
        assert first.training_log and first.model
        log, exposures = first.training_log, first.model.space.exposures
        curves = learning_curves(log.readings, log.summary.history, exposures, is_brief=True)
        parts.append(section("Learning", chart(curves), note="By update, as the model trained."))
    return parts


def monthly_returns(close_ns: Ints, equity: Floats, unit: str = "M") -> dict[int, float]:
    """Returns each month's return, keyed by months since 1970, or each year's if `unit` is "Y".

    A close at midnight belongs to the day that it ends.
    """
    first, last = (close_ns[[0, -1]] - 1).astype("M8[ns]").astype(f"M8[{unit}]")
    periods = np.arange(first, last + np.timedelta64(1, unit))  # type: ignore[call-overload]
    ends = np.r_[
        located(close_ns, periods[1:].astype("M8[ns]").view(np.int64), "right"), len(equity)
    ]
    returns, start = {}, 0
    for period, end in zip(periods.view(np.int64).tolist(), ends, strict=True):
        opening = equity[max(start - 1, 0)]
        # A return is undefined once the account is wiped out.
        if end > start and opening > 0:
            returns[period] = float(equity[end - 1] / opening - 1)
        start = end
    release(equity)
    return returns


def _months(close_ns: Ints, equity: Floats) -> str:
    months, years = (monthly_returns(close_ns, equity, unit) for unit in "MY")
    largest = max(map(abs, months.values()), default=0) or 1

    def cell(value: float | None, shade: float) -> str:
        if value is None:
            return "<td></td>"
        colour = "31,95,168" if value > 0 else "181,68,60"
        text = f"{value:+.{2 if largest < 0.1 else 1}%}" if value else "0"
        opacity = shade * abs(value) / largest
        return f'<td style="background:rgba({colour},{opacity:.2f})">{text}</td>'

    rows = (
        f"<td>{1970 + year}</td>"
        + "".join(cell(months.get(12 * year + month), 0.45) for month in range(12))
        + cell(whole, 0)
        for year, whole in years.items()
    )
    header = ["", *calendar.month_abbr[1:], "Year"]
    return section("Monthly returns", markup.framed(header, rows, "numbers months"))


def _costs(summary: LedgerSummary) -> str:
    instruments = summary.instruments
    rows: list[tuple[str, InstrumentSummary | LedgerSummary]] = list(instruments.items())
    if len(instruments) > 1:
        rows.append(("All", summary))
    amounts = [
        [name, *(wording.money(getattr(row, k)) for k in _PROFIT_STEPS.values())]
        for name, row in rows
    ]
    gross, note = summary.gross_pnl, ""
    if gross > 0 and gross > summary.net_pnl:
        note = f"Costs took {1 - summary.net_pnl / gross:.0%} of the profit before costs."
    header = ["", *_PROFIT_STEPS]
    if len(instruments) <= DETAILED_INSTRUMENTS:
        return section("Profit and costs", markup.table(header, amounts), note=note)
    each = markup.folded("Each instrument", markup.table(header, amounts[:-1]))
    return section("Profit and costs", markup.table(header, amounts[-1:]), each, note=note)


def _prices(sample: ReportSample, fills: Records) -> str:
    window, note = close_up(sample, fills), ""
    charts = [chart(candle_figure(sample, sample.candles, fills, may_hide=window is not None))]
    if sample.candle_bars > 1:
        note = f"A candle is {sample.candle_bars:,} bars, and a marker the mean price of its fills."
    if window is not None:
        charts.append(chart(candle_figure(sample, window, fills)))
        note += f" Click the legend to show or hide them. Below is a sample of {len(window)} bars."
    return section(f"Prices and fills of {sample.context.symbol}", *charts, note=note)


def _policy(sample: ReportSample) -> str:
    if sample.model is None or sample.rows is None or len(sample.rows) < MIN_ROWS:
        return ""
    gap = sample.context.settings.policy.min_q_gap
    mapped, ranked = map(chart, policy_figures(sample.model, sample.rows, gap))
    saved_flat = (
        " It was saved flat: this is what it would do." if sample.model.settings.policy.flat else ""
    )
    weights_figure, more = variable_weights_figure(sample.model, sample.rows), []
    if weights_figure:
        note = "The mean weight that the network's variable selection gave each feature."
        more.append(section("Variable weights", chart(weights_figure), note=note))
    return markup.side_by_side(
        section(
            "Policy map",
            mapped,
            note="The mean exposure that the network chose, by its leading feature and what it "
            f"held. Columns have about equal numbers of bars.{saved_flat}",
        ),
        section(
            "Feature importance",
            ranked,
            note="How far shuffling a feature moves the network's value of long over short, "
            f"as a share of all features', on {len(sample.rows):,} sampled bars or fewer.",
        ),
        *more,
    )
