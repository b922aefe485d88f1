// The sizes of a pass through the network, which is made of library matrix products with our
// kernels between them.
#pragma once
#include "common.h"

constexpr i32 PACK = 8;  // floats that are loaded and worked on as one; see simd.h
constexpr i32 MAX_LEVELS = 9, MAX_ACTIONS = MAX_LEVELS + 3 + 8;

// On tensor cores: the bars that a warp takes in fast.cu and in fragments.h, and the hidden units
// that it loads at a time.
constexpr i32 WARP_BARS = 32, TILE_BARS = 16, CHUNK_UNITS = 4 * PACK;

// A pass runs `copies` networks side by side, on `bars` bars each. Every buffer has the copy as
// its first dimension and its last one padded to whole packs, with zeros.
struct PassDims {
  i64 bars;
#ifdef KNOWN_ATOMS
  // CUDA compiles these in, so that loops unroll and their loads are all in flight at once.
  static constexpr i64 is_bf16 = KNOWN_IS_BF16, copies = KNOWN_COPIES, features = KNOWN_FEATURES;
  static constexpr i64 width = KNOWN_WIDTH, head_width = KNOWN_HEAD_WIDTH, levels = KNOWN_LEVELS;
  static constexpr i64 actions = KNOWN_ACTIONS, atoms = KNOWN_ATOMS;
  i64 unread[8];
#else
  i64 is_bf16, copies, features, width, head_width, levels, actions, atoms;
#endif
};

// Where masses of probability are added as integers, this stands for 1.
constexpr f32 WHOLE_MASS = 0x1p30f;

constexpr f32 INPUT_LIMIT = 6.0f;  // standard deviations
constexpr f32 NORM_EPSILON = 1e-6f;

FXBT_FN f32 standardised(f32 feature, f32 mean, f32 scale) {
  return clamped((feature - mean) * scale, -INPUT_LIMIT, INPUT_LIMIT);
}
