// The CUDA entry point that turns Q values into a table of actions.
#include "actions.h"

// One thread for each bar and held level.
extern "C" __global__ void select_actions(const ActionSpace* space, const f32* q, i64 cells,
                                          i64 hold_bars, f32 min_q_gap, Action* actions,
                                          f32* q_gaps) {
  const i64 cell = thread_index();
  if (cell < cells)
    select_action(cell / space->levels, cell % space->levels, *space, q, hold_bars, min_q_gap,
                  actions, q_gaps);
}
