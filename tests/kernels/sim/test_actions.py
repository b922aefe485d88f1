import numpy as np
import pytest

from fxbt.kernels.records import ACTION
from fxbt.kernels.sim.actions import ActionSpace, select_actions
from tests.helpers import make_settings
from tests.kernels import references

FULL = ActionSpace(5, ("market", "limit", "ioc"), (0, 2, 4))
SPACES = [FULL, ActionSpace(3, ("market",), (0,)), ActionSpace(9, ("limit",), (0, 1))]


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("bars", [1, 43, 257])
@pytest.mark.parametrize(("min_q_gap", "hold_bars"), [(0.0, 0), (0.5, 3), (0.2, 0)])
def test_selection_matches_numpy(device, space, bars, min_q_gap, hold_bars):
    # Few distinct values, so that ties and gaps of exactly min_q_gap are common.
    q = np.random.default_rng(bars).integers(-4, 5, (bars, space.levels, space.size)) / 4
    table = select_actions(device, space, device.upload(q.astype("f4")), min_q_gap, hold_bars)

    actions, gaps = [], []
    for t, held in np.ndindex(bars, space.levels):
        exposure, order, urgency = references.greedy(space, q[t, held])
        gaps.append(q[t, held, exposure] - q[t, held, held])
        holds = gaps[-1] < min_q_gap or t < hold_bars
        actions.append((held if holds else exposure, order, urgency, held))
    assert device.download(table.actions, ACTION).tolist() == actions
    assert device.download(table.q_gaps).reshape(-1).tolist() == gaps


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_value_gives_no_action(device, bad):
    q = np.zeros((1, 5, 11), np.float32)
    q[0, 2, 9] = bad
    table = select_actions(device, FULL, device.upload(q))
    assert device.download(table.actions, ACTION)["exposure"].tolist() == [0, 0, 255, 0, 0]


def test_a_wrong_shape_never_reaches_the_kernel(device):
    with pytest.raises(ValueError, match="shape"):
        select_actions(device, FULL, device.upload(np.zeros((4, 5, 10), np.float32)))


@pytest.mark.parametrize(
    ("max_position", "actions", "branches"),
    [
        (1, {}, (3, 3, 3)),
        (2, {}, (5, 3, 3)),
        (3, {"levels": 9}, (7, 3, 3)),
        (2, {"orders": ["market"]}, (5, 0, 0)),
        (2, {"orders": ["limit"]}, (5, 0, 3)),
    ],
)
def test_branches_shrink_to_the_choices_that_differ(max_position, actions, branches):
    settings = make_settings(account={"max_position": max_position}, actions=actions)
    assert ActionSpace.of(settings).branches == branches
