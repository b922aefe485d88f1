#include "targets.h"

// One thread for each sampled bar, held level and action.
extern "C" __global__ void counterfactual_targets(
    const Terms* terms, const ActionSpace* space, const Support* support, const Bar* bars,
    const Book* books, i64 book_count, const f32* volatility_ticks, const i64* slots, i64 rows,
    const f32* q_t, const f32* q_next, const f32* probabilities_next, f32* targets, i64* fault) {
  const i64 row = thread_index();
  if (row < rows)
    counterfactual_target(row, *terms, *space, *support, bars, book_count ? books : nullptr,
                          volatility_ticks, slots, q_t, q_next, probabilities_next, targets, fault);
}
