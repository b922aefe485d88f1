// What the kernels of layers.cu share with their tensor-core forms in trunk.cu.
#pragma once
#include "simd.h"

// The pack at column `at` of a bar's inputs: `shared` values `from` a table, then the `rest`.
FXBT_FN Pack input_pack(const f32* from, const f32* rest, i32 shared, i32 count, i32 at) {
  return pack_of([&](i32 i) {
    const i32 column = at + i;
    return column < shared ? from[column] : column < count ? rest[column - shared] : 0.0f;
  });
}

FXBT_FN f32 norm_scale(Lanes lanes, Pack squares, i64 width) {
  return 1.0f / sqrtf(total(lanes, squares) / f32(width) + NORM_EPSILON);
}
