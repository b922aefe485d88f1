#include "forward.h"

struct Block {
  static constexpr i32 ROWS = 1;

  template <class Body> FXBT_FN void each(i32 count, Body body) const {
    for (i32 i = threadIdx.x; i < count; i += blockDim.x) body(i);
    __syncthreads();
  }

  FXBT_FN void dense(const Unit* in, i32 inputs, const f32* weight, i32 outputs, Unit* out) const {
    each(outputs, [&](i32 j) {
      Unit sum = {};
      for (i32 i = 0; i < inputs; ++i) {
        const Unit x = in[i];
        const f32 w = __ldg(weight + i * outputs + j);
        for (i32 r = 0; r < TILE_ROWS; ++r) sum.row[r] = fmaf(x.row[r], w, sum.row[r]);
      }
      out[j] = sum;
    });
  }
};

// Each block takes tiles in turn. Its scratch is in global memory, not shared, so that no layer
// is too wide for any card.
extern "C" __global__ void forward(const NetworkShape* shape, const f32* flat_weights,
                                   const f32* features, i64 bars, i64 workers, f32* scratch,
                                   i64 span, f32* q) {
  const Weights weights = unpack_weights(*shape, flat_weights);
  Unit* own_scratch = reinterpret_cast<Unit*>(scratch) + blockIdx.x * 3 * span;
  for (i64 first = i64(blockIdx.x) * TILE_ROWS; first < bars; first += workers * TILE_ROWS)
    forward_tile(Block{}, *shape, weights, features + first * shape->features,
                 i32(smaller<i64>(TILE_ROWS, bars - first)), own_scratch, span,
                 q + first * shape->levels * shape->actions);
}
