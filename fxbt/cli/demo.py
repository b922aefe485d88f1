"""`fxbt demo`: trains, exports and backtests on a synthetic market with a planted edge."""

import itertools
import logging
from pathlib import Path

import pyarrow.parquet

import fxbt
from fxbt.api.results import Backtest
from fxbt.core.errors import InputError
from fxbt.core.files import make_folder, replacing
from fxbt.core.progress import ProgressCallback
from fxbt.data.synthetic import TICK_SIZE, synthetic_bars
from fxbt.kernels.device import pick_device
from fxbt.report.outputs import REPORT_FILE

TRAINING_BARS, UNSEEN_BARS = 300_000, 100_000
EDGE = 0.1
NOTICE = (
    "This market is SYNTHETIC: one of its columns was planted to predict the next bar. "
    "A profit here shows that the agent learns, and says nothing about real markets."
)
SETTINGS = {
    "instrument": {"symbol": "SYNTHETIC", "tick_size": TICK_SIZE, "multiplier": 2},
    "account": {"max_position": 2},
    "costs": {"fee_per_unit": 0.6, "spread_ticks": 1, "slippage_ticks": 1},
    "features": {"columns": ["signal", "decoy"]},
    "train": {"updates": 1500, "validations": 5},
}

log = logging.getLogger(__name__)


def run_demo(
    out: Path | None, device: str, seed: int, progress: ProgressCallback
) -> tuple[Backtest, Path]:
    """Returns the backtest, and where its report is."""
    device = pick_device(device).name
    if out is None:
        names = (Path("runs", "demo" if n == 1 else f"demo-{n}") for n in itertools.count(1))
        out = next(name for name in names if not name.exists())
    elif out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty; the demo needs a new folder")
    make_folder(out)

    log.info(NOTICE)
    bars = synthetic_bars(TRAINING_BARS + UNSEEN_BARS, seed, EDGE)
    training, unseen = out / "synthetic-train.parquet", out / "synthetic-unseen.parquet"
    with replacing(training, unseen) as drafts:
        pyarrow.parquet.write_table(bars[:TRAINING_BARS], drafts[0])
        pyarrow.parquet.write_table(bars[TRAINING_BARS:], drafts[1])

    log.info("1/3 Training on %s", training)
    run = fxbt.train(
        training,
        out=out / "run",
        settings=SETTINGS,
        device=device,
        seed=seed,
        progress=progress,
    )
    log.info("2/3 Exporting to %s", out / "model.onnx")
    model = fxbt.export(run, out=out / "model.onnx")
    log.info("3/3 Backtesting that file on %s", unseen)
    result = fxbt.backtest(unseen, model=model, out=out / "backtest", device=device)
    return result, out / "backtest" / REPORT_FILE
