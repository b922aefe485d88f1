// The simulator. Training, validation, backtests and sweeps all advance a ledger through `step`.
// docs/simulator.md states these rules in words.
//
// Multiplying prices by a side (+1 to buy, -1 to sell) mirrors a sale into a purchase, so each
// rule is written once, for a buyer.
#pragma once
#include "ledger.h"

enum OrderKind : i64 { MARKET, LIMIT, IOC };

struct Order {
  i64 target_lots;
  i64 kind;
  i64 offset_ticks;
  i64 reason;
};

// A Sink is told what happens: fill(Fill), and capped(bar, wanted_lots, reached_lots) when the
// bar's volume was too small to reach a position.
struct NoSink {
  FXBT_FN void fill(const Fill&) {}
  FXBT_FN void capped(const Bar&, i64, i64) {}
};

FXBT_FN Quote market_quote(const Terms& terms, i64 side, i64 reference_halfticks, bool at_open) {
  const i64 cost = terms.half_spread_halfticks + terms.slippage_halfticks;
  return Quote{true, at_open, reference_halfticks + side * cost, reference_halfticks, TAKER};
}

// A limit that was in the market from the open, or only from some later moment in the bar.
// `best_ticks` is the best price that it is known to have seen.
FXBT_FN Quote limit_quote(const Terms& terms, const Bar& bar, i64 side, i64 limit_halfticks,
                          bool from_open, i64 best_ticks) {
  // A touch is not enough, as others are ahead in the queue, and the far side of the spread must
  // reach the limit too.
  const i64 through = side * limit_halfticks - larger(terms.half_spread_halfticks, 1LL);
  if (from_open && side * 2 * bar.open_ticks <= through) {
    Quote quote = market_quote(terms, side, 2 * bar.open_ticks, true);
    quote.price_halfticks = side * smaller(side * quote.price_halfticks, side * limit_halfticks);
    return quote;
  }
  return Quote{side * 2 * best_ticks <= through, false, limit_halfticks, limit_halfticks, MAKER};
}

FXBT_FN i64 best_ticks_for(const Bar& bar, i64 side) {
  return side > 0 ? bar.low_ticks : bar.high_ticks;
}

FXBT_FN Quote order_quote(const Terms& terms, const Ledger& ledger, const Order& order,
                          const Bar& bar, i64 side) {
  const i64 close = 2 * ledger.mark_ticks, offset = 2 * order.offset_ticks;
  if (order.kind == LIMIT)
    return limit_quote(terms, bar, side, close - side * offset, true, best_ticks_for(bar, side));
  Quote quote = market_quote(terms, side, 2 * bar.open_ticks, true);
  if (order.kind == IOC)
    quote.exists = side * (quote.price_halfticks - close) <= terms.half_spread_halfticks + offset;
  return quote;
}

struct Exit {
  Quote quote;
  Reason reason;
  bool ambiguous;
};

// Where the position's stop or target would fill. A position that was entered inside the bar has
// missed the open, and of the prices in its favour only the close is known to have come later.
FXBT_FN Exit protective_exit(const Terms& terms, const Ledger& ledger, const Bar& bar,
                             bool entered_inside) {
  const i64 side = sign(ledger.position_lots);
  if (side == 0 || (terms.stop_ticks == 0 && terms.target_ticks == 0)) return Exit{};
  // Both levels are rounded away from the entry to whole ticks. The margin keeps an average that
  // is whole, but for rounding, from moving by a tick.
  const f64 entry_ticks = f64(side) * ledger.entry_halfticks / 2.0, margin = 1e-6;
  const i64 stop = 2 * (i64(floor(entry_ticks + margin)) - terms.stop_ticks);
  const i64 target = 2 * (i64(ceil(entry_ticks - margin)) + terms.target_ticks);

  Quote gain{};
  if (terms.target_ticks != 0)
    gain = limit_quote(terms, bar, -side, side * target, !entered_inside,
                       entered_inside ? bar.close_ticks : best_ticks_for(bar, -side));
  if (terms.stop_ticks != 0 && !gain.at_open) {
    if (!entered_inside && side * 2 * bar.open_ticks <= stop)
      return Exit{market_quote(terms, -side, 2 * bar.open_ticks, true), STOP, false};
    if (side * 2 * best_ticks_for(bar, side) <= stop)
      return Exit{market_quote(terms, -side, side * stop, false), STOP, gain.exists};
  }
  return Exit{gain, TARGET, false};
}

// Whether an order on `side` fills before the exit of the position that it would change.
FXBT_FN bool comes_first(const Quote& quote, i64 side, const Exit& exit, i64 position_lots) {
  if (!exit.quote.exists) return true;
  const bool adds = side == sign(position_lots);
  // At the open, a reversal stays one fill, but nothing is added to a position that is ending.
  if (quote.at_open) return !(adds && exit.quote.at_open);
  if (exit.quote.at_open) return false;
  // Inside a bar the move against the position is taken to come first, and on each move the
  // nearer price. An order to add waits for that move, as the stop does.
  if (adds != (exit.reason == STOP)) return adds;
  const i64 nearer = side * (quote.reference_halfticks - exit.quote.reference_halfticks);
  return adds ? nearer > 0 : nearer >= 0;
}

template <class Sink>
FXBT_FN void roll(const Terms& terms, Ledger& ledger, const Bar& bar, Sink& sink) {
  const i64 lots = ledger.position_lots, shift_ticks = ledger.adjust_ticks - bar.adjust_ticks;
  if (lots != 0)
    trade(terms, ledger, bar, -lots,
          market_quote(terms, -sign(lots), 2 * bar.roll_open_ticks, true), ROLL, sink);
  // Restated in the new contract, because orders and stops are priced from them.
  ledger.mark_ticks += shift_ticks;
  ledger.entry_halfticks += f64(2 * shift_ticks);
  ledger.contract = bar.contract;
  if (price_fits(terms, ledger, 2 * ledger.mark_ticks) && lots != 0)
    trade(terms, ledger, bar, lots, market_quote(terms, sign(lots), 2 * bar.open_ticks, true), ROLL,
          sink);
}

// Runs the order decided at the last close through `bar`, then marks the position at its close.
template <class Sink>
FXBT_FN void step(const Terms& terms, Ledger& ledger, const Order& order, const Bar& bar,
                  Sink& sink) {
  pay_funding(terms, ledger, bar.open_ns);
  if (bar.contract != ledger.contract) roll(terms, ledger, bar, sink);

  i64 used_lots = 0;
  auto move_to = [&](i64 target_lots, const Quote& quote, Reason reason) {
    const i64 wanted = target_lots - ledger.position_lots;
    i64 size = magnitude(wanted);
    if (terms.lots_per_volume != 0.0)
      size = smaller(size, whole_lots(bar.volume * terms.lots_per_volume) - used_lots);
    used_lots += size;
    if (size != 0) trade(terms, ledger, bar, sign(wanted) * size, quote, reason, sink);
    if (size != magnitude(wanted)) sink.capped(bar, target_lots, ledger.position_lots);
    return size != 0;
  };

  Exit exit = protective_exit(terms, ledger, bar, false);
  if (const i64 side = sign(order.target_lots - ledger.position_lots)) {
    const Quote quote = order_quote(terms, ledger, order, bar, side);
    if (quote.exists && comes_first(quote, side, exit, ledger.position_lots) &&
        move_to(order.target_lots, quote, Reason(order.reason)))
      exit =
          protective_exit(terms, ledger, bar, !quote.at_open && side == sign(ledger.position_lots));
  }
  if (exit.quote.exists) {
    ledger.blocked_side = sign(ledger.position_lots);
    ledger.blocked_reason = exit.reason;
    ledger.ambiguous_bars += exit.ambiguous;
    move_to(0, exit.quote, exit.reason);
  }

  if (!price_fits(terms, ledger, 2 * bar.close_ticks)) return;
  add_to_total(ledger, ledger.profit_halfticks,
               ledger.position_lots * 2 * (bar.close_ticks - ledger.mark_ticks));
  ledger.mark_ticks = bar.close_ticks;
  ledger.adjust_ticks = bar.adjust_ticks;
  pay_funding(terms, ledger, bar.close_ns);
}
