// The CPU twin of forward.cu: AVX2 and FMA where the processor has them, portable code elsewhere.
#include "forward.h"

#include "twins.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

struct Portable {
  static constexpr i32 ROWS = TILE_ROWS;

  template <class Body> FXBT_FN void each(i32 count, Body body) const {
    for (i32 i = 0; i < count; ++i) body(i);
  }

  void dense(const Unit* in, i32 inputs, const f32* weight, i32 outputs, Unit* out) const {
    for (i32 j = 0; j < outputs; ++j) {
      Unit sum = {};
      for (i32 i = 0; i < inputs; ++i)
        for (i32 r = 0; r < TILE_ROWS; ++r)
          sum.row[r] = fmaf(in[i].row[r], weight[i * outputs + j], sum.row[r]);
      out[j] = sum;
    }
  }
};

using TileFunction = void(const NetworkShape&, const Weights&, const f32*, i32, Unit*, i64, f32*);

void portable_tile(const NetworkShape& shape, const Weights& weights, const f32* features, i32 rows,
                   Unit* scratch, i64 span, f32* q) {
  forward_tile(Portable{}, shape, weights, features, rows, scratch, span, q);
}

#ifdef __x86_64__
#define FXBT_AVX2 __attribute__((target("avx2,fma")))

template <i32 OUTPUTS>
FXBT_AVX2 void dense_columns(const Unit* in, i32 inputs, const f32* weight, i32 stride, Unit* out) {
  __m256 low[OUTPUTS], high[OUTPUTS];
#pragma GCC unroll 6
  for (i32 j = 0; j < OUTPUTS; ++j) low[j] = high[j] = _mm256_setzero_ps();
  for (i32 i = 0; i < inputs; ++i, weight += stride) {
    const __m256 x_low = _mm256_loadu_ps(in[i].row), x_high = _mm256_loadu_ps(in[i].row + 8);
#pragma GCC unroll 6
    for (i32 j = 0; j < OUTPUTS; ++j) {
      const __m256 w = _mm256_set1_ps(weight[j]);
      low[j] = _mm256_fmadd_ps(x_low, w, low[j]);
      high[j] = _mm256_fmadd_ps(x_high, w, high[j]);
    }
  }
#pragma GCC unroll 6
  for (i32 j = 0; j < OUTPUTS; ++j) {
    _mm256_storeu_ps(out[j].row, low[j]);
    _mm256_storeu_ps(out[j].row + 8, high[j]);
  }
}

struct Avx2 : Portable {
  // Six outputs at a time fill 15 of the 16 vector registers.
  FXBT_AVX2 void dense(const Unit* in, i32 inputs, const f32* weight, i32 outputs,
                       Unit* out) const {
    i32 j = 0;
    for (; j + 6 <= outputs; j += 6) dense_columns<6>(in, inputs, weight + j, outputs, out + j);
    for (; j + 2 <= outputs; j += 2) dense_columns<2>(in, inputs, weight + j, outputs, out + j);
    if (j < outputs) dense_columns<1>(in, inputs, weight + j, outputs, out + j);
  }
};

// `flatten` pulls the shared code in, so that all of it is compiled for AVX2.
FXBT_AVX2 __attribute__((flatten)) void avx2_tile(const NetworkShape& shape, const Weights& weights,
                                                  const f32* features, i32 rows, Unit* scratch,
                                                  i64 span, f32* q) {
  forward_tile(Avx2{}, shape, weights, features, rows, scratch, span, q);
}
#endif

void run_tiles(TileFunction* tile, const NetworkShape& shape, const f32* flat_weights,
               const f32* features, i64 bars, i64 workers, f32* scratch, i64 span, f32* q) {
  const Weights weights = unpack_weights(shape, flat_weights);
  share_out((bars + TILE_ROWS - 1) / TILE_ROWS, workers, [&](i64 worker, i64 job) {
    const i64 first = job * TILE_ROWS;
    tile(shape, weights, features + first * shape.features,
         i32(smaller<i64>(TILE_ROWS, bars - first)),
         reinterpret_cast<Unit*>(scratch) + worker * 3 * span, span,
         q + first * shape.levels * shape.actions);
  });
}

}  // namespace

bool uses_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

void forward(const NetworkShape* shape, const f32* flat_weights, const f32* features, i64 bars,
             i64 workers, f32* scratch, i64 span, f32* q) {
  TileFunction* tile = portable_tile;
#ifdef __x86_64__
  if (uses_avx2()) tile = avx2_tile;
#endif
  run_tiles(tile, *shape, flat_weights, features, bars, workers, scratch, span, q);
}

void forward_portable(const NetworkShape* shape, const f32* flat_weights, const f32* features,
                      i64 bars, i64 workers, f32* scratch, i64 span, f32* q) {
  run_tiles(portable_tile, *shape, flat_weights, features, bars, workers, scratch, span, q);
}
