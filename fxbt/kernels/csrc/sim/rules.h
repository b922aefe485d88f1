// The built-in trading rules. Each takes O(1) a bar for any window, from one array of RollingStats
// that all runs share.
#pragma once
#include "bar.h"
#include "specialisation.h"

enum RuleKind : i64 { SMA, BREAKOUT, MEAN_REVERSION };

// docs/guides/strategies.md names each kind's windows and levels.
struct Rule {
  i64 kind;
  i64 windows[2];
  f64 levels[2];
};

// Prefix sums and breakout lengths of roll-adjusted prices. There is one for each bar, after one of
// zeros. The sums may wrap around: the rules use only combinations that do not depend on the
// price's level, and those fit.
struct RollingStats {
  u64 close_sum, square_sum;
  i64 highs_below, lows_above;  // how many bars back, unbroken, the close is beyond
};

// Returns the side that the rule wants to hold: -1, 0 or 1. `stats` points at the entry of the
// latest of `bars` bars.
template <i32 FLAGS>
FXBT_FN i64 follow_rule(const Rule& rule, const RollingStats* stats, i64 bars, f64 exposure) {
  const i64 first = rule.windows[0], second = rule.windows[1];
  auto sum = [&](i64 window) { return stats->close_sum - stats[-window].close_sum; };
  if (is_source<FLAGS & BY_RULE, BY_SMA>(rule.kind == SMA)) {
    if (bars < larger(first, second)) return 0;
    // Cross-multiplied, so a tie is exactly a tie.
    return i64(sum(first) * u64(second) - sum(second) * u64(first)) > 0 ? 1 : -1;
  }
  if (is_source<FLAGS & BY_RULE, BY_BREAKOUT>(rule.kind == BREAKOUT)) {
    if (stats->highs_below >= first) return 1;
    if (stats->lows_above >= first) return -1;
    return (exposure > 0.0 ? stats->lows_above : stats->highs_below) >= second ? 0 : i64(exposure);
  }
  if (bars < first) return 0;
  // The close's distance from the mean, and the standard deviation, both times the window.
  const u64 squares = stats->square_sum - stats[-first].square_sum;
  const f64 distance = f64(i64(sum(1) * u64(first) - sum(first)));
  const f64 deviation = sqrt(f64(squares * u64(first) - sum(first) * sum(first)));
  if (magnitude(distance) > rule.levels[0] * deviation) return distance > 0.0 ? -1 : 1;
  return exposure * distance >= -rule.levels[1] * deviation ? 0 : i64(exposure);
}
