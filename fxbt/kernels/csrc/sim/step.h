// The simulator. Training, validation, backtests and sweeps all advance a ledger through `step`.
// docs/reference/simulator.md states these rules in words.
#pragma once
#include "exits.h"

// A Sink receives what happens: fill(Fill), and when an order does not reach its target position,
//   volume_capped(bar, wanted_lots, reached_lots)   if the bar's volume was too small
//   book_exhausted(bar, wanted_lots, reached_lots)  if it took all that the book showed
// This one ignores them all.
struct NoSink {
  FXBT_FN void fill(const Fill&) {}
  FXBT_FN void volume_capped(const Bar&, i64, i64) {}
  FXBT_FN void book_exhausted(const Bar&, i64, i64) {}
};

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
  if (has_moving_exits(terms)) ledger.peak_ticks += sign(lots) * shift_ticks;
  ledger.contract = bar.contract;
  if (price_fits(terms, ledger, 2 * ledger.mark_ticks) && lots != 0)
    trade(terms, ledger, bar, lots, market_quote(friction, sign(lots), 2 * bar.open_ticks, true),
          ROLL, sink);
}

// What comes before a bar's orders: funding over the gap, and any roll. Returns the most lots that
// may trade in the bar.
template <class Sink>
FXBT_FN i64 open_bar(const Terms& terms, Friction friction, Ledger& ledger, const Bar& bar,
                     Sink& sink) {
  pay_funding(terms, ledger, bar.open_ns);
  if (bar.contract != ledger.contract) roll(terms, friction, ledger, bar, sink);
  return terms.lots_per_volume != 0.0 ? whole_lots(bar.volume * terms.lots_per_volume) : ANY_LOTS;
}

// Marks the position at the bar's close. `entered_inside` says that it was opened after the open.
FXBT_FN void close_bar(const Terms& terms, Ledger& ledger, const Bar& bar, bool entered_inside) {
  if (!price_fits(terms, ledger, 2 * bar.close_ticks)) return;
  move_exits(terms, ledger, bar, entered_inside);
  add_to_total(ledger, ledger.profit_halfticks,
               ledger.position_lots * 2 * (bar.close_ticks - ledger.mark_ticks));
  ledger.mark_ticks = bar.close_ticks;
  ledger.adjust_ticks = bar.adjust_ticks;
  pay_funding(terms, ledger, bar.close_ns);
}

// Runs the order decided at the last close through `bar`, then marks the position at its close.
// `book` is null where the data has only bars.
template <class Sink>
FXBT_FN void step(const Terms& terms, Ledger& ledger, const Order& order, const Bar& bar,
                  const Book* book, Sink& sink) {
  const Friction friction = friction_of(terms, book);
  i64 room_lots = open_bar(terms, friction, ledger, bar, sink);
  bool entered_inside = false;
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
    entered_inside = !at_open && sign(ledger.position_lots) != sign(before_lots);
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
  close_bar(terms, ledger, bar, entered_inside);
}

// Most bars meet no order, roll or exit, and `step` then only marks the position. This keeps the
// prices between which no exit can fill, so that a sweep need not work them out for every bar. It
// does not hold for exits that move, or with books, funding or a cap on volume.
struct QuietRange {
  i64 above_ticks, below_ticks;

  FXBT_FN QuietRange(const Terms& terms, const Ledger& ledger) {
    const i64 side = sign(ledger.position_lots);
    const ExitLevels levels = exit_levels(terms, ledger, side);
    const i64 worst = side != 0 && levels.has_stop ? levels.stop_ticks : -ANY_LOTS;
    const i64 best = side != 0 && levels.has_target ? levels.target_ticks : ANY_LOTS;
    above_ticks = side < 0 ? -best : worst, below_ticks = side < 0 ? -worst : best;
  }

  FXBT_FN bool holds(const Bar& bar) const {
    // A bar may be inconsistent, with its open outside its range.
    return (bar.low_ticks > above_ticks) & (bar.open_ticks > above_ticks) &
           (bar.high_ticks < below_ticks) & (bar.open_ticks < below_ticks);
  }
};
