// Counterfactual targets: what every action would have earned from every held level.
#pragma once
#include "actions.h"

// `atoms` values evenly spaced over [-value_range, value_range].
struct Support {
  i64 atoms;
  f64 value_range;
  f64 discount;
};

// The distribution of reward + discount * Z, with each atom's mass split between its neighbours
// on the support (Bellemare et al. 2017). Destinations never decrease, so two running sums are
// enough and each output is written once.
FXBT_FN void project(const Support& support, f32 reward, const f32* probabilities, f32* out) {
  const i32 last = i32(support.atoms) - 1;
  const f32 middle = 0.5f * f32(last), discount = f32(support.discount);
  const f32 first_place = middle * (1.0f - discount + reward / f32(support.value_range));
  i32 atom = 0;
  f32 mass = 0.0f, next_mass = 0.0f;
  for (i32 source = 0; source <= last; ++source) {
    const f32 place = clamped(first_place + discount * f32(source), 0.0f, f32(last));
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
}

// The level, other than the one held, that is worth most to hold. `q` is [levels, actions].
// The exposure branch cannot say: under an order that never fills, all its trades look alike.
FXBT_FN u8 best_trade(const ActionSpace& space, const f32* q, i64 held) {
  const i64 diagonal = action_count(space) + 1;
  i64 best = held == 0 ? 1 : 0;
  for (i64 level = best + 1; level < space.levels; ++level)
    if (level != held && q[level * diagonal] > q[best * diagonal]) best = level;
  return u8(best);
}

// The whole action behind output `index`: its own branch is forced and the others are the online
// network's choice. Order and urgency are tried on the best trade, since holding sends no order
// and would teach them nothing.
FXBT_FN Action action_to_try(const ActionSpace& space, const f32* q, i64 held, i64 index) {
  Action action = greedy_action(space, q + held * action_count(space), held);
  if (index < space.levels) {
    action.exposure = u8(index);
    return action;
  }
  action.exposure = best_trade(space, q, held);
  index -= space.levels;
  if (index < space.orders)
    action.order = u8(index);
  else
    action.urgency = u8(index - space.orders);
  return action;
}

// Fills row `row` of targets [batch, levels, actions, atoms].
//   q_t                [batch, levels, actions]        online network at the sampled bar
//   q_next             [batch, levels, levels]         online network, next bar, exposure branch
//   probabilities_next [batch, levels, levels, atoms]  target network, likewise
FXBT_FN void counterfactual_target(i64 row, const Terms& terms, const ActionSpace& space,
                                   const Support& support, const Bar* bars, const Book* books,
                                   const f32* volatility_ticks, const i64* slots, const f32* q_t,
                                   const f32* q_next, const f32* probabilities_next, f32* targets,
                                   i64* fault) {
  const i64 actions = action_count(space), cell = row / actions;
  const i64 sample = cell / space.levels, held = cell % space.levels, t = slots[sample];
  const Action action =
      action_to_try(space, q_t + sample * space.levels * actions, held, row % actions);

  Ledger ledger = ledger_at_close(bars[t], level_lots(space, terms.max_lots, held));
  const Order order = order_for(space, terms.max_lots, ledger.position_lots, action);
  NoSink sink;
  if (price_fits(terms, ledger, 2 * ledger.mark_ticks))
    step(terms, ledger, order, bars[t + 1], books ? books + t + 1 : nullptr, sink);
  if (ledger.fault != NO_FAULT) *fault = ledger.fault;
  const f64 risk = 2.0 * terms.money_per_halftick * f64(terms.max_lots) * f64(volatility_ticks[t]);

  // Double Q: the online network picks the next exposure and the target network values it.
  const i64 cell_next =
      sample * space.levels + held_level(space, terms.max_lots, ledger.position_lots);
  const i64 exposure_next = best_of(q_next + cell_next * space.levels, space.levels);
  project(support, f32(net_profit(terms, ledger) / risk),
          probabilities_next + (cell_next * space.levels + exposure_next) * support.atoms,
          targets + row * support.atoms);
}
