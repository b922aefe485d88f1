// Decodes Databento's records into events. Their layouts are the same in DBN versions 1 to 3.
#pragma once
#include <unordered_map>

#include "events.h"

enum DbnShape : i64 { DBN_TRADES, DBN_LEVELS, DBN_SAMPLES, DBN_ORDERS };

struct DbnLayout {
  i64 shape, rtype, record_bytes, depth, latest_ns;
};

struct DbnResult {
  i64 records;  // fewer than were given if the next is not valid
  i64 symbols;
};

template <class T> T field_at(const u8* record, i32 offset) {
  T value;
  memcpy(&value, record + offset, sizeof value);
  return value;
}

// Reads a fixed-point price. Dividing gives the same double as parsing the decimal does, which
// multiplying would not.
inline f64 dbn_price(const u8* record, i32 offset) {
  const i64 billionths = field_at<i64>(record, offset);
  return billionths == std::numeric_limits<i64>::max() ? ABSENT : f64(billionths) / 1e9;
}

inline f64 dbn_size(const u8* record, i32 offset) {
  const u32 size = field_at<u32>(record, offset);
  return size == ~0u ? 0.0 : f64(size);
}

// Decodes up to `count` records, stopping at the first that is not valid. An event's `symbol`
// indexes `keys`: an instrument id << 20 | its day, as ids hold for a day only.
// `levels` is [count, 2, depth] of price and size.
inline void decode_dbn(const DbnLayout* layout, const u8* bytes, i64 count, i64 first_origin,
                       Event* events, f64* levels, i64* keys, DbnResult* result) {
  const DbnLayout form = *layout;
  const bool orders = form.shape == DBN_ORDERS;
  const i32 price_at = orders ? 24 : 16, action_at = orders ? 38 : 28;
  std::unordered_map<i64, i32> known;
  i64 last_key = -1, row = 0;
  for (i32 symbol = 0; row < count; ++row, bytes += form.record_bytes) {
    const u64 time_ns = field_at<u64>(bytes, orders ? 40 : 32);
    if (bytes[0] * 4 != form.record_bytes || bytes[1] != form.rtype ||
        time_ns >= u64(form.latest_ns))
      break;
    const i64 key = i64(field_at<u32>(bytes, 4)) << 20 | i64(time_ns / 86'400'000'000'000);
    if (key != last_key) {
      symbol = known.try_emplace(key, i32(known.size())).first->second;
      keys[symbol] = last_key = key;
    }
    // A sampled quote repeats the last trade, and a book's own adds and cancels are in its levels.
    u8 action = form.shape == DBN_SAMPLES ? 0 : bytes[action_at];
    if (!orders && action != TRADE && action != CLEAR) action = 0;
    const u8 side = bytes[action_at + 1];
    events[row] = Event{i64(time_ns),
                        first_origin + row,
                        dbn_price(bytes, price_at),
                        dbn_size(bytes, price_at + 8),
                        orders ? field_at<u64>(bytes, 16) : 0,
                        symbol,
                        field_at<unsigned short>(bytes, 2),
                        (side == 'B') - (side == 'A'),
                        action,
                        bytes[orders ? 36 : 30],
                        form.depth > 0};
    for (i32 book_side = 0; book_side < 2; ++book_side)
      for (i32 level = 0; level < form.depth; ++level) {
        *levels++ = dbn_price(bytes, 48 + 32 * level + 8 * book_side);
        *levels++ = dbn_size(bytes, 64 + 32 * level + 4 * book_side);
      }
  }
  *result = DbnResult{row, i64(known.size())};
}
