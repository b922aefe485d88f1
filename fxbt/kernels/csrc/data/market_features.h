// Market features, version 1, as float64 recurrences. docs/guides/data.md defines each one.
//
// Stored models depend on these exact values: a different set needs a new version beside this one.
// Only + - * / and sqrt are used, which round the same way on every platform.
#pragma once
#include "bar.h"

constexpr const char* FEATURE_NAMES[] = {"return_1",
                                         "return_5",
                                         "return_15",
                                         "return_60",
                                         "return_240",
                                         "average_distance_5",
                                         "average_distance_20",
                                         "average_distance_60",
                                         "average_distance_240",
                                         "volatility_short",
                                         "volatility_long",
                                         "tick_over_volatility",
                                         "range",
                                         "close_in_range",
                                         "volume_short",
                                         "volume_long",
                                         "session_sine",
                                         "session_cosine",
                                         "adx",
                                         "directional_balance",
                                         "cusum_up",
                                         "cusum_down"};
constexpr i32 FEATURE_COUNT = sizeof FEATURE_NAMES / sizeof *FEATURE_NAMES;

constexpr i32 HISTORY_BARS = 256;
constexpr i32 RETURN_BARS[] = {1, 5, 15, 60, 240};
constexpr i32 AVERAGE_SPANS[] = {5, 20, 60, 240};
constexpr i32 VARIANCE_SPANS[] = {15, 120, 1440};  // the middle one scales features and rewards
constexpr i32 VOLUME_SPANS[] = {20, 1440};
constexpr i32 ADX_SPAN = 27;  // Wilder's 14 periods: a weight of 1/14
constexpr f64 MIN_VOLATILITY_TICKS = 0.25;
constexpr f64 MAX_SIGMAS = 20.0;  // one jump after a quiet spell must not swamp the scaling
constexpr f64 CUSUM_DRIFT = 0.25;

// All that the recurrences remember. All zeros is the start. Prices are roll-adjusted.
struct FeatureState {
  i64 bars;
  i64 closes_ticks[HISTORY_BARS];
  i64 high_ticks, low_ticks;
  f64 average_distance_ticks[4];
  f64 variance[3];
  f64 volume[2];
  f64 up_move, down_move, adx;
  f64 cusum_up, cusum_down;
};

// An exponential average that is a plain mean until it has enough samples, so the first value
// does not linger.
inline void update_ema(f64& average, f64 value, i32 span, i64 samples) {
  average += larger(2.0 / (span + 1), 1.0 / f64(samples)) * (value - average);
}

// Compares two non-negative sizes on a scale of -1 to 1, without a logarithm.
inline f64 contrast(f64 a, f64 b) { return a + b > 0.0 ? (a - b) / (a + b) : 0.0; }

// Two parabolas that follow sin(2 pi turns), for turns in [0, 2).
inline f64 wave(f64 turns) {
  const f64 x = 2.0 * (turns < 1.0 ? turns : turns - 1.0) - 1.0;
  return -4.0 * x * (1.0 - magnitude(x));
}

inline f64 volatility_of(const FeatureState& state) {
  return larger(sqrt(state.variance[1]), MIN_VOLATILITY_TICKS);
}

// Adds one bar to the state, and writes its features in the order of FEATURE_NAMES.
inline void advance_features(FeatureState& state, const Bar& bar, f64 session_turns, f32* out) {
  const i64 close = bar.close_ticks + bar.adjust_ticks;
  const i64 high = bar.high_ticks + bar.adjust_ticks, low = bar.low_ticks + bar.adjust_ticks;
  const i64 t = state.bars++, moves = larger(t, 1LL);
  if (t == 0) {
    for (i64& earlier : state.closes_ticks) earlier = close;
    state.high_ticks = high;
    state.low_ticks = low;
  }
  auto change = [&](i32 bars) {
    return f64(close - state.closes_ticks[(t + HISTORY_BARS - bars) % HISTORY_BARS]);
  };
  auto put = [&](f64 value) { *out++ = f32(value); };
  // Lagged: a bar is measured against the volatility known before it.
  const f64 sigma = volatility_of(state), move = change(1);
  auto sigmas = [&](f64 ticks, i32 bars) {
    return clamped(ticks / (sigma * sqrt(f64(bars))), -MAX_SIGMAS, MAX_SIGMAS);
  };

  for (const i32 bars : RETURN_BARS) put(sigmas(change(bars), bars));
  for (i32 i = 0; i < 4; ++i) {
    // Kept as a distance, not a level, so the price's size costs no precision.
    f64& distance = state.average_distance_ticks[i];
    distance = (distance + move) * (1.0 - 2.0 / (AVERAGE_SPANS[i] + 1));
    put(sigmas(distance, AVERAGE_SPANS[i]));
  }

  for (i32 i = 0; i < 3; ++i) update_ema(state.variance[i], move * move, VARIANCE_SPANS[i], moves);
  put(contrast(sqrt(state.variance[0]), sqrt(state.variance[1])));
  put(contrast(sqrt(state.variance[1]), sqrt(state.variance[2])));
  put(1.0 / volatility_of(state));
  put(sigmas(f64(high - low), 1));
  put(clamped(contrast(f64(close - low), f64(high - close)), -1.0, 1.0));

  for (i32 i = 0; i < 2; ++i) {
    update_ema(state.volume[i], bar.volume, VOLUME_SPANS[i], t + 1);
    put(contrast(bar.volume, state.volume[i]));
  }
  put(wave(session_turns));
  put(wave(session_turns + 0.25));

  // The true range divides both directional indices alike, so it cancels out of the ADX.
  const i64 up = high - state.high_ticks, down = state.low_ticks - low;
  update_ema(state.up_move, up > down && up > 0 ? f64(up) : 0.0, ADX_SPAN, moves);
  update_ema(state.down_move, down > up && down > 0 ? f64(down) : 0.0, ADX_SPAN, moves);
  const f64 balance = contrast(state.up_move, state.down_move);
  update_ema(state.adx, magnitude(balance), ADX_SPAN, moves);
  put(state.adx);
  put(balance);

  // The first few moves have no volatility to be measured against, and a CUSUM would remember it.
  const f64 shock = t > VARIANCE_SPANS[0] ? sigmas(move, 1) : 0.0;
  put(state.cusum_up = clamped(state.cusum_up + shock - CUSUM_DRIFT, 0.0, MAX_SIGMAS));
  put(state.cusum_down = clamped(state.cusum_down - shock - CUSUM_DRIFT, 0.0, MAX_SIGMAS));

  state.closes_ticks[t % HISTORY_BARS] = close;
  state.high_ticks = high;
  state.low_ticks = low;
}

// Fills the first FEATURE_COUNT columns of features [count, columns].
inline void market_features(FeatureState* state, const Bar* bars, const f64* session_turns,
                            i64 count, i64 columns, f32* features, f32* volatility_ticks) {
  for (i64 t = 0; t < count; ++t) {
    advance_features(*state, bars[t], session_turns[t], features + t * columns);
    volatility_ticks[t] = f32(volatility_of(*state));
  }
}
