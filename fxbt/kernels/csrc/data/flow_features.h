// Order-flow features, version 1, as float64 recurrences. docs/guides/events.md defines each one.
//
// Stored models depend on these exact values, as they do on those in market_features.h.
#pragma once
#include "market_features.h"

// One bar's measures, in the order of MEASURES in fxbt/data/order_flow.py. Prices are in ticks.
struct Measures {
  f64 bid, ask, bid_size, ask_size, bid_depth, ask_depth, bid_reach, ask_reach;
  f64 ofi, deep_ofi, bought, sold;
};

constexpr i32 FLOW_FEATURE_COUNT = 8;
constexpr i32 DEPTH_SPAN = 120, BUCKET_SPAN = 1440, VPIN_BUCKETS = 50;

// All that the recurrences remember. All zeros is the start.
struct FlowState {
  i64 bars, buckets;
  f64 touch_size, depth, bucket_size;
  f64 filled, imbalance;  // of the open bucket, as shares of it
  f64 imbalances[VPIN_BUCKETS];
};

// Adds one bar to VPIN, and returns it. See Easley, Lopez de Prado and O'Hara 2012: the mean
// imbalance of the last buckets of equal volume. A bucket is an average bar's volume, which needs
// no setting and no later data.
inline f64 advance_vpin(FlowState& state, f64 bought, f64 sold) {
  update_ema(state.bucket_size, bought + sold, BUCKET_SPAN, state.bars);
  const f64 lean = contrast(bought, sold);
  f64 left = bought + sold > 0.0 ? (bought + sold) / state.bucket_size : 0.0;
  // A bar weighs 2 / (BUCKET_SPAN + 1) or more in its own average, which bounds this loop.
  for (left = smaller(left, f64(BUCKET_SPAN)); left >= 1.0 - state.filled;) {
    left -= 1.0 - state.filled;
    state.imbalances[state.buckets++ % VPIN_BUCKETS] =
        magnitude(state.imbalance + lean * (1.0 - state.filled));
    state.filled = state.imbalance = 0.0;
  }
  state.filled += left;
  state.imbalance += lean * left;
  f64 sum = 0.0;
  for (const f64 each : state.imbalances) sum += each;
  return sum / f64(clamped<i64>(state.buckets, 1, VPIN_BUCKETS));
}

// Fills features [count, FLOW_FEATURE_COUNT], in the order of FLOW_FEATURES in order_flow.py.
inline void flow_features(FlowState* state, const Measures* measures, const f32* volatility_ticks,
                          i64 count, f32* features) {
  for (i64 t = 0; t < count; ++t) {
    const Measures& m = measures[t];
    auto put = [&](f64 value) { *features++ = f32(value); };
    auto put_sigmas = [&](f64 ticks) {
      put(clamped(ticks / f64(volatility_ticks[t]), -MAX_SIGMAS, MAX_SIGMAS));
    };
    auto over = [](f64 a, f64 b) { return b > 0.0 ? a / b : 0.0; };
    ++state->bars;
    update_ema(state->touch_size, (m.bid_size + m.ask_size) / 2, DEPTH_SPAN, state->bars);
    update_ema(state->depth, (m.bid_depth + m.ask_depth) / 2, DEPTH_SPAN, state->bars);
    // Flow over depth is about the ticks that it moves the price by.
    put_sigmas(over(m.ofi, state->touch_size));
    put_sigmas(over(m.deep_ofi, state->depth));
    put(contrast(m.bid_depth, m.ask_depth));
    put_sigmas((m.ask - m.bid) / 2 * contrast(m.bid_size, m.ask_size));
    put_sigmas(m.ask - m.bid);
    // A side's slope is its depth over its reach. Multiplied out, a reach of 0 does no harm.
    put(contrast(m.bid_depth * m.ask_reach, m.ask_depth * m.bid_reach));
    put(contrast(m.bought, m.sold));
    put(advance_vpin(*state, m.bought, m.sold));
  }
}
