// The CUDA entry point of targets.h.
#include "targets.h"

// One thread for each sampled bar, held level and action.
FXBT_KERNEL void counterfactual_targets(
    const Terms* terms, const ActionSpace* space, const Bar* bars, const Book* books,
    const BarSlot* bar_slots, const f32* volatility_ticks, i64* fault, const f32* forecasts,
    const Objective* objective, const f32* moments, const i64* slots, i64 rows, const f32* q_t,
    const f32* q_between, const f32* q_next, const f32* probabilities_next, f32* targets,
    f32* gains, f32* clipped) {
  const TrainingEnv env{terms, space, bars, books, bar_slots, volatility_ticks, fault, forecasts};
  const i64 row = thread_index();
  if (row < rows)
    counterfactual_target(row, env, *objective, moments, slots, q_t, q_between, q_next,
                          probabilities_next, targets, gains, clipped);
}
