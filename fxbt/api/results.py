"""What the public functions return. Each shows as a few lines and a table in a notebook."""

from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fxbt.core.clock import iso
from fxbt.core.errors import InputError
from fxbt.data.market import Market
from fxbt.engine.results import Results
from fxbt.report import study_wording, wording
from fxbt.strategies.user import bars_frame

if TYPE_CHECKING:
    import pandas as pd


class _Result:
    summary: dict[str, Any]

    def _headline(self) -> str:
        raise NotImplementedError

    def _table(self) -> "pd.DataFrame | None":
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._headline()}>"

    def _repr_html_(self) -> str:
        table, warnings = self._table(), self.summary.get("warnings", [])
        return (
            f"<p><b>{escape(self._headline())}</b></p>"
            + "".join(f"<p>Warning: {escape(warning)}</p>" for warning in warnings)
            + ("" if table is None else table.to_html(max_rows=24, border=0))
        )


class Bars(_Result):
    """One instrument's data, read once. Pass it wherever data is taken."""

    def __init__(self, market: Market) -> None:
        self._market, bars = market, market.series.bars
        self.summary = {
            "symbol": market.info.instrument.symbol,
            "tick_size": market.info.instrument.tick_size,
            "start": iso(bars["open_ns"][0]),
            "end": iso(bars["close_ns"][-1]),
            "bars": len(bars),
            "rolls": int(np.count_nonzero(np.diff(bars["contract"]))),
            "warnings": market.info.warnings,
        }

    @cached_property
    def bars(self) -> "pd.DataFrame":
        """What a strategy sees: roll-adjusted prices, indexed by close time."""
        return bars_frame(self._market.series, self._market.info.instrument)

    def _headline(self) -> str:
        return f"{self.summary['symbol']} {wording.span_covered(self.summary)}".strip()

    def _table(self) -> "pd.DataFrame":
        return self.bars.head()


class _SavedResult(_Result):
    """Usable as a path."""

    def __init__(self, path: Path, summary: dict[str, Any]) -> None:
        self.path, self.summary = path, summary

    def __fspath__(self) -> str:
        return str(self.path)


class Run(_SavedResult):
    @cached_property
    def history(self) -> "pd.DataFrame":
        return pa.Table.from_pylist(self.summary["history"]).to_pandas()

    def _headline(self) -> str:
        return wording.training_verdict(self.summary)

    def _table(self) -> "pd.DataFrame":
        return self.history


class Export(_SavedResult):
    def _headline(self) -> str:
        return wording.export_verdict(self.summary)


class Backtest(_Result):
    def __init__(self, results: Results | None, summary: dict[str, Any]) -> None:
        """A paper session in which no bar closed has a summary alone."""
        self._found, self.summary = results, summary

    @property
    def _results(self) -> Results:
        if self._found is None:
            raise InputError("no bar closed in this session, so it has no tables")
        return self._found

    @cached_property
    def fills(self) -> "pd.DataFrame":
        return self._results.fills_table().to_pandas()

    @cached_property
    def equity(self) -> "pd.DataFrame":
        return self._results.equity_table().to_pandas()

    @cached_property
    def trades(self) -> "pd.DataFrame":
        return self._results.trades_table().to_pandas()

    @cached_property
    def interventions(self) -> "pd.DataFrame":
        return self._results.interventions_table().to_pandas()

    def _headline(self) -> str:
        return wording.backtest_verdict(self.summary)

    def _table(self) -> "pd.DataFrame | None":
        import pandas as pd

        if self._found is None:
            return None
        shown = wording.headline_figures(self.summary) | wording.more_figures(self.summary)
        return pd.DataFrame({"": shown})


class Sweep(_Result):
    def __init__(self, table: pa.Table, summary: dict[str, Any]) -> None:
        self._runs, self.summary = table, summary

    @cached_property
    def results(self) -> "pd.DataFrame":
        return self._runs.to_pandas()

    def _headline(self) -> str:
        return wording.sweep_verdict(self.summary)

    def _table(self) -> "pd.DataFrame":
        shown = [*self.summary["keys"], "sharpe", "net_pnl", "max_drawdown", "trades"]
        return self.results.sort_values("sharpe", ascending=False).head(10)[shown]


class WalkForward(Backtest):
    """Its tables are of the joined test stretches."""

    def __init__(self, results: Results, summary: dict[str, Any], model: Path) -> None:
        super().__init__(results, summary)
        self.model = model

    @cached_property
    def folds(self) -> "pd.DataFrame":
        return pa.Table.from_pylist(self.summary["by_fold"]).to_pandas()

    def _headline(self) -> str:
        return study_wording.walk_verdict(self.summary)


class Tuning(_Result):
    def __init__(self, table: pa.Table, summary: dict[str, Any], model: Path, config: Path) -> None:
        self._trials, self.summary, self.model, self.config = table, summary, model, config

    @cached_property
    def trials(self) -> "pd.DataFrame":
        return self._trials.to_pandas()

    def _headline(self) -> str:
        return study_wording.tuning_verdict(self.summary)

    def _table(self) -> "pd.DataFrame":
        return self.trials
