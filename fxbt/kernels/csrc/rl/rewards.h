// What an action earns in one bar, and the value distribution that follows from it.
#pragma once
#include "actions.h"

// The reward and the return that an agent learns. Its distribution has `atoms` values, evenly
// spaced over [-value_range, value_range]. A step lasts `stride_bars`, and the discount and the
// penalties are for a step.
struct Objective {
#ifdef KNOWN_STEPS
  static constexpr i64 steps = KNOWN_STEPS;
  i64 atoms, unread, stride_bars;
#else
  i64 atoms, steps, stride_bars;
#endif
  f64 value_range, discount;
  f64 sharpe_weight, idle_weight, inventory_weight, variance_floor;
  f64 forecast_share;  // of the market's move, that a forecast of it replaces
};

// Where a bar stands among those of several instruments, joined end to end.
struct BarSlot {
  i32 leg;
  i32 book;       // or -1
  i32 bars_left;  // after this one, of its own instrument
};

// The training bars, and all else that simulating an action needs. rl/env.py uploads these.
struct TrainingEnv {
  const Terms* terms;  // by leg
  const ActionSpace* space;
  const Bar* bars;
  const Book* books;
  const BarSlot* bar_slots;
  const f32* volatility_ticks;
  i64* fault;
  const f32* forecasts = nullptr;  // of the move over each step, in bar volatilities
};

struct Outcome {
  f32 gain;  // net profit over the largest position times the volatility known at the decision
  f32 exposure;
  i64 position_lots, held;
  // The part of the gain from moves that came after the position was settled. With no edge its mean
  // is 0, so a forecast can stand in for it and leave the costs as they are.
  f32 market_gain;
};

// Runs an action that was chosen at the close of bar `t` through the next bar, and holds what
// results until `stride_bars` have passed.
FXBT_FN Outcome try_action(const TrainingEnv& env, i64 t, i64 position_lots, Action action,
                           i64 stride_bars = 1) {
  // A stop depends on the path, and a sampled bar has none.
  Terms terms = env.terms[env.bar_slots[t].leg];
  terms.stop_ticks = terms.target_ticks = 0;
  drop_moving_exits(terms);
  Ledger ledger = ledger_at_close(env.bars[t], position_lots);
  const Order order = order_for(*env.space, terms.max_lots, position_lots, action);
  NoSink sink;
  if (price_fits(terms, ledger, 2 * ledger.mark_ticks))
    step(terms, ledger, order, env.bars[t + 1],
         env.books ? book_at(env.books, env.bar_slots[t + 1].book) : nullptr, sink);
  if (ledger.fault != NO_FAULT) *env.fault = ledger.fault;
  const Bar &now = env.bars[t], &next = env.bars[t + 1], &last = env.bars[t + stride_bars];
  if (stride_bars > 1) pay_funding(terms, ledger, last.close_ns);
  const i64 gap = next.open_ticks + next.adjust_ticks - now.close_ticks - now.adjust_ticks;
  const i64 later = last.close_ticks + last.adjust_ticks - next.close_ticks - next.adjust_ticks;
  // A limit order fills because of the bar's move, so what it meets there is one of its costs.
  const i64 open_lots = order.kind == LIMIT ? position_lots : ledger.position_lots;
  const f64 later_ticks = f64(ledger.position_lots) * f64(later);
  const f64 market_ticks = f64(position_lots) * f64(gap) + later_ticks +
                           f64(open_lots) * f64(next.close_ticks - next.open_ticks);
  const f64 size = f64(terms.max_lots), per_tick = 2.0 * terms.money_per_halftick;
  const f64 risk = per_tick * size * f64(env.volatility_ticks[t]);
  return Outcome{f32((net_profit(terms, ledger) + later_ticks * per_tick) / risk),
                 f32(f64(ledger.position_lots) / size), ledger.position_lots,
                 held_level(*env.space, terms.max_lots, ledger.position_lots),
                 f32(market_ticks * per_tick / risk)};
}

// The differential Sharpe ratio of one gain.
// See Moody and Saffell 2001. `moments` are the averages of the gain and of its square. A negative
// mean would turn the penalty for risk into a bonus, and a flat agent's variance decays to nothing.
FXBT_FN f32 differential_sharpe(f32 gain, const f32* moments, f32 variance_floor) {
  const f32 mean = larger(moments[0], 0.0f);
  const f32 variance = larger(moments[1] - mean * mean, variance_floor);
  const f32 square = variance + mean * mean;
  return (square * (gain - mean) - 0.5f * mean * (gain * gain - square)) /
         (variance * sqrtf(variance));
}

// The reward for a gain, with the Sharpe term and the inventory and idle penalties.
FXBT_FN f32 reward_of(const Objective& objective, const f32* moments, f32 gain, f32 exposure) {
  f32 reward = gain;
  if (objective.sharpe_weight != 0.0)
    reward += f32(objective.sharpe_weight) *
              (differential_sharpe(gain, moments, f32(objective.variance_floor)) - gain);
  return reward - f32(objective.inventory_weight) * exposure * exposure -
         (exposure == 0.0f ? f32(objective.idle_weight) : 0.0f);
}

// The distribution of reward + discount * Z, with each atom's mass split between its neighbours
// on the support (Bellemare et al. 2017). Destinations never decrease, so two running sums are
// enough and each output is written once. Returns the mass that fell outside, and was clipped.
FXBT_FN f32 project(const Objective& objective, f32 reward, f32 discount, const f32* probabilities,
                    f32* out) {
  const i32 last = i32(objective.atoms) - 1;
  const f32 middle = 0.5f * f32(last);
  const f32 first_place = middle * (1.0f - discount + reward / f32(objective.value_range));
  i32 atom = 0;
  f32 mass = 0.0f, next_mass = 0.0f, clipped = 0.0f;
  for (i32 source = 0; source <= last; ++source) {
    const f32 wanted = first_place + discount * f32(source);
    // Written so that a NaN goes to the first atom, and is never converted to an integer.
    const f32 place = smaller(larger(0.0f, wanted), f32(last));
    clipped += place != wanted ? probabilities[source] : 0.0f;
    for (const i32 below = smaller(i32(place), last - 1); atom < below; ++atom) {
      out[atom] = mass;
      mass = next_mass;
      next_mass = 0.0f;
    }
    const f32 upper_share = place - f32(atom);
    mass += probabilities[source] * (1.0f - upper_share);
    next_mass += probabilities[source] * upper_share;
  }
  out[atom] = mass;
  out[atom + 1] = next_mass;
  for (atom += 2; atom <= last; ++atom) out[atom] = 0.0f;
  return clipped;
}

// Writes the target distribution for a return, and returns the clipped mass. Double Q: the online
// network picks the next exposure and the target network values it. `q_next` is [cells, levels] and
// `probabilities_next` [cells, levels, atoms].
FXBT_FN f32 bootstrap(const Objective& objective, i64 levels, f32 reward, f32 discount, i64 cell,
                      const f32* q_next, const f32* probabilities_next, f32* out) {
  const i64 exposure = argmax(q_next + cell * levels, levels);
  return project(objective, reward, discount,
                 probabilities_next + (cell * levels + exposure) * objective.atoms, out);
}
