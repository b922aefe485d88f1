"""From a user's arguments to a finished run: its data, its record, its trainer and its report."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from fxbt.api.request import (
    Configs,
    MarketRequest,
    PathName,
    Symbols,
    Values,
    listed,
    warn,
)
from fxbt.api.results import Run
from fxbt.configs.layers import Layer, resolve_partial, setting_types, user_layer, value_of
from fxbt.core.files import write_bytes
from fxbt.data.features.pipeline import input_columns
from fxbt.data.market import BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.kernels.device import Device, pick_device
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.report.folder import REPORT_FILE
from fxbt.report.page import training_page
from fxbt.train import run_folder
from fxbt.train.dataset import series_sha256, split
from fxbt.train.profiles import buffer_size, memory_advice, profile_of, with_profile
from fxbt.train.run_folder import RunManifest

if TYPE_CHECKING:
    from fxbt.train.trainer import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainRequest:
    """What to train on, as the user gave it."""

    data: Any
    instruments: list[str]
    layer: Layer
    start: str | None
    end: str | None

    def resuming(self, earlier: RunManifest) -> "TrainRequest":
        """What is not given again is as it was, even where a later fxbt has other defaults."""
        layer = earlier.layer | self.layer
        return TrainRequest(
            self.data,
            self.instruments or earlier.instruments,
            layer,
            self.start or earlier.start,
            self.end or earlier.end,
        )


def train(
    data: Any,
    *,
    out: PathName,
    instrument: Symbols = None,
    config: Configs = (),
    settings: Values = None,
    start: str | None = None,
    end: str | None = None,
    device: str = "auto",
    seed: int | None = None,
    resume: bool = False,
    _on_progress: Callable[["Progress"], None] = lambda _: None,
) -> Run:
    """Train an agent on `data` and save it in the folder `out`, or go on with the run there."""
    seeded = {**(settings or {}), **({} if seed is None else {"train.seed": seed})}
    layer, place = user_layer(listed(config), seeded), pick_device(device)
    order = TrainRequest(data, listed(instrument), layer, start, end)
    return run_training(order, Path(out).expanduser(), place, resume, _on_progress)


def run_training(
    order: TrainRequest,
    folder: Path,
    device: Device,
    resume: bool,
    on_progress: Callable[["Progress"], None],
) -> Run:
    if earlier := run_folder.earlier_manifest(folder, resume):
        order = order.resuming(earlier)
    order = replace(order, layer=with_profile(order.layer, profile_of(device)))
    request = MarketRequest(
        order.data, None, order.instruments, order.layer, order.start, order.end
    )
    with memory_advice(device):
        contexts, series, warnings = read_markets(request)
        if (train := contexts[0].settings.train).targets == "experienced":
            # Free memory will differ by the time of a resume, and the buffer must not.
            size = 0 if train.buffer or not earlier else earlier.learning["train.buffer"]
            sized = {"train.buffer": size or buffer_size(train, device)}
            contexts = [context.with_settings(sized) for context in contexts]
        dataset, record = split(contexts, series), _record(order, contexts, series, device)
        warnings = request.announce(contexts) + warn(warnings + dataset.warnings)
        with run_folder.locked(folder):
            # Read again, as another process may have been here since.
            earlier = run_folder.earlier_manifest(folder, resume)
            if earlier and (folder / run_folder.CHECKPOINT_FILE).exists():
                warnings += warn(run_folder.differences(earlier, record, folder))
            else:
                run_folder.write_json(folder / run_folder.MANIFEST_FILE, record)

            from fxbt.train.trainer import Trainer

            trainer = Trainer(dataset, device, folder, warnings)
            done = f"from update {trainer.trainer_state.update:,} " * bool(
                trainer.trainer_state.update
            )
            log.info("Training %son %s, with the profile %s.", done, device.name, train.profile)
            trainer.run(on_progress)
            summary, exposures = trainer.summary(), ActionSpace.of(dataset.settings).exposures
            page = training_page(
                summary, msgspec.to_builtins(trainer.trainer_state.readings), contexts, exposures
            )
            write_bytes(folder / REPORT_FILE, page.encode(errors="replace"))
    warn(summary["warnings"][len(warnings) :])
    return Run(folder, summary)


def read_markets(
    request: MarketRequest,
) -> tuple[list[InstrumentContext], list[BarSeries], list[str]]:
    layers = request.layers()
    with ExitStack() as stack:
        market_feeds = request.open(
            stack, layers, [input_columns(resolve_partial(x).features) for x in layers]
        )
        common = [
            c
            for c in market_feeds[0].feed.columns
            if all(c in d.feed.columns for d in market_feeds)
        ]
        contexts = [market_feed.context.with_resolved_auto(common) for market_feed in market_feeds]
        series = [
            replace(market_feed, columns=input_columns(context.settings.features)).series()
            for market_feed, context in zip(market_feeds, contexts, strict=True)
        ]
    for context, chunk in zip(contexts, series, strict=True):
        context.require_volume(bool(chunk.bars["volume"].any()))
    return (
        contexts,
        series,
        [warning for market_feed in market_feeds for warning in market_feed.feed.warnings],
    )


def _record(
    order: TrainRequest,
    contexts: Sequence[InstrumentContext],
    series: Sequence[BarSeries],
    device: Device,
) -> RunManifest:
    settings = {
        h.settings.instrument.symbol: {key: value_of(h.settings, key) for key in setting_types()}
        for h in contexts
    }
    columns = input_columns(contexts[0].settings.features)
    return RunManifest(
        run_folder.RUN_VERSION,
        order.layer,
        order.instruments,
        order.start and str(order.start),
        order.end and str(order.end),
        msgspec.json.decode(msgspec.json.encode(settings)),  # as it will be read back
        {
            h.settings.instrument.symbol: series_sha256(chunk, columns)
            for h, chunk in zip(contexts, series, strict=True)
        },
        run_folder.environment(device.name),
    )
