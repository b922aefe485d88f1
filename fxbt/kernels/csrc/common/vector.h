// The widest SIMD vector of floats that this CPU build has, for matrix products.
#pragma once
#include "common.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

// A block of sums is BLOCK_ROWS by BLOCK_COLUMNS: as many as the registers hold.
#if defined(__AVX512F__)
constexpr i32 LANES = 16, BLOCK_ROWS = 6, BLOCK_COLUMNS = 64;
#else
constexpr i32 LANES = 8, BLOCK_ROWS = 6, BLOCK_COLUMNS = 16;
#endif
using Vector = f32 __attribute__((vector_size(4 * LANES)));
// Only for memory. GCC would keep sums of this type out of registers.
typedef f32 Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

FXBT_FN Vector vector_at(const f32* at) { return *reinterpret_cast<const Unaligned*>(at); }
FXBT_FN void put_vector(f32* at, Vector x) { *reinterpret_cast<Unaligned*>(at) = x; }

FXBT_FN Vector multiply_add(f32 x, Vector y, Vector sum) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(_mm512_set1_ps(x), y, sum);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(_mm256_set1_ps(x), y, sum);
#else
  for (i32 i = 0; i < LANES; ++i) sum[i] = fmaf(x, y[i], sum[i]);
  return sum;
#endif
}
