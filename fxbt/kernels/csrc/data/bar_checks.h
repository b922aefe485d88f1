// Validates bars from a feed, in one pass, before the kernels use them.
#pragma once
#include "bar.h"

// Sets `is_sound` to whether all the bars are valid. Every field must lie between those of `lowest`
// and `highest`, and no bar may overlap the next.
inline void check_bars(const Bar* bars, i64 count, Bar lowest, Bar highest, i64* is_sound) {
  constexpr i32 FIELDS = sizeof(Bar) / sizeof(u64);
  u64 low[FIELDS], high[FIELDS];
  memcpy(low, &lowest, sizeof low), memcpy(high, &highest, sizeof high);
  // A difference that goes below zero sets the top bit. Floats from +0 up are ordered as their bits
  // are, so the volume needs no case of its own.
  u64 below_zero[FIELDS] = {};
  bool overlaps = false;
  for (i64 t = 0; t < count; ++t) {
    u64 fields[FIELDS];
    // This is the first pass over the bars, so it waits for memory.
    __builtin_prefetch(bars + smaller(t + 32, count)),
        __builtin_prefetch(&bars[smaller(t + 32, count - 1)].volume);
    memcpy(fields, bars + t, sizeof fields);
    for (i32 i = 0; i < FIELDS; ++i) below_zero[i] |= (fields[i] - low[i]) | (high[i] - fields[i]);
    overlaps |=
        (bars[t].open_ns >= bars[t].close_ns) | (t && bars[t - 1].close_ns > bars[t].open_ns);
  }
  *is_sound = !overlaps;
  for (const u64 bits : below_zero) *is_sound &= !(bits >> 63);
}
