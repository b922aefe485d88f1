// A Pack is eight floats that are worked on as one: a vector register on the CPU, and one wide load
// on CUDA. Packs are stored as f32 or as bf16, in rows that are padded to whole packs.
#pragma once
#include "dims.h"
#include "team.h"

FXBT_FN i32 packs_in(i64 count) { return (i32(count) + PACK - 1) / PACK; }
FXBT_FN i32 padded(i64 count) { return packs_in(count) * PACK; }

struct Bf16 {
  u16 bits;
};

FXBT_FN f32 widened(f32 value) { return value; }
FXBT_FN f32 widened(Bf16 value) { return float_from_bits(i32(u32(value.bits) << 16)); }
FXBT_FN void put(f32* at, f32 value) { *at = value; }
FXBT_FN void put(Bf16* at, f32 value) {
  const u32 bits = bits_of(value);
  at->bits = value != value ? 0x7FC0 : u16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// Calls `body` with a null pointer to the element type, f32 or Bf16. Kernels take rows of either as
// bytes, and `as` casts those to that type.
template <class Body> FXBT_FN void with_element(i64 is_bf16, Body body) {
  if (is_bf16)
    body(static_cast<Bf16*>(nullptr));
  else
    body(static_cast<f32*>(nullptr));
}
template <class T> FXBT_FN T* as(T*, u8* bytes) { return reinterpret_cast<T*>(bytes); }
template <class T> FXBT_FN const T* as(T*, const u8* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

#ifdef __CUDACC__

struct Pack {
  f32 values[PACK];
  FXBT_FN f32 operator[](i32 i) const { return values[i]; }
};

template <class Element> FXBT_FN Pack pack_of(Element element) {
  Pack pack;
#pragma unroll
  for (i32 i = 0; i < PACK; ++i) pack.values[i] = element(i);
  return pack;
}

#define FXBT_PACK_OPERATOR(op)                           \
  FXBT_FN Pack operator op(Pack a, Pack b) {             \
    return pack_of([&](i32 i) { return a[i] op b[i]; }); \
  }                                                      \
  FXBT_FN Pack operator op(Pack a, f32 b) {              \
    return pack_of([&](i32 i) { return a[i] op b; });    \
  }
FXBT_PACK_OPERATOR(+)
FXBT_PACK_OPERATOR(-)
FXBT_PACK_OPERATOR(*)
FXBT_PACK_OPERATOR(/)

// `yes` where a > b, and `no` elsewhere, which includes NaN.
FXBT_FN Pack where_above(Pack a, Pack b, Pack yes, Pack no) {
  return pack_of([&](i32 i) { return a[i] > b[i] ? yes[i] : no[i]; });
}

constexpr f32 LOG2_E = 1.44269504f;

FXBT_FN f32 two_to_the(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FXBT_FN f32 log2_of(f32 x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FXBT_FN Pack exp_of(Pack x) {
  return pack_of([&](i32 i) { return two_to_the(x[i] * LOG2_E); });
}
FXBT_FN Pack log_of(Pack x) {
  return pack_of([&](i32 i) { return log2_of(x[i]) * (1.0f / LOG2_E); });
}

FXBT_FN Pack load(const f32* at) {
  const float4 a = reinterpret_cast<const float4*>(at)[0],
               b = reinterpret_cast<const float4*>(at)[1];
  return Pack{{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}
FXBT_FN Pack load(const Bf16* at) {
  const uint4 raw = *reinterpret_cast<const uint4*>(at);
  const u32 pairs[] = {raw.x, raw.y, raw.z, raw.w};
  return pack_of([&](i32 i) {
    return __uint_as_float(i % 2 ? pairs[i / 2] & 0xFFFF0000u : pairs[i / 2] << 16);
  });
}
FXBT_FN void store(f32* at, Pack x) {
  reinterpret_cast<float4*>(at)[0] = float4{x[0], x[1], x[2], x[3]};
  reinterpret_cast<float4*>(at)[1] = float4{x[4], x[5], x[6], x[7]};
}
FXBT_FN u32 bf16_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  Bf16 halves[2];
  put(halves, low), put(halves + 1, high);
  return halves[0].bits | u32(halves[1].bits) << 16;
#endif
}
FXBT_FN void store(Bf16* at, Pack x) {
  *reinterpret_cast<uint4*>(at) = uint4{bf16_pair(x[0], x[1]), bf16_pair(x[2], x[3]),
                                        bf16_pair(x[4], x[5]), bf16_pair(x[6], x[7])};
}

template <class Op> FXBT_FN f32 folded(Pack x, Op op) {
  return op(op(op(x[0], x[4]), op(x[2], x[6])), op(op(x[1], x[5]), op(x[3], x[7])));
}

#else

#ifdef __AVX2__
#include <immintrin.h>
#endif

using Pack = f32 __attribute__((vector_size(4 * PACK)));
using IntPack = i32 __attribute__((vector_size(4 * PACK)));
using WordPack = u32 __attribute__((vector_size(4 * PACK)));
using HalfPack = u16 __attribute__((vector_size(2 * PACK)));

template <class Element> FXBT_FN Pack pack_of(Element at) {
  return Pack{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}

FXBT_FN Pack where_above(Pack a, Pack b, Pack yes, Pack no) { return a > b ? yes : no; }

// For x <= 0. The smallest results become 0, since denormal gradients would slow matrix products.
FXBT_FN Pack exp_of(Pack x) {
  const Pack shifted = x * 1.44269504f + 12582912.0f, twos = shifted - 12582912.0f;
  const Pack r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  const Pack series =
      (((((r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1.0f) *
          r +
      1.0f;
  return x < -50.0f ? Pack{} : series * Pack((WordPack(shifted) + 127) << 23);
}

// For normal x > 0, by the series of atanh about a mantissa near 1.
FXBT_FN Pack log_of(Pack x) {
  const IntPack twos = (IntPack(x) - 0x3F3504F3) >> 23;
  const Pack mantissa = Pack(WordPack(x) - (WordPack(twos) << 23));
  const Pack s = (mantissa - 1.0f) / (mantissa + 1.0f), t = s * s;
  return __builtin_convertvector(twos, Pack) * 0.693147181f +
         s * (((t * (2.0f / 7) + 2.0f / 5) * t + 2.0f / 3) * t + 2.0f);
}

FXBT_FN Pack load(const f32* at) {
  Pack x;
  memcpy(&x, at, sizeof x);
  return x;
}
FXBT_FN Pack load(const Bf16* at) {
  HalfPack halves;
  memcpy(&halves, at, sizeof halves);
  return Pack(__builtin_convertvector(halves, WordPack) << 16);
}
FXBT_FN void store(f32* at, Pack x) { memcpy(at, &x, sizeof x); }
FXBT_FN void store(Bf16* at, Pack x) {
  const WordPack bits = WordPack(x), rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  const HalfPack halves = __builtin_convertvector(x != x ? WordPack{} + 0x7FC0 : rounded, HalfPack);
  memcpy(at, &halves, sizeof halves);
}

FXBT_FN Pack combined(Pack a, Pack b, Add) { return a + b; }
FXBT_FN Pack combined(Pack a, Pack b, Larger) { return b > a ? b : a; }
template <class Op> FXBT_FN f32 folded(Pack x, Op op) {
  x = combined(x, pack_of([&](i32 i) { return x[i ^ 4]; }), op);
  x = combined(x, pack_of([&](i32 i) { return x[i ^ 2]; }), op);
  return op(x[0], x[1]);
}

#endif

FXBT_FN Pack all(f32 value) {
  return pack_of([&](i32) { return value; });
}
FXBT_FN Pack counting_from(i32 first) {
  return pack_of([](i32 i) { return f32(i); }) + f32(first);
}

// As for scalars, a NaN in `x` stays.
FXBT_FN Pack at_least(Pack x, Pack low) { return where_above(low, x, low, x); }
FXBT_FN Pack at_most(Pack x, Pack high) { return where_above(x, high, high, x); }
FXBT_FN Pack rectified(Pack x) { return at_least(x, Pack{}); }

FXBT_FN Pack root_of(Pack x) {
  return pack_of([&](i32 i) { return sqrtf(x[i]); });
}

FXBT_FN f32 total(Lanes lanes, Pack x) { return lanes.reduce(folded(x, Add{}), Add{}); }

// Calls body(at) for each of this lane's packs of a row.
template <class Body> FXBT_FN void each_pack(Lanes lanes, i32 span, Body body) {
  for (i32 first = 0; first < span; first += lanes.stride * PACK)
    if (const i32 at = first + lanes.first * PACK; at < span) body(at);
}
