// The sizes of a pass of the network that is made of library matrix products and our kernels.
#pragma once
#include "common.h"

constexpr i32 PACK = 8;

// A pass runs `copies` networks side by side, on `bars` bars each. Every buffer has the copy as
// its first dimension and its last one padded to whole packs, with zeros.
struct Geometry {
  i64 is_bf16, copies, bars;
  i64 features, width, head_width, levels, actions, atoms;
};

constexpr f32 INPUT_LIMIT = 6.0f;  // standard deviations
constexpr f32 NORM_EPSILON = 1e-6f;

FXBT_FN f32 standardised(f32 feature, f32 mean, f32 scale) {
  return clamped((feature - mean) * scale, -INPUT_LIMIT, INPUT_LIMIT);
}
