// The loss of a fused update, and the statistics that are kept of it.
#pragma once
#include "common.h"

struct Loss {
  i64 orders, branches;  // how many Q values the order branch has, and how many branches have any
  f32 value_range, discount;  // the discount over all the steps
  f32 huber_weight, huber_delta, cql_weight;
  f32 sharpe_weight, moment_weight;
  i64 epoch_updates;
};

FXBT_FN f32 huber_gradient(const Loss& loss, f32 miss) {
  return loss.huber_weight * clamped(miss, -loss.huber_delta, loss.huber_delta);
}

// The statistics that are taken of each sample. Each has a row, and from SHARES on there is a row
// for each action: the share of levels at which it is the greedy choice.
enum SampleStat : i32 {
  DIVERGENCE,
  GAIN,
  GAIN_SQUARE,
  Q_MEAN,
  CLIPPED,
  Q_LOW_NEGATED,
  Q_HIGH,
  SHARES
};

constexpr i32 SAMPLE_STATS = SHARES;

// Indices into the sums and peaks of train/health.py. The sums begin with the count of updates and
// the first five SampleStats.
constexpr i32 NORM_SUM = 6, SHARE_SUMS = 7, NORM_PEAK = 2;
