"""The training loop, which keeps the weights that backtest best on held-out bars."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from msgspec.structs import replace

from fxbt.data.rows import iso
from fxbt.engine.account import Holding, account_records
from fxbt.engine.schedule import batch_of
from fxbt.engine.summary import outcome
from fxbt.engine.wire import MAX_CHUNK_BARS
from fxbt.export.runtimes import make_runtime
from fxbt.files import write_bytes
from fxbt.kernels.actions import select_actions
from fxbt.kernels.device import Device
from fxbt.kernels.scan import Backtester
from fxbt.model.bundle import Model, save_run
from fxbt.train.dataset import Dataset, Part
from fxbt.train.graphs import Graphed
from fxbt.train.learner import Learner

LOG_FILE = "training.json"
LOG_VERSION = 1
REPORT_EVERY_UPDATES = 100
SAMPLE_BARS = 512


@dataclass(frozen=True)
class Validation:
    update: int
    loss: float
    net_pnl: float
    fills: int
    t_statistic: float  # the profit in standard errors


@dataclass(frozen=True)
class Progress:
    update: int
    updates: int
    updates_per_s: float
    loss: float
    latest: Validation | None


def fit(
    dataset: Dataset,
    holding: Holding,
    device: Device,
    run: Path,
    warnings: list[str],
    on_progress: Callable[[Progress], None],
) -> dict[str, Any]:
    """Train into the folder `run`, and return the summary that is also saved there."""
    settings = holding.settings
    train, training, held_out = settings.train, dataset.training, dataset.validation
    learner = Learner(
        device, settings, training.series, dataset.training_inputs(), training.volatility_ticks
    )
    update = Graphed(learner.update) if device.name == "cuda" else learner.update
    count = min(train.validations, train.updates)
    validate_at = {train.updates * (index + 1) // count for index in range(count)}
    sample = held_out.features[:: -(-len(held_out.bars) // SAMPLE_BARS)].copy()

    validations: list[Validation] = []
    summary: dict[str, Any] = {}
    learning_s, started_s = 0.0, time.perf_counter()
    for done in range(1, train.updates + 1):
        update()
        if done % REPORT_EVERY_UPDATES and done not in validate_at:
            continue
        loss = learner.mean_loss()
        learning_s += time.perf_counter() - started_s
        if done in validate_at:
            # The target network is an average of recent weights, and steadier than the latest.
            weights = learner.target.frozen(dataset.input_mean, dataset.input_scale)
            model = Model(settings, weights, replace(dataset.seen, update=done), sample)
            validations.append(Validation(done, loss, *_backtest(model, held_out, holding, device)))
            # On a tie the later weights win: they have learned more.
            best = max(reversed(validations), key=lambda validation: validation.net_pnl)
            if best.update == done:
                save_run(model, run)
            summary = {
                "version": LOG_VERSION,
                "outcome": outcome(best.fills, best.net_pnl),
                "beats_luck": best.t_statistic > _luck(len(validations)),
                "device": device.name,
                "updates": done,
                "finished": done == train.updates,
                "updates_per_s": done / learning_s,
                "training": _describe(training),
                "validation": _describe(held_out),
                "best": asdict(best),
                "history": list(map(asdict, validations)),
                "warnings": warnings,
            }
            write_bytes(run / LOG_FILE, json.dumps(summary, indent=2).encode() + b"\n")
        latest = validations[-1] if validations else None
        on_progress(Progress(done, train.updates, done / learning_s, loss, latest))
        started_s = time.perf_counter()
    return summary


def _backtest(
    model: Model, part: Part, holding: Holding, device: Device
) -> tuple[float, int, float]:
    """By the same kernels as `fxbt backtest`, on features that are already made."""
    settings = model.settings
    runtime = make_runtime("native", model, device)
    account = Backtester(device, *account_records([holding]))
    fills, equity = 0, []
    for first in range(0, len(part.bars), MAX_CHUNK_BARS):
        chunk = slice(first, first + MAX_CHUNK_BARS)
        q = runtime(part.features[chunk])
        table = select_actions(device, model.space, q, settings.policy.min_q_gap)
        steps = account.advance(batch_of([holding], [part.series[chunk]]), [table])
        fills += len(steps.fills)
        equity.append(steps.marks["equity"])
    curve = np.concatenate(equity)
    net_pnl, error = float(curve[-1] - curve[0]), float(np.linalg.norm(np.diff(curve)))
    return net_pnl, fills, net_pnl / error if error else 0.0


def _luck(tried: int) -> float:
    """With no edge, the best of `tried` t-statistics passes this at most 1 time in 20."""
    return NormalDist().inv_cdf(1 - 0.05 / tried)


def _describe(part: Part) -> dict[str, Any]:
    bars = part.bars
    return {"start": iso(bars["open_ns"][0]), "end": iso(bars["close_ns"][-1]), "bars": len(bars)}
