// CPU versions of the CUDA entry points, with the same names and arguments and loops for threads.
#pragma once
#include "priorities.h"
#include "replay_buffer.h"
#include "targets.h"

inline void select_actions(const ActionSpace* space, const f32* q, i64 cells, i64 hold_bars,
                           f32 min_q_gap, Action* actions, f32* q_gaps) {
  const ActionSpace own = *space;
  for (i64 bar = 0; bar < cells / own.levels; ++bar)
    for (i64 held = 0; held < own.levels; ++held)
      select_action(bar, held, own, q, hold_bars, min_q_gap, actions, q_gaps);
}

inline void counterfactual_targets(const Terms* terms, const ActionSpace* space, const Bar* bars,
                                   const Book* books, const BarSlot* bar_slots,
                                   const f32* volatility_ticks, i64* fault, const f32* forecasts,
                                   const Objective* objective, const f32* moments, const i64* slots,
                                   i64 rows, const f32* q_t, const f32* q_between,
                                   const f32* q_next, const f32* probabilities_next, f32* targets,
                                   f32* gains, f32* clipped) {
  const TrainingEnv env{terms, space, bars, books, bar_slots, volatility_ticks, fault, forecasts};
  for (i64 row = 0; row < rows; ++row)
    counterfactual_target(row, env, *objective, moments, slots, q_t, q_between, q_next,
                          probabilities_next, targets, gains, clipped);
}

inline void start_episodes(const Terms* terms, const ActionSpace* space, const Bar* bars,
                           const Book* books, const BarSlot* bar_slots, const f32* volatility_ticks,
                           i64* fault, const CollectorConfig* config, const i64* update,
                           i64* table) {
  const TrainingEnv env{terms, space, bars, books, bar_slots, volatility_ticks, fault};
  for (i64 episode = 0; episode < config->episodes; ++episode)
    start_episode(episode, *config, env, *update, table);
}

inline void play_episodes(const Terms* terms, const ActionSpace* space, const Bar* bars,
                          const Book* books, const BarSlot* bar_slots, const f32* volatility_ticks,
                          i64* fault, const CollectorConfig* config, const i64* update,
                          const f32* q, i64* table, Transition* buffer, i64* written, f32* gains) {
  const TrainingEnv env{terms, space, bars, books, bar_slots, volatility_ticks, fault};
  for (i64 episode = 0; episode < config->episodes; ++episode)
    play_step(episode, *config, env, *update, q, table, buffer, written, gains);
}

inline void unroll_transitions(const CollectorConfig* config, const Objective* objective,
                               const ActionSpace* space, const f32* moments, const i64* update,
                               const Transition* buffer, const i64* picks, i64 batch, i64* places,
                               f32* returns, f32* taken) {
  for (i64 sample = 0; sample < batch; ++sample)
    unroll(sample, batch, *config, *objective, *space, moments, *update, buffer, picks, places,
           returns, taken);
}

inline void bootstrap_returns(const Objective* objective, i64 levels, const f32* returns, i64 batch,
                              const f32* q_next, const f32* probabilities_next, f32* targets,
                              f32* clipped) {
  for (i64 sample = 0; sample < batch; ++sample)
    clipped[sample] =
        bootstrap(*objective, levels, returns[sample], returns[batch + sample], sample, q_next,
                  probabilities_next, targets + sample * objective->atoms);
}

inline void draw_noise(i64 seed, const i64* update, i64 count, f32* factors) {
  for (i64 index = 0; index < count; ++index) factors[index] = noise_factor(seed, *update, index);
}

inline void scan_tiles(const i64* tile_sums, i64 tiles, i64* tile_ends, i64* group_ends) {
  for (i64 group = 0; group < group_count(tiles); ++group) {
    i64 end = 0;
    for (i64 tile = group * GROUP_TILES; tile < smaller(tiles, (group + 1) * GROUP_TILES); ++tile)
      tile_ends[tile] = end += tile_sums[tile];
    group_ends[group] = end;
  }
}

inline void scan_groups(i64 groups, i64* group_ends) {
  for (i64 group = 1; group < groups; ++group) group_ends[group] += group_ends[group - 1];
}

inline void draw_slots(const i32* priorities, const i64* tile_ends, i64 tiles,
                       const i64* group_ends, i64 seed, const i64* update, i64 batch, i64* slots) {
  for (i64 index = 0; index < batch; ++index)
    slots[index] = draw_slot(index, batch, seed, *update, priorities, tile_ends, tiles, group_ends);
}

inline void weigh_draws(const i32* priorities, const i64* slots, i64 batch, const f32* beta,
                        f32* weights) {
  i32 lowest = priorities[slots[0]];
  for (i64 i = 1; i < batch; ++i) lowest = smaller(lowest, priorities[slots[i]]);
  for (i64 i = 0; i < batch; ++i)
    weights[i] = importance_weight(priorities[slots[i]], lowest, *beta);
}

inline void update_priorities(const i64* slots, const f32* errors, i64 batch, f32 exponent,
                              i32* priorities, i64* tile_sums, i64* refused) {
  for (i64 index = 0; index < batch; ++index) {
    if (!is_valid_error(errors[index])) {
      ++*refused;
    } else if (is_last_draw_of_slot(slots, index, batch)) {
      const i32 priority = priority_of(errors[index], exponent);
      tile_sums[slots[index] / TILE_SLOTS] += i64(priority) - priorities[slots[index]];
      priorities[slots[index]] = priority;
    }
  }
}
