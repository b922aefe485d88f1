// Turns a strategy's decision at a close into an order, and applies the risk rules to it.
#pragma once
#include "actions.h"
#include "risk.h"
#include "rules.h"

enum SourceKind : i64 { EXPOSURES_SOURCE, TABLE_SOURCE, RULE_SOURCE, ORDERS_SOURCE };

// Where a leg's decisions come from. Its bar at `first_bar` has entry `first_entry` there.
struct DecisionSource {
  i64 kind;
  i64 first_bar, first_entry;
  ActionSpace space;
  Rule rule;
};

// The decisions of all legs, each kind joined end to end.
struct DecisionArrays {
  const f64* exposures;
  const Action* table;
  const RollingStats* rolling_stats;
};

// What a strategy asks for, before the risk rules cut it down.
struct OrderRequest {
  f64 exposure;
  Order order;
  bool unchanged;  // the strategy itself asks for nothing new
  Cap scale;       // what the exposure was multiplied by
  Action action;
};

FXBT_FN i64 lots_of(f64 exposure, i64 size_lots) {
  const i64 lots = whole_lots(magnitude(exposure) * f64(size_lots));
  return exposure < 0.0 ? -lots : lots;
}

// Reads the leg's decision for one bar from its source. An invalid one sets the ledger's fault.
template <i32 FLAGS>
FXBT_FN OrderRequest request_order(const DecisionSource& source, const DecisionArrays& arrays,
                                   i64 bar_index, Leg& leg, const Allowance& allowed) {
  const i64 index = bar_index - source.first_bar, position = leg.ledger.position_lots;
  if (is_source<FLAGS, BY_TABLE>(source.kind == TABLE_SOURCE)) {
    // An agent's levels span the room that it has. Were they cut off at it instead, a capped
    // position could look flat to the agent, which could then never close it.
    const ActionSpace& space = source.space;
    const i64 held = held_level(space, allowed.room.lots, position), flat = space.levels / 2;
    Action action = arrays.table[source.first_entry + index * space.levels + held];
    action.held = u8(held);
    if (action.exposure >= space.levels || action.order >= larger(space.orders, 1LL) ||
        action.urgency >= larger(space.urgencies, 1LL)) {
      leg.ledger.fault = BAD_DECISION;
      return OrderRequest{};
    }
    return OrderRequest{f64(action.exposure - flat) / f64(flat),
                        order_for(space, allowed.room.lots, position, action),
                        action.exposure == held, allowed.room, action};
  }
  const i64 entry = source.first_entry + index;
  if (is_source<FLAGS, BY_RULE>(source.kind == RULE_SOURCE)) {
    const i64 side =
        follow_rule<FLAGS>(source.rule, arrays.rolling_stats + entry, leg.bars, leg.exposure);
    return OrderRequest{f64(side), Order{side * allowed.size.lots, MARKET, 0, SIGNAL},
                        f64(side) == leg.exposure, allowed.size, Action{}};
  }
  const f64 exposure = arrays.exposures[entry];
  if (!(magnitude(exposure) <= 1.0)) {
    leg.ledger.fault = BAD_DECISION;
    return OrderRequest{};
  }
  return OrderRequest{exposure, Order{lots_of(exposure, allowed.size.lots), MARKET, 0, SIGNAL},
                      exposure == leg.exposure, allowed.size, Action{}};
}

// A leg with working orders asks to keep what they have filled.
FXBT_FN OrderRequest keep_position(const Leg& leg, const Allowance& allowed) {
  const i64 position = leg.ledger.position_lots;
  const f64 exposure =
      f64(position) / f64(larger(larger(allowed.size.lots, 1LL), magnitude(position)));
  return OrderRequest{exposure, Order{position, MARKET, 0, SIGNAL}, true, allowed.room, Action{}};
}

// Replaces the waiting order with one that closes the position. Returns the cause to report.
FXBT_FN i64 flatten(i64 cause, i64 reason, i64 asked, Leg& leg) {
  leg.waiting = Order{0, MARKET, 0, reason};
  // A flat leg that wants to stay flat has not been overruled.
  return leg.ledger.position_lots == 0 && asked == 0 ? NO_CAUSE : cause;
}

// After an exit, keeps the leg flat for as long as its strategy asks for the same side. Returns the
// Cause, or NO_CAUSE. `asked` is the position that the strategy would have with no rule.
FXBT_FN i64 apply_exit_rules(i64 asked, const OrderRequest& request, Leg& leg) {
  Ledger& ledger = leg.ledger;
  if (ledger.blocked_side == 0) return NO_CAUSE;
  const i64 reason = ledger.blocked_reason;
  if (sign(request.exposure) == ledger.blocked_side)
    return flatten(reason == STOP   ? STOPPED
                   : reason == TIME ? TIME_LIMIT
                                    : TARGET_HIT,
                   reason, asked, leg);
  // A position whose time is up may not wait for a better price.
  if (reason == TIME && ledger.blocked_side * ledger.position_lots > 0)
    leg.waiting.kind = MARKET, leg.waiting.offset_ticks = 0;
  ledger.blocked_side = 0;
  return NO_CAUSE;
}

// As `apply_exit_rules`, and also cuts the order in `leg.waiting` down to what is allowed.
FXBT_FN i64 apply_risk_rules(i64 asked, const Allowance& allowed, const OrderRequest& request,
                             bool session_ending, Leg& leg) {
  const i64 exit_cause = apply_exit_rules(asked, request, leg);
  if (leg.forced_cause != NO_CAUSE) return flatten(leg.forced_cause, RISK, asked, leg);
  if (allowed.opening.cause == KILL_SWITCH) return flatten(KILL_SWITCH, RISK, asked, leg);
  if (session_ending) return flatten(SESSION_END, RISK, asked, leg);
  if (leg.ledger.blocked_side != 0) return exit_cause;

  Order& order = leg.waiting;
  const i64 position = leg.ledger.position_lots;
  const i64 side = sign(order.target_lots);
  Cap lots{magnitude(order.target_lots), NO_CAUSE};
  if (lots.lots < magnitude(asked)) lots.cause = request.scale.cause;
  tighten(lots, allowed.room.lots, allowed.room.cause);
  if (side != sign(position)) tighten(lots, allowed.opening.lots, allowed.opening.cause);
  order.target_lots = side * lots.lots;
  if (lots.cause != NO_CAUSE && request.unchanged && lots.lots < magnitude(position))
    order = Order{order.target_lots, MARKET, 0, RISK};
  return lots.cause;
}
