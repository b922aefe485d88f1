// The branches of a row of Q values, and the CQL penalty on each.
#pragma once
#include "dims.h"
#include "loss.h"
#include "team.h"

// The branch that `action` belongs to.
struct Branch {
  i32 first, end;
  f32 best = Larger::NONE;

  FXBT_FN Branch(const PassDims& size, const Loss& loss, const f32* q, i32 action) {
    const i32 second = i32(size.levels), third = second + i32(loss.orders),
              count = i32(size.actions);
    first = action < second ? 0 : action < third ? second : third;
    end = action < second ? second : action < third ? third : count;
    for (i32 other = 0; other < count; ++other)
      best = larger(best, other >= first && other < end ? q[other] : best);
  }

  // One of its actions' share of the softmax of its Q values.
  FXBT_FN f32 soft_share(const f32* q, i32 action) const {
    f32 mass = 0.0f;
    for (i32 other = first; other < end; ++other) mass += expf(q[other] - best);
    return expf(q[action] - best) / mass;
  }
};

// The gradient of the CQL penalty with respect to one Q value. The penalty is the mean over
// branches of their soft maximum less their best value.
FXBT_FN f32 cql_gradient(const PassDims& size, const Loss& loss, const f32* q, i32 action) {
  const Branch branch(size, loss, q, action);
  return (branch.soft_share(q, action) - f32(q[action] == branch.best)) / f32(loss.branches);
}
