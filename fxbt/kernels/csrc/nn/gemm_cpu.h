// fp32 matrix products for training on the CPU. The matrices are small, and PyTorch's library
// spends a fifth of its time on clearing and repacking them.
#pragma once
#include "pool.h"
#include "vector.h"

// A strided view of a batch of matrices.
template <class T> struct Matrices {
  T* first;
  i64 batch_stride, row_stride, column_stride;

  FXBT_FN T* at(i64 batch, i64 row, i64 column) const {
    return first + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

// A strip of the right matrix is this deep, so that it stays in the first-level cache.
constexpr i32 STRIP_DEPTH = 128;
using Strip = f32[STRIP_DEPTH][BLOCK_COLUMNS];

__attribute__((noinline)) inline void put_part(f32* to, Vector sum, i64 count, bool adds) {
  for (i64 j = 0; j < count; ++j) to[j] = adds ? to[j] + sum[j] : sum[j];
}

// Sets, or with `adds` adds to, `rows` by `columns` of `out`.
template <i32 ROWS, i32 VECTORS>
void multiply_strip(Matrices<const f32> left, const Strip& strip, i64 depth, i64 rows, i64 columns,
                    bool adds, Matrices<f32> out) {
  if constexpr (VECTORS > 1)
    if (columns <= (VECTORS - 1) * LANES)
      return multiply_strip<ROWS, VECTORS - 1>(left, strip, depth, rows, columns, adds, out);
  for (; rows >= ROWS; rows -= ROWS) {
    Vector sums[ROWS][VECTORS] = {};
    for (i64 i = 0; i < depth; ++i)
#pragma GCC unroll 8
      for (i32 r = 0; r < ROWS; ++r)
#pragma GCC unroll 8
        for (i32 v = 0; v < VECTORS; ++v)
          sums[r][v] = multiply_add(*left.at(0, r, i), vector_at(strip[i] + v * LANES), sums[r][v]);
#pragma GCC unroll 8
    for (i32 r = 0; r < ROWS; ++r)
#pragma GCC unroll 8
      for (i32 v = 0; v < VECTORS; ++v) {
        f32* to = out.at(0, r, 0) + v * LANES;
        if (v + 1 < VECTORS || columns == VECTORS * LANES)
          put_vector(to, adds ? vector_at(to) + sums[r][v] : sums[r][v]);
        else
          put_part(to, sums[r][v], columns - v * LANES, adds);
      }
    left.first = left.at(0, ROWS, 0), out.first = out.at(0, ROWS, 0);
  }
  if constexpr (ROWS > 1)
    if (rows) multiply_strip<ROWS / 2, VECTORS>(left, strip, depth, rows, columns, adds, out);
}

// Sets `out` to left times right for each batch, or with `adds` adds that to it. The rows of `out`
// must be contiguous. Each sum has one order, however many threads there are.
inline void multiply(Matrices<const f32> left, Matrices<const f32> right, i64 batches, i64 rows,
                     i64 depth, i64 columns, bool adds, Matrices<f32> out) {
  // Each job packs its own strips, so bands of rows are cut only where strips are too few to share.
  const i64 strips = (columns + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS;
  const i64 bands = clamped(16 / (batches * strips), 1LL, larger(rows / 128, 1LL));
  const i64 band_rows = (rows + bands - 1) / bands;
  parallel_for(batches * bands * strips, 1, [&](i64 job) {
    const i64 column = job % strips * BLOCK_COLUMNS, row = job / strips % bands * band_rows;
    const i64 batch = job / strips / bands, width = smaller<i64>(BLOCK_COLUMNS, columns - column);
    alignas(64) Strip strip;
    if (width < BLOCK_COLUMNS) memset(strip, 0, sizeof strip);
    for (i64 first = 0; first < depth; first += STRIP_DEPTH) {
      const i64 count = smaller<i64>(STRIP_DEPTH, depth - first);
      const f32* from = right.at(batch, first, column);
      if (right.column_stride == 1)
        for (i64 i = 0; i < count; ++i) memcpy(strip[i], from + i * right.row_stride, 4 * width);
      else  // a cache line of each column at a time
        for (i64 top = 0; top < count; top += 16)
          for (i64 j = 0; j < width; ++j)
            for (i64 i = top; i < smaller(top + 16, count); ++i)
              strip[i][j] = from[i * right.row_stride + j * right.column_stride];
      multiply_strip<BLOCK_ROWS, BLOCK_COLUMNS / LANES>(
          {left.at(batch, row, first), 0, left.row_stride, left.column_stride}, strip, count,
          smaller(band_rows, rows - row), width, adds || first != 0,
          {out.at(batch, row, column), 0, out.row_stride, 1});
    }
  });
}
