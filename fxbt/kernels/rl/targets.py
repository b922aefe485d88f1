"""Counterfactual targets: one sampled bar gives a target for every action from every held level."""

import numpy as np

from fxbt.core.arrays import Buffer
from fxbt.kernels.rl.env import TrainingEnv
from fxbt.kernels.shapes import require_shape


def counterfactual_targets(
    env: TrainingEnv,
    slots: Buffer,
    q_t: Buffer,
    q_between: Buffer,
    q_next: Buffer,
    probabilities_next: Buffer,
) -> tuple[Buffer, Buffer, Buffer]:
    """Targets [batch, levels, actions, atoms], and for each the first gain and the clipped mass.

    targets.h explains the inputs. Each slot must have `train.steps` strides after it.
    """
    device, settings, space = env.device, env.settings, env.space
    batch, levels, atoms = len(slots), space.levels, settings.network.atoms
    cells = batch, levels, space.size
    require_shape("q_t", q_t, *cells)
    require_shape("q_between", q_between, batch, settings.train.steps - 1, levels, space.size)
    require_shape("q_next", q_next, batch, levels, levels)
    require_shape("probabilities_next", probabilities_next, batch, levels, levels, atoms)
    targets = device.empty((*cells, atoms), np.float32)
    gains, clipped = device.empty(cells, np.float32), device.empty(cells, np.float32)
    rows = batch * levels * space.size
    device.launch(
        "counterfactual_targets",
        *(*env.arguments, env.forecasts, env.objective, env.moments, slots, rows),
        *(q_t, q_between, q_next, probabilities_next, targets, gains, clipped),
        threads=rows,
        constants=env.constants,
    )
    return targets, gains, clipped
