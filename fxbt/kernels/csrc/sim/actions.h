// The three branches of an action, the greedy choice among them, and the order that it sends.
#pragma once
#include "step.h"

constexpr i32 MAX_URGENCIES = 8;

// The sizes and choices of the branches. A row of Q values is exposures, then orders, then
// urgencies. A branch with a single choice has no Q values: its size here is 0 and its choice is
// entry 0.
struct ActionSpace {
#ifdef KNOWN_URGENCIES
  // Training compiles these in, which spares each simulated action several 64-bit divisions.
  static constexpr i64 levels = KNOWN_LEVELS, orders = KNOWN_ORDERS, urgencies = KNOWN_URGENCIES;
  i64 unread[3];
#else
  i64 levels, orders, urgencies;
#endif
  i64 order_kinds[3];
  i64 offsets_ticks[MAX_URGENCIES];
};

// The index chosen in each branch.
struct Action {
  u8 exposure, order, urgency;
  u8 held;  // the level that this choice was made from
};

// Marks a choice among non-finite Q values. The ledger refuses it.
constexpr u8 NO_EXPOSURE = 255;

FXBT_FN i64 action_count(const ActionSpace& space) {
  return space.levels + space.orders + space.urgencies;
}

// The position that a level stands for. Levels are evenly spaced from fully short to fully long,
// rounded toward zero to whole lots.
FXBT_FN i64 level_lots(const ActionSpace& space, i64 size_lots, i64 level) {
  const i64 flat = space.levels / 2;
  return (level - flat) * size_lots / flat;
}

// The level nearest the position. Walking outward from flat sends ties toward flat.
FXBT_FN i64 held_level(const ActionSpace& space, i64 size_lots, i64 position_lots) {
  const i64 flat = space.levels / 2, side = position_lots < 0 ? -1 : 1;
  // The usual case, which needs no 64-bit division.
  if (size_lots >= flat && magnitude(position_lots) >= size_lots) return flat + side * flat;
  i64 held = flat, held_distance = magnitude(position_lots);
  for (i64 i = 1; i <= flat && held_distance != 0; ++i) {
    const i64 distance = magnitude(position_lots - level_lots(space, size_lots, flat + side * i));
    if (distance < held_distance) held = flat + side * i, held_distance = distance;
  }
  return held;
}

// The order that an action sends. Choosing the held level keeps the position as it is.
FXBT_FN Order order_for(const ActionSpace& space, i64 size_lots, i64 position_lots, Action action) {
  const bool holds = action.exposure == action.held;
  return Order{holds ? position_lots : level_lots(space, size_lots, action.exposure),
               space.order_kinds[action.order], space.offsets_ticks[action.urgency], SIGNAL};
}

// Ties go to the lowest index.
FXBT_FN u8 argmax(const f32* q, i64 count) {
  i32 best = 0;
  f32 most = count ? q[0] : 0.0f;
  for (i32 i = 1; i < i32(count); ++i) best = q[i] > most ? i : best, most = larger(most, q[i]);
  return u8(best);
}

FXBT_FN Action greedy_action(const ActionSpace& space, const f32* q, i64 held) {
  return Action{argmax(q, space.levels), argmax(q + space.levels, space.orders),
                argmax(q + space.levels + space.orders, space.urgencies), u8(held)};
}

// Fills one cell of the table [bars, levels]. The first `hold_bars` bars always hold.
FXBT_FN void select_action(i64 bar, i64 held, const ActionSpace& space, const f32* q_table,
                           i64 hold_bars, f32 min_q_gap, Action* actions, f32* q_gaps) {
  const i64 cell = bar * space.levels + held;
  const f32* q = q_table + cell * action_count(space);
  Action action = greedy_action(space, q, held);
  const f32 q_gap = q[action.exposure] - q[held];
  if (q_gap < min_q_gap || bar < hold_bars) action.exposure = u8(held);
  f32 zero_if_finite = 0.0f;
  for (i64 i = 0; i < action_count(space); ++i) zero_if_finite += q[i] - q[i];
  if (zero_if_finite != 0.0f) action.exposure = NO_EXPOSURE;
  actions[cell] = action;
  q_gaps[cell] = q_gap;
}
