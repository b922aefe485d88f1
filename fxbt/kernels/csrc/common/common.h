// Types and helpers for code that compiles both for the CPU and through NVRTC.
// NVRTC has no system headers, so nothing shared may include one.
#pragma once

#ifdef __CUDACC__
#define FXBT_FN __device__ __forceinline__
#define FXBT_INLINE
#ifdef FXBT_MEMBERS
// kernels/lockstep.py then adds entry points that call these for each member of a population.
#define FXBT_KERNEL __device__ __forceinline__
#define FXBT_BOUNDS(threads, blocks)
#else
#define FXBT_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#define FXBT_KERNEL extern "C" __global__
#endif
#else
#include <math.h>
#include <string.h>
#define FXBT_FN inline __attribute__((always_inline))
// For a lambda. One that is called for real forces all that it captures out of registers.
#define FXBT_INLINE __attribute__((always_inline))
#define FXBT_BOUNDS(threads, blocks)
// An entry point that is written once for both devices. Here team.h turns its threads into loops.
#define FXBT_KERNEL inline
#endif

using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <class T> FXBT_FN T smaller(T a, T b) { return b < a ? b : a; }
template <class T> FXBT_FN T larger(T a, T b) { return b > a ? b : a; }
template <class T> FXBT_FN T clamped(T x, T low, T high) { return smaller(larger(x, low), high); }
template <class T> FXBT_FN T magnitude(T x) { return x < 0 ? -x : x; }

template <class T> FXBT_FN i64 sign(T x) { return (x > 0) - (x < 0); }

// Rounds a size down. 0.29 * 100 is 28.999999999999996 in binary, and must not become 28.
FXBT_FN i64 whole_lots(f64 lots) { return i64(smaller(lots * (1.0 + 0x1p-51), 0x1p61)); }

// False for NaN too, since every comparison with NaN is.
FXBT_FN bool is_finite(f32 x) { return magnitude(x) <= 3.402823466e38f; }

#ifdef __CUDACC__
FXBT_FN f32 float_from_bits(i32 bits) { return __int_as_float(bits); }
FXBT_FN u32 bits_of(f32 value) { return __float_as_uint(value); }
// Reads what no thread of this launch writes, so that the load need not wait for any store.
FXBT_FN f32 unchanging(const f32* at) { return __ldg(at); }
FXBT_FN void prefetch(const void* at) { asm("prefetch.L1 [%0];" : : "l"(at)); }
// Whether it holds for every thread that is in step with this one.
FXBT_FN bool for_all_in_step(bool holds) { return __all_sync(__activemask(), holds); }
FXBT_FN i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
#else
FXBT_FN f32 unchanging(const f32* at) { return *at; }
FXBT_FN void prefetch(const void* at) { __builtin_prefetch(at); }
FXBT_FN bool for_all_in_step(bool holds) { return holds; }
FXBT_FN f32 float_from_bits(i32 bits) {
  f32 value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
FXBT_FN u32 bits_of(f32 value) {
  u32 bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}
#endif
