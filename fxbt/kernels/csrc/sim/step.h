// The simulator. Training, validation, backtests and sweeps all advance a ledger through `step`.
// docs/reference/simulator.md states these rules in words.
#pragma once
#include "fills.h"

// A Sink receives what happens: fill(Fill), and when an order does not reach its target position,
//   volume_capped(bar, wanted_lots, reached_lots)   if the bar's volume was too small
//   book_exhausted(bar, wanted_lots, reached_lots)  if it took all that the book showed
// This one ignores them all.
struct NoSink {
  FXBT_FN void fill(const Fill&) {}
  FXBT_FN void volume_capped(const Bar&, i64, i64) {}
  FXBT_FN void book_exhausted(const Bar&, i64, i64) {}
};

// The fill of a stop or a target. It is ambiguous if the bar reached both.
struct Exit {
  Quote quote;
  Reason reason;
  bool ambiguous;
};

// Where the position's stop or target would fill. A position that was entered inside the bar has
// missed the open, and of the prices in its favour only the close is known to have come later.
FXBT_FN Exit protective_exit(const Terms& terms, Friction friction, const Ledger& ledger,
                             const Bar& bar, bool entered_inside) {
  const i64 side = sign(ledger.position_lots);
  if (side == 0 || !has_exits(terms)) return Exit{};
  // Both levels are rounded away from the entry to whole ticks. The margin keeps an average that
  // is whole, but for rounding, from moving by a tick.
  const f64 entry_ticks = f64(side) * ledger.entry_halfticks / 2.0, margin = 1e-6;
  const i64 stop = 2 * (i64(floor(entry_ticks + margin)) - terms.stop_ticks);
  const i64 target = 2 * (i64(ceil(entry_ticks - margin)) + terms.target_ticks);

  Quote gain{};
  if (terms.target_ticks != 0)
    gain = limit_quote(friction, bar, -side, side * target, !entered_inside,
                       entered_inside ? bar.close_ticks : best_ticks_for(bar, -side));
  if (terms.stop_ticks != 0 && !gain.at_open) {
    if (!entered_inside && side * 2 * bar.open_ticks <= stop)
      return Exit{market_quote(friction, -side, 2 * bar.open_ticks, true), STOP, false};
    if (side * 2 * best_ticks_for(bar, side) <= stop)
      return Exit{market_quote(friction, -side, side * stop, false), STOP, gain.exists};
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

// Moves the position to the bar's contract, by closing the old one and opening the new.
template <class Sink>
FXBT_FN void roll(const Terms& terms, Friction friction, Ledger& ledger, const Bar& bar,
                  Sink& sink) {
  const i64 lots = ledger.position_lots, shift_ticks = ledger.adjust_ticks - bar.adjust_ticks;
  if (lots != 0)
    trade(terms, ledger, bar, -lots,
          market_quote(friction, -sign(lots), 2 * bar.roll_open_ticks, true), ROLL, sink);
  // Restated in the new contract, because orders and stops are priced from them.
  ledger.mark_ticks += shift_ticks;
  if (has_exits(terms)) ledger.entry_halfticks += f64(2 * shift_ticks);
  ledger.contract = bar.contract;
  if (price_fits(terms, ledger, 2 * ledger.mark_ticks) && lots != 0)
    trade(terms, ledger, bar, lots, market_quote(friction, sign(lots), 2 * bar.open_ticks, true),
          ROLL, sink);
}

// Runs the order decided at the last close through `bar`, then marks the position at its close.
// `book` is null where the data has only bars.
template <class Sink>
FXBT_FN void step(const Terms& terms, Ledger& ledger, const Order& order, const Bar& bar,
                  const Book* book, Sink& sink) {
  const Friction friction = friction_of(terms, book);
  pay_funding(terms, ledger, bar.open_ns);
  if (bar.contract != ledger.contract) roll(terms, friction, ledger, bar, sink);

  i64 room_lots =
      terms.lots_per_volume != 0.0 ? whole_lots(bar.volume * terms.lots_per_volume) : ANY_LOTS;
  // Returns false if the bar's volume stopped it.
  auto move_to = [&](i64 target_lots, const Offer& offer, Reason reason) FXBT_INLINE {
    const i64 wanted = target_lots - ledger.position_lots;
    const i64 offered = smaller(magnitude(wanted), offer.lots), size = smaller(offered, room_lots);
    room_lots -= size;
    if (size != 0) trade(terms, ledger, bar, sign(wanted) * size, offer.quote, reason, sink);
    if (size != offered) sink.volume_capped(bar, target_lots, ledger.position_lots);
    return size == offered;
  };

  Exit exit = protective_exit(terms, friction, ledger, bar, false);
  if (order.target_lots != ledger.position_lots) {
    const i64 before_lots = ledger.position_lots, side = order.target_lots > before_lots ? 1 : -1;
    Offer offer = first_offer(terms, ledger, order, bar, book, side);
    const bool at_open = offer.quote.at_open;
    if (offer.quote.exists && comes_first(offer.quote, side, exit, before_lots)) {
      for (i32 level = 1;
           move_to(order.target_lots, offer, Reason(order.reason)) && book && at_open; ++level) {
        if (ledger.position_lots == order.target_lots || ledger.fault != NO_FAULT) break;
        // Past the last level shown there is nothing, or a guess of unlimited size.
        const f64 next_size =
            level < BOOK_DEPTH ? book->level_size[side_index(-side) * BOOK_DEPTH + level] : 0.0;
        if (level < BOOK_DEPTH) offer = level_offer(terms, order, *book, side, level);
        if (next_size == 0.0 || (offer.quote.exists && offer.lots == ANY_LOTS))
          sink.book_exhausted(bar, order.target_lots, ledger.position_lots);
        if (next_size == 0.0 || !offer.quote.exists) break;
      }
    }
    if (ledger.position_lots != before_lots)
      exit = protective_exit(terms, friction, ledger, bar,
                             !at_open && side == sign(ledger.position_lots));
  }
  if (exit.quote.exists) {
    ledger.blocked_side = sign(ledger.position_lots);
    ledger.blocked_reason = exit.reason;
    ledger.ambiguous_bars += exit.ambiguous;
    move_to(0, Offer{exit.quote, ANY_LOTS}, exit.reason);
  }

  if (!price_fits(terms, ledger, 2 * bar.close_ticks)) return;
  add_to_total(ledger, ledger.profit_halfticks,
               ledger.position_lots * 2 * (bar.close_ticks - ledger.mark_ticks));
  ledger.mark_ticks = bar.close_ticks;
  ledger.adjust_ticks = bar.adjust_ticks;
  pay_funding(terms, ledger, bar.close_ns);
}
