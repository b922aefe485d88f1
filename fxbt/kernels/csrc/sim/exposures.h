// Helpers for strategies that are worked out on the host, before the scan.
#pragma once
#include "decide.h"

// Exponential means of `values`, which start as plain ones. `state` is the count and the mean.
inline void exponential_means(const f64* values, i64 count, f64 weight, f64* state, f64* means) {
  f64 seen = state[0], mean = state[1];
  for (i64 t = 0; t < count; ++t)
    means[t] = mean += larger(weight, 1.0 / ++seen) * (values[t] - mean);
  state[0] = seen, state[1] = mean;
}

// The exposures that a source's decisions ask for, if each is filled at once. `leg` carries the
// state from one call to the next.
inline void follow_decisions(const DecisionSource* source, const f64* exposures,
                             const Action* table, const RollingStats* rolling_stats, i64 count,
                             Leg* leg, f64* followed) {
  const Cap size{larger(source->space.levels / 2, 1LL), NO_CAUSE};
  for (i64 bar = 0; bar < count && leg->ledger.fault == NO_FAULT; ++bar) {
    ++leg->bars;
    const OrderRequest request = request_order<BY_ANY>(*source, {exposures, table, rolling_stats},
                                                       bar, *leg, Allowance{size, size, size});
    leg->ledger.position_lots = request.order.target_lots;
    followed[bar] = leg->exposure = request.exposure;
  }
}
