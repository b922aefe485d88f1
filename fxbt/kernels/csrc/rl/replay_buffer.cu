// The CUDA entry points of replay_buffer.h, with a thread for each episode or sample.
#include "replay_buffer.h"

FXBT_KERNEL void start_episodes(const Terms* terms, const ActionSpace* space, const Bar* bars,
                                const Book* books, const BarSlot* bar_slots,
                                const f32* volatility_ticks, i64* fault,
                                const CollectorConfig* config, const i64* update, i64* table) {
  const TrainingEnv env{terms, space, bars, books, bar_slots, volatility_ticks, fault};
  const i64 episode = thread_index();
  if (episode < config->episodes) start_episode(episode, *config, env, *update, table);
}

FXBT_KERNEL void play_episodes(const Terms* terms, const ActionSpace* space, const Bar* bars,
                               const Book* books, const BarSlot* bar_slots,
                               const f32* volatility_ticks, i64* fault,
                               const CollectorConfig* config, const i64* update, const f32* q,
                               i64* table, Transition* buffer, i64* written, f32* gains) {
  const TrainingEnv env{terms, space, bars, books, bar_slots, volatility_ticks, fault};
  const i64 episode = thread_index();
  if (episode < config->episodes)
    play_step(episode, *config, env, *update, q, table, buffer, written, gains);
}

FXBT_KERNEL void unroll_transitions(const CollectorConfig* config, const Objective* objective,
                                    const ActionSpace* space, const f32* moments, const i64* update,
                                    const Transition* buffer, const i64* picks, i64 batch,
                                    i64* places, f32* returns, f32* taken) {
  const i64 sample = thread_index();
  if (sample < batch)
    unroll(sample, batch, *config, *objective, *space, moments, *update, buffer, picks, places,
           returns, taken);
}

FXBT_KERNEL void bootstrap_returns(const Objective* objective, i64 levels, const f32* returns,
                                   i64 batch, const f32* q_next, const f32* probabilities_next,
                                   f32* targets, f32* clipped) {
  const i64 sample = thread_index();
  if (sample < batch)
    clipped[sample] =
        bootstrap(*objective, levels, returns[sample], returns[batch + sample], sample, q_next,
                  probabilities_next, targets + sample * objective->atoms);
}
