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

// A row of reviews for each of these, then one for each action's share.
enum Review : i32 { DIVERGENCE, GAIN, GAIN_SQUARE, Q_MEAN, CLIPPED, Q_LOW_NEGATED, Q_HIGH, SHARES };

constexpr i32 REVIEWS = SHARES;

// Places in Health's sums and peaks. The sums have the first five reviews after the count.
constexpr i32 NORM_SUM = 6, SHARE_SUMS = 7, NORM_PEAK = 2;
