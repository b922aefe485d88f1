// The prices that an order can get, from a bar alone or from its book.
//
// Multiplying prices by a side (+1 to buy, -1 to sell) mirrors a sale into a purchase, so each
// rule is written once, for a buyer.
#pragma once
#include "book.h"
#include "ledger.h"

enum OrderKind : i64 { MARKET, LIMIT, IOC };

// An order to move the position to `target_lots`. It lasts for one bar.
struct Order {
  i64 target_lots;
  i64 kind;
  i64 offset_ticks;
  i64 reason;
};

// What a taker pays on top of a bar's price.
struct Friction {
  i64 half_spread_halfticks, slippage_halfticks;
};

// The costs of taking liquidity in one bar. The book's own spread replaces the one that was set.
FXBT_FN Friction friction_of(const Terms& terms, const Book* book) {
  const bool shown = book && is_tradable(*book);
  return Friction{
      shown ? book->level_ticks[BOOK_DEPTH] - book->level_ticks[0] : terms.half_spread_halfticks,
      terms.slippage_halfticks};
}

FXBT_FN Quote market_quote(Friction friction, i64 side, i64 reference_halfticks, bool at_open) {
  const i64 cost = friction.half_spread_halfticks + friction.slippage_halfticks;
  return Quote{true,
               at_open,
               reference_halfticks + side * cost,
               reference_halfticks,
               TAKER,
               friction.half_spread_halfticks,
               BAR};
}

// The fill of a limit order against a bar, if it has one. A limit that was in the market from the
// open, or only from some later moment in the bar. `best_ticks` is the best price that it is known
// to have seen.
FXBT_FN Quote limit_quote(Friction friction, const Bar& bar, i64 side, i64 limit_halfticks,
                          bool from_open, i64 best_ticks) {
  // A touch is not enough, as others are ahead in the queue, and the far side of the spread must
  // reach the limit too.
  const i64 through = side * limit_halfticks - larger(friction.half_spread_halfticks, 1LL);
  if (from_open && side * 2 * bar.open_ticks <= through) {
    Quote quote = market_quote(friction, side, 2 * bar.open_ticks, true);
    quote.price_halfticks = side * smaller(side * quote.price_halfticks, side * limit_halfticks);
    return quote;
  }
  return Quote{
      side * 2 * best_ticks <= through, false, limit_halfticks, limit_halfticks, MAKER, 0, BAR};
}

FXBT_FN i64 best_ticks_for(const Bar& bar, i64 side) {
  return side > 0 ? bar.low_ticks : bar.high_ticks;
}

// The price that an order gets from a bar that has no book.
FXBT_FN Quote order_quote(Friction friction, const Ledger& ledger, const Order& order,
                          const Bar& bar, i64 side) {
  const i64 close = 2 * ledger.mark_ticks, offset = 2 * order.offset_ticks;
  if (order.kind == LIMIT)
    return limit_quote(friction, bar, side, close - side * offset, true, best_ticks_for(bar, side));
  Quote quote = market_quote(friction, side, 2 * bar.open_ticks, true);
  if (order.kind == IOC)
    quote.exists =
        side * (quote.price_halfticks - close) <= friction.half_spread_halfticks + offset;
  return quote;
}

constexpr i64 ANY_LOTS = 1LL << 61;

// A price, and how much can be had at it.
struct Offer {
  Quote quote;
  i64 lots;
};

// The worst price that the order accepts, times its side. It counts from the book that was known
// when the order was sent.
FXBT_FN i64 worst_ticks(const Order& order, const Book& book, i64 side) {
  if (order.kind == MARKET) return 1LL << 60;
  return order.kind == LIMIT ? side * book.touch_ticks[side_index(side)] - order.offset_ticks
                             : side * book.touch_ticks[side_index(-side)] + order.offset_ticks;
}

// What the order can take from the other side's `level`-th level on arrival.
FXBT_FN Offer level_offer(const Terms& terms, const Order& order, const Book& book, i64 side,
                          i32 level) {
  const i32 at = side_index(-side) * BOOK_DEPTH + level;
  const i64 bid = book.level_ticks[0], ask = book.level_ticks[BOOK_DEPTH];
  const i64 price = 2 * side * book.level_ticks[at], worst = 2 * worst_ticks(order, book, side);
  return Offer{Quote{book.level_size[at] > 0.0 && price <= worst, true,
                     side * smaller(price + terms.slippage_halfticks, worst), bid + ask, TAKER,
                     ask - bid, LEVEL},
               whole_lots(book.level_size[at] * terms.lots_per_size)};
}

// What a limit that could take nothing on arrival gets by waiting in its queue.
FXBT_FN Offer resting_offer(const Terms& terms, const Order& order, const Book& book, i64 side) {
  const i64 limit = worst_ticks(order, book, side);
  const i64 short_by = side * book.crossed_ticks[side_index(side)] - limit;
  const i64 lots = short_by <= 0 ? ANY_LOTS
                   : short_by == 1
                       ? whole_lots(book.spare_size[side_index(side)] * terms.lots_per_size)
                       : 0;
  return Offer{Quote{order.kind == LIMIT && is_tradable(book) && lots > 0, false, 2 * side * limit,
                     2 * side * limit, MAKER, 0, short_by <= 0 ? CROSS : QUEUE},
               lots};
}

// The first price that an order can trade at, with or without a book.
FXBT_FN Offer first_offer(const Terms& terms, const Ledger& ledger, const Order& order,
                          const Bar& bar, const Book* book, i64 side) {
  if (!book)
    return Offer{order_quote(friction_of(terms, nullptr), ledger, order, bar, side), ANY_LOTS};
  const Offer taken = level_offer(terms, order, *book, side, 0);
  return taken.quote.exists ? taken : resting_offer(terms, order, *book, side);
}
