// The tables that tell the tensor-core kernels where a network's buffers are. Fields that are not
// counts or strides are addresses on the device.
#pragma once
#include "common.h"

// One layer of the trunk, or the head's first. A pair is the online network's, then the target's.
struct LayerBuffers {
  i64 matrices[2], vectors[2];
  i64 inputs, products, grads;
};

// Up to GRADIENT_TILE by GRADIENT_TILE of a weight's gradient, summed over one slice of rows.
// Strides are in elements.
struct GradientJob {
  i64 rows;
  i64 grads, grad_columns, grad_row_stride, grad_pack_stride;
  i64 inputs, input_columns, input_row_stride;  // no columns if only `sums` are wanted
  i64 matrix;                                   // has the inputs' row stride
  i64 sums;                                     // of the columns of `grads`, or 0
};

constexpr i32 GRADIENT_TILE = 64, GRADIENT_WARPS = 4;
