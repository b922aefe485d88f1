"""Backtests a model on the held-out bars, and chooses which weights to keep."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from msgspec import field

from fxbt.core.arrays import Ints
from fxbt.data.market import CHUNK_BARS, BarSeries
from fxbt.engine.backtest import Strategy, run_backtest
from fxbt.export.runtimes import reference_runtime
from fxbt.export.verify import Runtime
from fxbt.kernels.device import Cpu, Device
from fxbt.kernels.sim.actions import ActionTable, select_actions
from fxbt.model.artifact import Model
from fxbt.train.dataset import DatasetPart
from fxbt.train.summary import ShareFigures, ValidationFigures

SEGMENTS = 100
COLLAPSED_SHARE = 0.98


class ValidationResult(ValidationFigures, frozen=True):
    """A validation's figures, with the detail that a checkpoint keeps and a summary leaves out."""

    level_shares: list[float]  # of bars, by the exposure held
    # The profit in each of SEGMENTS equal parts of the span, for comparing two validations.
    segment_pnls: list[float] = field(name="stretch_pnls")
    # For a committee: the share that was chosen, and what each one earned.
    forecast_share: float | None = None
    shares: list[ShareFigures] = field(default_factory=list)

    def figures(self) -> ValidationFigures:
        return ValidationFigures(self.update, self.loss, self.net_pnl, self.fills, self.t_statistic)


class _PrecomputedAgent(Strategy):
    """Runs models in turn, on features that have already been computed.

    Each model but the first takes over at one of `starts`.
    """

    def __init__(
        self,
        models: Sequence[Model],
        runtimes: Sequence[Runtime],
        device: Device,
        part: DatasetPart,
        starts: Ints,
    ) -> None:
        self._model, self._runtimes, self._device = models[0], runtimes, device
        self._features, self._starts, self._done = part.features, starts, 0

    def decide(self, chunk: BarSeries) -> ActionTable:
        features, model = self._features[self._done :][: len(chunk)], self._model
        pieces = np.split(features, (self._starts - self._done).clip(0))
        self._done += len(chunk)
        turns = zip(self._runtimes, pieces, strict=True)
        q = self._device.join([runtime(piece) for runtime, piece in turns if len(piece)])
        return select_actions(self._device, model.space, q, model.settings.policy.min_q_gap)


def backtest(
    models: Sequence[Model],
    parts: Sequence[DatasetPart],
    device: Device,
    loss: float,
    starts: Sequence[Ints] = (),
) -> ValidationResult:
    """Backtests models on `parts`, with the same kernels as `fxbt backtest`.

    Of several models, `starts` has for each part the bars at which the later ones take over. The
    networks run on `device`. Any risk rule may be on, so the CPU keeps the account.
    """
    model, agents = models[0], list[Strategy]()
    runtimes = [reference_runtime(each, device) for each in models]
    for part, own in zip(parts, starts or [np.zeros(0, np.int64)] * len(parts), strict=True):
        if agents and not model.is_native:  # it has a state, which is one instrument's
            runtimes = [reference_runtime(each, device) for each in models]
        agents.append(_PrecomputedAgent(models, runtimes, device, part, own))
    # Each chunk waits for a GPU, which other workers may be using, so there the chunks are long.
    chunk_bars = CHUNK_BARS * (16 if device.name == "cuda" and model.is_native else 1)
    streams = [part.series.split(chunk_bars) for part in parts]
    history = run_backtest([part.context for part in parts], streams, agents, Cpu())
    equity, risk = history.equity, model.settings.risk
    pnls, net_pnl = np.diff(equity), float(equity[-1] - equity[0])
    earned = net_pnl
    if (
        len(models) > 1
        and (risk.portfolio_volatility or risk.target_volatility)
        and equity.min() > 0
    ):
        # Positions grow with the account, so its richest years would drown the rest.
        pnls *= equity[0] / equity[:-1]
        earned = float(pnls.sum())
    held = np.concatenate([leg.chosen["held"] for leg in history.legs])
    error = float(np.linalg.norm(pnls))
    return ValidationResult(
        model.provenance.update,
        loss,
        net_pnl,
        len(history.fills),
        earned / error if error else 0.0,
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
