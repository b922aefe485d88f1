"""Backtests a model on the held-out bars, and chooses which weights to keep."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from msgspec import field

from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.backtest import Strategy, run_backtest
from fxbt.export.runtimes import reference_runtime
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.sim.actions import ActionTable, select_actions
from fxbt.model.artifact import Model
from fxbt.train.dataset import DatasetPart
from fxbt.train.summary import ValidationFigures

SEGMENTS = 100
COLLAPSED_SHARE = 0.98


class ValidationResult(ValidationFigures, frozen=True):
    """A validation's figures, with the detail that a checkpoint keeps and a summary leaves out."""

    level_shares: list[float]  # of bars, by the exposure held
    # The profit in each of SEGMENTS equal parts of the span, for comparing two validations.
    segment_pnls: list[float] = field(name="stretch_pnls")

    def figures(self) -> ValidationFigures:
        return ValidationFigures(self.update, self.loss, self.net_pnl, self.fills, self.t_statistic)


class _PrecomputedAgent(Strategy):
    """A strategy that runs the model on features that have already been computed."""

    def __init__(self, model: Model, device: Device, part: DatasetPart) -> None:
        self._model, self._device, self._features = model, device, part.features
        self._runtime = reference_runtime(model, device)

    def decide(self, chunk: BarSeries) -> ActionTable:
        q = self._runtime(self._features[: len(chunk)])
        self._features = self._features[len(chunk) :]
        model = self._model
        return select_actions(self._device, model.space, q, model.settings.policy.min_q_gap)


def backtest(
    model: Model, parts: Sequence[DatasetPart], device: Device, loss: float
) -> ValidationResult:
    """Backtests the model on `parts`, with the same kernels as `fxbt backtest`.

    The network runs on `device`. Any risk rule may be on, so the CPU keeps the account.
    """
    history = run_backtest(
        [part.context for part in parts],
        [part.series.split(CHUNK_BARS) for part in parts],
        [_PrecomputedAgent(model, device, part) for part in parts],
        Cpu(),
    )
    pnls = np.diff(history.equity)
    held = np.concatenate([leg.chosen["held"] for leg in history.legs])
    net_pnl, error = float(history.equity[-1] - history.equity[0]), float(np.linalg.norm(pnls))
    return ValidationResult(
        model.provenance.update,
        loss,
        net_pnl,
        len(history.fills),
        net_pnl / error if error else 0.0,
        (np.bincount(held, minlength=model.space.levels) / len(held)).tolist(),
        [float(segment.sum()) for segment in np.array_split(pnls, SEGMENTS)],
    )


def kept_validation(results: Sequence[ValidationResult]) -> ValidationResult:
    """Picks the latest validation that is within a standard error of the most profitable.

    The latest has learned the most. Simply taking the most profitable would let the noise of one
    span choose.
    """
    richest = max(results, key=lambda result: result.net_pnl)

    def is_as_good(result: ValidationResult) -> bool:
        shortfalls = np.subtract(richest.segment_pnls, result.segment_pnls)
        return bool(shortfalls.sum() <= np.linalg.norm(shortfalls - shortfalls.mean()))

    return next(result for result in reversed(results) if is_as_good(result))


def beats_luck(result: ValidationResult, tried: int) -> bool:
    """Whether the profit is significant, given that it is the best of `tried` validations.

    With no edge, the best of that many t-statistics passes at most 1 time in 20.
    """
    return result.t_statistic > NormalDist().inv_cdf(1 - 0.05 / tried)


def collapse_warnings(result: ValidationResult, exposures: Sequence[float]) -> list[str]:
    """Warns if the agent held one exposure on nearly every bar."""
    return [
        f"the agent collapsed to one action: it held an exposure of {exposure:g} on {share:.0%} "
        "of the held-out bars"
        for exposure, share in zip(exposures, result.level_shares, strict=True)
        if share >= COLLAPSED_SHARE
    ]
