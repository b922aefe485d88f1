// The loops with which an FXBT_KERNEL divides its work, so that one source serves both devices. On
// CUDA each item gets a thread (`for_threads`), some lanes of a warp (`for_rows`) or a block
// (`for_teams`). On the CPU each item gets one thread. Sums are added in a fixed order on either.
#pragma once
#include "common.h"

#ifndef __CUDACC__
#include "pool.h"
#include "threads.h"
#endif

// Operators for `reduce`. NONE is the identity.
struct Add {
  static constexpr f32 NONE = 0.0f;
  FXBT_FN f32 operator()(f32 a, f32 b) const { return a + b; }
};
struct Larger {
  static constexpr f32 NONE = -3.402823466e38f;
  FXBT_FN f32 operator()(f32 a, f32 b) const { return larger(a, b); }
};

#ifdef __CUDACC__

// The adjacent threads of a warp that share one row. All such groups in a warp must make the same
// calls of `reduce`.
struct Lanes {
  i32 first, stride;

  template <class Op> FXBT_FN f32 reduce(f32 value, Op op) const {
#pragma unroll
    for (i32 reach = 16; reach != 0; reach /= 2)
      if (reach < stride) value = op(value, __shfl_xor_sync(~0u, value, reach));
    return value;
  }
};

// The threads that share one item: a block of whole warps.
struct Team {
  FXBT_FN bool leads() const { return threadIdx.x == 0; }
  FXBT_FN void wait() const { __syncthreads(); }

  template <class Body> FXBT_FN void each(i32 count, Body body) const {
    for (i32 i = threadIdx.x; i < count; i += blockDim.x) body(i);
  }

  template <class Body> FXBT_FN void each(i32 rows, i32 columns, Body body) const {
    each(rows * columns, [&](u32 i) { body(i32(i / u32(columns)), i32(i % u32(columns))); });
  }

  // Calls use(row, column, load(row, column)). A thread has several loads in flight at once.
  template <class Load, class Use>
  FXBT_FN void each(i32 rows, i32 columns, Load load, Use use) const {
    const u32 count = rows * columns, width = columns;
    for (u32 first = threadIdx.x; first < count; first += 4 * blockDim.x) {
      f32 values[4];
      auto index = [&](i32 i) { return smaller(first + i * blockDim.x, count - 1); };
#pragma unroll
      for (i32 i = 0; i < 4; ++i) values[i] = load(index(i) / width, index(i) % width);
#pragma unroll
      for (i32 i = 0; i < 4; ++i)
        if (first + i * blockDim.x < count) use(index(i) / width, index(i) % width, values[i]);
    }
  }

  template <class Op> FXBT_FN f32 reduce(f32 value, Op op) const {
    __shared__ f32 by_warp[32];
    value = Lanes{0, 32}.reduce(value, op);
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    wait();
    value = Lanes{0, 32}.reduce(
        threadIdx.x % 32 < blockDim.x / 32 ? by_warp[threadIdx.x % 32] : Op::NONE, op);
    wait();
    return value;
  }
};

template <class Body> FXBT_FN void for_threads(i64 count, Body body) {
  if (thread_index() < count) body(u32(thread_index()));
}

template <class Body> FXBT_FN void for_threads(i64 count, i64, Body body) {
  for_threads(count, body);
}

// Each row has as many lanes as `lanes_for` in nn/layers.py gives for its `packs`.
template <class Body> FXBT_FN void for_rows(i64 count, i32 packs, Body body) {
  const i32 shift = (packs > 1) + (packs > 2) + (packs > 4) + (packs > 8) + (packs > 16);
  const i32 stride = 1 << shift;
  const i64 row = thread_index() >> shift;
  if (row < count) body(Lanes{i32(threadIdx.x) & (stride - 1), stride}, u32(row));
}

template <class Body> FXBT_FN void for_teams(i64, Body body) { body(Team{}, blockIdx.x); }

#else

struct Lanes {
  static constexpr i32 first = 0, stride = 1;
  template <class Op> FXBT_FN f32 reduce(f32 value, Op) const { return value; }
};

struct Team {
  FXBT_FN bool leads() const { return true; }
  FXBT_FN void wait() const {}

  // As on CUDA, no item may depend on another.
  template <class Body> FXBT_FN void each(i32 count, Body body) const {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (i32 i = 0; i < count; ++i) body(i);
  }

  template <class Body> FXBT_FN void each(i32 rows, i32 columns, Body body) const {
    for (i32 row = 0; row < rows; ++row) each(columns, [&](i32 column) { body(row, column); });
  }

  template <class Load, class Use>
  FXBT_FN void each(i32 rows, i32 columns, Load load, Use use) const {
    each(rows, columns, [&](i32 row, i32 column) { use(row, column, load(row, column)); });
  }

  template <class Op> FXBT_FN f32 reduce(f32 value, Op) const { return value; }
};

template <class Body> FXBT_FN void for_threads(i64 count, Body body) {
  parallel_for(count, 256, body);
}

// For items that are long enough to be worth sharing among `workers` threads.
template <class Body> FXBT_FN void for_threads(i64 count, i64 workers, Body body) {
  run_on_threads(count, workers, [&](i64, i64 index) { body(index); });
}

template <class Body> FXBT_FN void for_rows(i64 count, i32, Body body) {
  parallel_for(count, 64, [&](u32 row) { body(Lanes{}, row); });
}

template <class Body> FXBT_FN void for_teams(i64 count, Body body) {
  parallel_for(count, 8, [&](u32 job) { body(Team{}, job); });
}

#endif
