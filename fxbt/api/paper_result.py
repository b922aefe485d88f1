"""The result and the files of a paper session, from its journal."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec.structs import asdict

from fxbt.api.notices import describe_run, warn, warn_of_each
from fxbt.api.results import Backtest
from fxbt.core.summaries import widened
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import LegHistory
from fxbt.engine.results import Results
from fxbt.engine.summary import summarise
from fxbt.live import changes
from fxbt.live.changer import since
from fxbt.live.history import SessionHistory
from fxbt.live.session import PaperSession
from fxbt.live.summary import PaperSummary
from fxbt.report.session import session_warnings, write_empty, write_session
from fxbt.strategies.assignment import parse_strategy


def session_result(
    folder: Path, session: PaperSession, device: str, warnings: list[str]
) -> Backtest:
    """Reads the journal back, writes the session's outputs and returns its result."""
    trader, figures = session.trader, session.figures()
    recorded = SessionHistory.read(folder, [leg.feed_spec for leg in trader.traded])
    if not recorded.legs:
        return Backtest(None, write_empty(folder, trader.contexts[0].settings, figures))
    history = recorded.history(trader.account.terms, trader.account.states)
    if handler := trader.account.handler:
        told = zip(history.legs, map(handler.warnings, recorded.legs), strict=True)
        history = replace(history, legs=[replace(leg, order_warnings=own) for leg, own in told])
    contexts = recorded.contexts
    results, stages = Results(history, contexts), session.changer.stages.all
    specs = [stages[-1].specs[leg] for leg in recorded.legs]
    # No one model explains the decisions on an instrument that has had several strategies.
    explained = [
        spec
        if len({own.identities[leg].content for own in stages}) == 1
        else parse_strategy("flat")
        for leg, spec in zip(recorded.legs, specs, strict=True)
    ]
    ledger = summarise(results, [spec.space for spec in explained])
    caveats = (
        _caveats(stages, leg, context, own, figures.warm_up_bars) + spec.result_warnings(own)
        for leg, spec, context, own in zip(
            recorded.legs, explained, contexts, history.legs, strict=True
        )
    )
    warnings += warn_of_each(contexts, caveats)
    warnings += warn([f"changed {since(own)}: {own.change.text}" for own in stages if own.change])
    warnings += warn(ledger.warnings + session_warnings(figures, recorded, trader))
    run = asdict(describe_run(specs, contexts, device, warnings))
    run["title"] = f"Paper trading: {run['title']}"
    summary = widened(ledger, PaperSummary, **run, paper=figures)
    write_session(folder, recorded, results, summary, explained)
    return Backtest(results, summary)


def _caveats(
    stages: Sequence[changes.Stage],
    leg: int,
    context: InstrumentContext,
    history: LegHistory,
    earlier_bars: int,
) -> list[str]:
    """Those of each of an instrument's strategies, on the bars that it traded."""
    turns = [stages[0], *(stage for stage in stages if leg in stage.rebuilt_legs)]
    cuts = np.searchsorted(history.close_ns, [own.after_ns for own in turns], "right").tolist()
    found = []
    for stage, first, end in zip(turns, cuts, [*cuts[1:], len(history.close_ns)], strict=True):
        if first < end:
            own = replace(context, settings=stage.contexts[leg].settings)
            times = history.open_ns[first:end], history.close_ns[first:end]
            found += stage.specs[leg].caveats(own, *times, earlier_bars + first)
    return found
