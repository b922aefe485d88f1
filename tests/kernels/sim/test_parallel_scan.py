"""The parallel scan of an agent's backtest, against the sequential scan."""

import numpy as np
import pytest

from fxbt.core.errors import InputError
from fxbt.data.market import BarSeries
from fxbt.engine.account import account_records
from fxbt.engine.alignment import batch_of
from fxbt.kernels.device import Cpu
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.kernels.sim.backtest import SEGMENT_ROWS, Backtester
from tests.helpers import make_context, make_settings, make_table, random_bars

COSTS = {
    "fee_per_unit": 0.1,
    "fee_rate": 0.0003,
    "maker_fee_rate": -0.0001,
    "spread_ticks": 1,
    "slippage_ticks": 0.5,
}


def run_scan(device, in_parallel, settings, bars, script, cuts=()):
    """Returns each batch's records and the final legs as bytes, and the kernels launched."""
    contexts, launched, launch = [make_context(settings)], set(), device.launch
    account, found = Backtester(device, *account_records(contexts)), []
    account.scans_in_parallel = in_parallel
    device.launch = lambda kernel, *a, **k: launched.add(kernel) or launch(kernel, *a, **k)
    space = ActionSpace(script.shape[1], ("ioc", "market", "limit"), (0, 1, 3))
    for part, choices in zip(np.split(bars, cuts), np.split(script, cuts), strict=True):
        batch = batch_of(contexts, [BarSeries(part, {})])
        result = account.advance(batch, [make_table(device, space, choices)])
        records = vars(result) | result.marks
        found.append({name: records[name].tobytes() for name in records if name != "marks"})
    device.launch = launch
    return found, account.legs().tobytes(), launched


def random_script(random, count, levels, activity, lowest=0):
    script = random.integers([lowest, 0, 0], [levels, 3, 3], (count, levels, 3))
    holds = random.random((count, levels)) > activity
    script[..., 0] = np.where(holds, np.arange(levels), script[..., 0])
    return script


@pytest.mark.parametrize(("levels", "max_lots"), [(3, 1), (5, 2), (5, 7), (9, 2), (9, 100)])
@pytest.mark.parametrize("activity", [0, 0.002, 0.05, 1])
@pytest.mark.parametrize("is_long_only", [False, True], ids=["any side", "one long trip"])
def test_every_record_has_the_same_bits(device, levels, max_lots, activity, is_long_only):
    random, count = np.random.default_rng(levels * max_lots), 5000
    settings = make_settings(account={"max_position": max_lots}, costs=COSTS)
    bars = random_bars(random, count, rolls=40)
    lowest = levels // 2 + 1 if is_long_only else 0
    script = random_script(random, count, levels, activity, lowest)
    script[-9:] = [levels // 2, 1, 0]
    cuts = np.cumsum([1, SEGMENT_ROWS, SEGMENT_ROWS + 1, 3000])
    *expected, _ = run_scan(Cpu(), False, settings, bars, script, cuts)
    *found, launched = run_scan(device, True, settings, bars, script, cuts)
    assert "backtest_rows" not in launched
    assert found == expected


def test_a_bad_action_matters_only_on_the_path(device):
    random, settings = np.random.default_rng(0), make_settings()
    bars, script = random_bars(random, 500), random_script(random, 500, 3, activity=0)
    script[300, 0, 0] = 200
    assert "backtest_rows" not in run_scan(device, True, settings, bars, script)[2]
    script[300, 1, 0] = 200
    when = np.datetime64(int(bars["open_ns"][300]), "ns").astype("M8[s]")
    with pytest.raises(InputError, match=f"{when}Z, the strategy gave no valid action"):
        run_scan(device, True, settings, bars, script)


def test_a_total_that_overflows_across_segments_is_refused_at_the_same_bar(device):
    random, settings = np.random.default_rng(0), make_settings(account={"max_position": 2**20})
    bars, messages = random_bars(random, 5000, start_ticks=2**29), set()
    for place, in_parallel in ((Cpu(), False), (device, True)):
        with pytest.raises(InputError, match="overflow") as raised:
            run_scan(
                place,
                in_parallel,
                settings,
                bars,
                random_script(np.random.default_rng(1), 5000, 3, 1),
            )
        messages.add(str(raised.value))
    assert len(messages) == 1


@pytest.mark.parametrize(
    "sections",
    [
        {"risk": {"stop_ticks": 3}},
        {"risk": {"max_drawdown": 0.5}},
        {"costs": {"funding_long_rate": 1}},
        {"costs": {"max_volume_share": 0.01}},
    ],
    ids=str,
)
def test_a_rule_that_depends_on_the_path_keeps_the_scan_sequential(sections):
    random = np.random.default_rng(0)
    bars, script = random_bars(random, 100), random_script(random, 100, 3, 1)
    assert run_scan(Cpu(), True, make_settings(**sections), bars, script)[2] == {"backtest_rows"}
