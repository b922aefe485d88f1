// The `native` runtime: features to Q values, with the same bits on the CPU and on CUDA.
//
// Every sum is one ascending chain and only correctly rounded operations are used, so the result
// depends neither on the device nor on how work is divided. forward.cu and forward_cpu.h divide it
// differently, and take each element's arithmetic from here.
#pragma once
#include "dims.h"

struct NetworkShape {
  i64 features, width, head_width, levels, actions, atoms, blocks;
};

// The CPU takes matrices as [outputs / PANEL][inputs][PANEL], and vectors padded likewise.
constexpr i32 PANEL = 16;

// On CUDA: the threads in a block, and the bars and outputs of a dense layer that each computes.
constexpr i32 THREADS = 128, DENSE_BARS = 4, DENSE_UNITS = 32;

// RMSNorm's factor, from the chain fmaf(x, x, squares) over a layer's biased outputs.
FXBT_FN f32 norm_factor(f32 squares, i32 width) {
  return 1.0f / sqrtf(squares / f32(width) + NORM_EPSILON);
}

FXBT_FN f32 normalised(f32 biased, f32 factor, f32 gain) {
  return larger(biased * factor * gain, 0.0f);
}

// e^x for x <= 0, to about 2 units in the last place. Library versions differ between devices.
FXBT_FN f32 exp_nonpositive(f32 x) {
  x = larger(x, -80.0f);
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const f32 shifted = fmaf(x, 1.44269504f, 12582912.0f), twos = shifted - 12582912.0f;
  const f32 r = fmaf(twos, 2.12194440e-4f, fmaf(twos, -0.693359375f, x));
  f32 series = 1.0f / 720;
  series = fmaf(series, r, 1.0f / 120);
  series = fmaf(series, r, 1.0f / 24);
  series = fmaf(series, r, 1.0f / 6);
  series = fmaf(series, r, 0.5f);
  series = fmaf(series, r, 1.0f);
  series = fmaf(series, r, 1.0f);
  return series * float_from_bits(i32((bits_of(shifted) + 127) << 23));
}
