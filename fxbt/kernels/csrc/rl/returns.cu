// The simulator's part of a fused update: it runs every action and sums the rewards.
#include "targets.h"
#include "team.h"

// Without books, CUDA compiles away the code that walks one.
#ifndef HAS_BOOKS
#define HAS_BOOKS true
#endif

// Computes the n-step return of each sampled bar, held level and action. `cells_next` gets the
// sample and level to bootstrap from. `q` is [steps, batch, levels, actions]. A thread takes one
// level or all, as `thread_levels` says.
FXBT_KERNEL void counterfactual_returns(const Terms* terms, const ActionSpace* space,
                                        const Bar* bars, const Book* books,
                                        const BarSlot* bar_slots, const f32* volatility_ticks,
                                        i64* fault, const f32* forecasts,
                                        const Objective* objective, const f32* moments,
                                        const i64* slots, i64 rows, i64 thread_levels, const f32* q,
                                        f32* gains, f32* rewards, i32* cells_next) {
  const TrainingEnv env{
      terms, space,    bars, HAS_BOOKS ? books : nullptr, bar_slots, volatility_ticks,
      fault, forecasts};
  const u32 levels = u32(space->levels), actions = u32(action_count(*space));
  const u32 shares = levels / u32(thread_levels);
  for_threads(rows / thread_levels, [&](u32 index) {
    const u32 action = index % actions, sample = index / actions / shares;
    const i64 slot = slots[sample];
    // These are far apart in memory, and would otherwise be waited for one after another.
    prefetch(bars + slot), prefetch(bars + slot + 1), prefetch(&bars[slot + 1].contract);
    prefetch(&bars[slot + objective->stride_bars].close_ticks), prefetch(volatility_ticks + slot);
    if (objective->forecast_share != 0.0) prefetch(forecasts + slot);
    const f32* own = q + sample * levels * actions;
#pragma unroll 1
    for (u32 level = index / actions % shares; level < levels; level += shares) {
      const Return earned = counterfactual_return(env, *objective, moments, slot, level, action,
                                                  own, own + rows, rows);
      const u32 row = (sample * levels + level) * actions + action;
      gains[row] = earned.first_gain;
      rewards[row] = earned.reward;
      cells_next[row] = i32(sample * levels + earned.held);
    }
  });
}
