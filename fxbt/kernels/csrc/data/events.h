// Trades, quotes and orders in the one form that every reader produces.
#pragma once
#include <limits>

#include "book.h"

constexpr f64 ABSENT = std::numeric_limits<f64>::quiet_NaN();
constexpr f64 INFINITE = std::numeric_limits<f64>::infinity();

// Databento's letters, and one of ours for feeds that state a level's new size.
enum EventAction : u8 {
  TRADE = 'T',
  ADD = 'A',
  CANCEL = 'C',
  MODIFY = 'M',
  CLEAR = 'R',
  SET_LEVEL = 'L'
};
enum EventFlag : u8 { LAST = 128, TOP_OF_BOOK = 64, SNAPSHOT = 32 };

struct Event {
  i64 time_ns;
  i64 origin;  // which file and line, for messages
  f64 price, size;
  u64 order_id;
  i32 symbol;
  i32 venue;
  i32 side;  // +1 for a bid or a buyer's trade, -1 for an ask or a seller's, 0 if unknown
  u8 action, flags;
  u8 shows_book;  // whether its row of levels is the book. On a trade, that is the book before it
};

struct Level {
  f64 price, size;
};

// The best levels of one side. Ask prices are negated, so that higher is better on both sides.
struct Ladder {
  Level levels[BOOK_DEPTH]{};
  i32 count = 0;
};

// The bits of a double. Compares more quickly than the number does.
inline u64 bits_of(f64 value) {
  u64 bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// The best levels of the bids and of the asks.
struct BookTop {
  Ladder sides[2];

  f64 bid() const { return sides[0].levels[0].price; }
  f64 ask() const { return -sides[1].levels[0].price; }
};

// Counts one kind of irregular event, and keeps the origin of the first for the user's warning.
struct AnomalyCount {
  i64 count, origin;

  void record(i64 where) {
    if (count++ == 0) origin = where;
  }
};
