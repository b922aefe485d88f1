// The sequential part of a backtest: step through a chunk of bars, deciding at each close.
#pragma once
#include "actions.h"

// Carried from chunk to chunk. All zeros is the start of a backtest.
struct Walk {
  Ledger ledger;
  Order waiting;    // decided at the last close
  i64 chunk_bars;   // walked in the latest chunk: fewer than were given only after a fault
  i64 chunk_fills;  // written for the latest chunk
};

struct Mark {
  i64 position_lots;
  f64 equity;
};

// `decide(t, position_lots, order)` sets the order for bar t + 1, or returns false if it has none
// that is valid. `fills` needs room for one fill a bar and two more for each roll.
template <class Decide>
FXBT_FN void walk_bars(const Terms terms, const Bar* bars, i64 count, Walk& carried, Mark* marks,
                       Fill* fills, Decide decide) {
  // Local copies stay in registers; stores to the outputs could alias the originals.
  Walk walk = carried;
  walk.chunk_fills = 0;
  auto on_fill = [&](const Fill& fill) { fills[walk.chunk_fills++] = fill; };
  i64 t = 0;
  for (; t < count; ++t) {
    const Bar bar = bars[t];
    step(terms, walk.ledger, walk.waiting, bar, on_fill);
    if (!decide(t, walk.ledger.position_lots, walk.waiting)) walk.ledger.fault = BAD_DECISION;
    if (walk.ledger.fault != NO_FAULT) break;
    marks[t] = Mark{walk.ledger.position_lots, terms.cash + net_profit(terms, walk.ledger)};
  }
  walk.chunk_bars = t;
  carried = walk;
}

// A rule: market orders toward `target_lots[t]`.
FXBT_FN void walk_target_lots(const Terms& terms, const Bar* bars, i64 count,
                              const i64* target_lots, Walk& walk, Mark* marks, Fill* fills) {
  const i64 max_lots = terms.max_lots;
  walk_bars(terms, bars, count, walk, marks, fills, [&](i64 t, i64, Order& order) {
    order = Order{target_lots[t], MARKET, 0};
    return -max_lots <= order.target_lots && order.target_lots <= max_lots;
  });
}

// An agent: `table[t, held level]`. `chosen[t]` gets the entry that was used.
FXBT_FN void walk_action_table(const Terms terms, const ActionSpace& space, const Bar* bars,
                               i64 count, const Action* table, Walk& walk, Mark* marks,
                               Fill* fills, Action* chosen) {
  // Most bars keep the position, and finding its level takes 64-bit divisions.
  i64 held_lots = 0, held = space.levels / 2;
  walk_bars(terms, bars, count, walk, marks, fills, [&](i64 t, i64 position_lots, Order& order) {
    if (position_lots != held_lots) held = held_level(space, terms, held_lots = position_lots);
    Action action = table[t * space.levels + held];
    action.held = u8(held);
    if (action.exposure >= space.levels || action.order >= larger(space.orders, 1LL) ||
        action.urgency >= larger(space.urgencies, 1LL))
      return false;
    chosen[t] = action;
    order = order_for(space, terms, position_lots, action);
    return true;
  });
}
