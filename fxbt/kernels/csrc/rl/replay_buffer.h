// Experience replay: plays episodes, stores their transitions, and builds n-step returns from them.
//
// Each step of collection writes one row of the buffer, with a column for each episode. So the
// transition that follows another is one row further on, and no two threads share an entry.
#pragma once
#include "random.h"
#include "rewards.h"

// One step of one episode, as the replay buffer stores it.
struct Transition {
  i32 slot;
  f32 gain, exposure;
  Action action;
  u8 held_next;
  u8 is_last;    // the episode ran out of time or of bars
  u8 is_random;  // the action was not the network's
};

// How episodes are played. The buffer is [rows, episodes], and `exploration` is the chance of a
// random action.
struct CollectorConfig {
  i64 episodes, rows, episode_bars, bar_count, seed;
  f64 exploration;
};

// The rows of an episodes' table, [EPISODE_FIELDS, episodes]. All zeros is the start.
enum EpisodeField : i64 { SLOT, HELD, POSITION_LOTS, BARS_LEFT, EPISODE_FIELDS };

FXBT_FN i64 random_below(u32 word, i64 count) { return i64(u64(word) * u64(count) >> 32); }

// Restarts an episode at a random bar and level, if it has ended.
FXBT_FN void start_episode(i64 episode, const CollectorConfig& config, const TrainingEnv& env,
                           i64 update, i64* table) {
  auto field = [&](EpisodeField name) -> i64& { return table[name * config.episodes + episode]; };
  if (field(BARS_LEFT) > 0) return;
  const Words words = random_words(config.seed, START_STREAM, update, episode);
  i64 slot = random_below(words.a, config.bar_count);
  slot -= env.bar_slots[slot].bars_left == 0;
  const i64 max_lots = env.terms[env.bar_slots[slot].leg].max_lots;
  field(SLOT) = slot;
  field(HELD) = random_below(words.b, env.space->levels);
  field(POSITION_LOTS) = level_lots(*env.space, max_lots, field(HELD));
  field(BARS_LEFT) = smaller<i64>(config.episode_bars, env.bar_slots[slot].bars_left);
}

// Plays one epsilon-greedy step of an episode, and stores its transition. `q` is [episodes,
// actions], at the level that each holds. `written` gets the entry's index.
FXBT_FN void play_step(i64 episode, const CollectorConfig& config, const TrainingEnv& env,
                       i64 update, const f32* q, i64* table, Transition* buffer, i64* written,
                       f32* gains) {
  auto field = [&](EpisodeField name) -> i64& { return table[name * config.episodes + episode]; };
  const ActionSpace& space = *env.space;
  const Words words = random_words(config.seed, EXPLORE_STREAM, update, episode);
  const bool is_random = f64(words.a) < config.exploration * 0x1p32;
  Action action = greedy_action(space, q + episode * action_count(space), field(HELD));
  if (is_random)
    action =
        Action{u8(random_below(words.b, space.levels)), u8(random_below(words.c, space.orders)),
               u8(random_below(words.d, space.urgencies)), action.held};
  const Outcome outcome = try_action(env, field(SLOT), field(POSITION_LOTS), action);
  written[episode] = update % config.rows * config.episodes + episode;
  buffer[written[episode]] =
      Transition{i32(field(SLOT)++),      outcome.gain, outcome.exposure, action, u8(outcome.held),
                 --field(BARS_LEFT) == 0, is_random};
  field(HELD) = outcome.held;
  field(POSITION_LOTS) = outcome.position_lots;
  gains[episode] = outcome.gain;
}

// Builds the n-step return of one sampled transition.
// It sums up to `objective.steps` rewards from that transition on. It stops short at an episode's
// end, at the newest row, and before a random action, which says nothing of the greedy policy. A
// market has no terminal state, so what follows is always bootstrapped.
//   places   [4, batch]        the slot and held level, then those to bootstrap from
//   returns  [2, batch]        the sum, and the discount of what follows it
//   taken    [batch, actions]  1 for each branch's choice
FXBT_FN void unroll(i64 sample, i64 batch, const CollectorConfig& config,
                    const Objective& objective, const ActionSpace& space, const f32* moments,
                    i64 update, const Transition* buffer, const i64* picks, i64* places,
                    f32* returns, f32* taken) {
  i64 at = picks[sample];
  const Transition first = buffer[at];
  f32 sum = 0.0f, discount = 1.0f;
  for (i64 count = 1;; ++count) {
    sum += discount * reward_of(objective, moments, buffer[at].gain, buffer[at].exposure);
    discount *= f32(objective.discount);
    const i64 next = (at + config.episodes) % (config.rows * config.episodes);
    const bool is_newest = at / config.episodes == update % config.rows;
    if (count == objective.steps || buffer[at].is_last || is_newest || buffer[next].is_random)
      break;
    at = next;
  }
  places[sample] = first.slot;
  places[batch + sample] = first.action.held;
  places[2 * batch + sample] = buffer[at].slot + 1;
  places[3 * batch + sample] = buffer[at].held_next;
  returns[sample] = sum;
  returns[batch + sample] = discount;
  taken += sample * action_count(space);
  for (i64 i = 0; i < space.levels; ++i) *taken++ = i == first.action.exposure;
  for (i64 i = 0; i < space.orders; ++i) *taken++ = i == first.action.order;
  for (i64 i = 0; i < space.urgencies; ++i) *taken++ = i == first.action.urgency;
}
