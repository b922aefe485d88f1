// The order book as an order sent at the last close meets it during one bar.
// Arrays of two hold the buyers' entry and then the sellers'.
#pragma once
#include "common.h"

constexpr i32 BOOK_DEPTH = 10;

// The book of one bar, reduced to what decides a fill. A limit above the bar's lowest sale is
// traded through, and one below it sees no volume. So the queue matters at one price only, and this
// record serves every offset at a fixed size.
struct Book {
  i64 touch_ticks[2];               // the best bid and ask when the order was sent
  i64 level_ticks[2 * BOOK_DEPTH];  // bids then asks when it arrived, best first
  f64 level_size[2 * BOOK_DEPTH];   // 0 ends a side; infinite where the data shows no size
  i64 crossed_ticks[2];             // the most patient limit that the market then crossed
  f64 spare_size[2];                // what traded one tick behind that, beyond the queue
};

// The index in a pair of those who trade on `side`: +1 to buy, -1 to sell.
FXBT_FN i32 side_index(i64 side) { return side < 0; }

// False if the bar ended before the order arrived, or its book was never fit to trade on.
FXBT_FN bool is_tradable(const Book& book) { return book.level_size[0] > 0.0; }

// The book at `index`, or null for -1. An instrument that has only bars may share an account with
// one that has books.
FXBT_FN const Book* book_at(const Book* books, i64 index) {
  return index < 0 ? nullptr : books + index;
}
