// Builds the RollingStats that the rules in rules.h read.
#pragma once
#include "rules.h"

// Fills `rolling_stats` for the `earlier` bars and then the `later` ones. It has one entry more
// than there are bars, and `close_range` gets the lowest and highest close. Breakouts are counted
// back `lookback` bars or more.
inline void build_rolling_stats(const Bar* earlier, i64 earlier_count, const Bar* later,
                                i64 later_count, i64 lookback, RollingStats* rolling_stats,
                                i64* close_range) {
  auto bar_at = [&](i64 t) -> const Bar& {
    return t < earlier_count ? earlier[t] : later[t - earlier_count];
  };
  u64 close_sum = 0, square_sum = 0;
  i64 lowest = 1LL << 62, highest = -lowest;
  rolling_stats[0] = RollingStats{};
  for (i64 t = 0; t < earlier_count + later_count; ++t) {
    const i64 close = bar_at(t).close_ticks + bar_at(t).adjust_ticks;
    auto bars_beyond = [&](i64 side, i64 Bar::* extreme, i64 RollingStats::* beyond) FXBT_INLINE {
      i64 back = 0;
      while (back < smaller(t, lookback)) {
        const Bar& before = bar_at(t - 1 - back);
        if (side * (before.*extreme + before.adjust_ticks) >= side * close) break;
        // This close also clears whatever a close short of it cleared.
        const bool covers = side * (before.close_ticks + before.adjust_ticks) <= side * close;
        back += 1 + (covers ? rolling_stats[t - back].*beyond : 0);
      }
      return back;
    };
    lowest = smaller(lowest, close), highest = larger(highest, close);
    rolling_stats[t + 1] =
        RollingStats{close_sum += u64(close), square_sum += u64(close) * u64(close),
                     bars_beyond(1, &Bar::high_ticks, &RollingStats::highs_below),
                     bars_beyond(-1, &Bar::low_ticks, &RollingStats::lows_above)};
  }
  close_range[0] = lowest, close_range[1] = highest;
}
