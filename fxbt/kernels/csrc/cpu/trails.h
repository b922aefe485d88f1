// Builds the trail that the rules in rules.h read.
#pragma once
#include "rules.h"

// `trails` has count + 1 entries. Breakouts are counted back `lookback` bars or more.
inline void build_trails(const Bar* bars, i64 count, i64 lookback, Trail* trails) {
  trails[0] = Trail{};
  for (i64 t = 0; t < count; ++t) {
    const i64 close = bars[t].close_ticks + bars[t].adjust_ticks;
    auto bars_beyond = [&](i64 side, i64 Bar::* extreme, i64 Trail::* beyond) {
      i64 back = 0;
      while (back < smaller(t, lookback)) {
        const Bar& earlier = bars[t - 1 - back];
        if (side * (earlier.*extreme + earlier.adjust_ticks) >= side * close) break;
        // This close also clears whatever a close short of it cleared.
        const bool covers = side * (earlier.close_ticks + earlier.adjust_ticks) <= side * close;
        back += 1 + (covers ? trails[t - back].*beyond : 0);
      }
      return back;
    };
    trails[t + 1] =
        Trail{trails[t].close_sum + u64(close), trails[t].square_sum + u64(close) * u64(close),
              bars_beyond(1, &Bar::high_ticks, &Trail::highs_below),
              bars_beyond(-1, &Bar::low_ticks, &Trail::lows_above)};
  }
}
