#include "walk.h"

// Each bar depends on the one before, so one thread walks the path.

extern "C" __global__ void walk_targets(const Terms* terms, const Bar* bars, i64 count,
                                        const i64* target_lots, Walk* walk, Mark* marks,
                                        Fill* fills) {
  if (thread_index() == 0) walk_target_lots(*terms, bars, count, target_lots, *walk, marks, fills);
}

extern "C" __global__ void walk_table(const Terms* terms, const ActionSpace* space,
                                      const Bar* bars, i64 count, const Action* table, Walk* walk,
                                      Mark* marks, Fill* fills, Action* chosen) {
  if (thread_index() == 0)
    walk_action_table(*terms, *space, bars, count, table, *walk, marks, fills, chosen);
}
