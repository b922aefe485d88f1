// Matrix products on the tensor cores of sm_80 and later, with a warp's operands in registers.
//
// A warp takes TILE_BARS rows. A lane holds two of them, 8 apart, and of each it holds one pack in
// every chunk of columns. The four lanes that share a row are a quad. Products keep this layout, so
// one layer's output is the next one's input with no exchange between lanes.
#pragma once

// layers.py sets these for each network. The values here only let a file compile alone.
#ifndef KNOWN_ATOMS
#define KNOWN_IS_BF16 0
#define KNOWN_COPIES 3
#define KNOWN_FEATURES 36
#define KNOWN_WIDTH 64
#define KNOWN_HEAD_WIDTH 64
#define KNOWN_LEVELS 5
#define KNOWN_ACTIONS 11
#define KNOWN_ATOMS 21
#endif

#include "simd.h"

constexpr i32 span_of(i32 count) { return (count + PACK - 1) / PACK * PACK; }
constexpr i32 chunks_in(i32 span) { return (span + CHUNK_UNITS - 1) / CHUNK_UNITS; }

FXBT_FN i32 quad_index() { return threadIdx.x % 32 / 4; }
FXBT_FN i32 place_in_quad() { return threadIdx.x % 4; }
FXBT_FN Lanes own_quad() { return Lanes{place_in_quad(), 4}; }
FXBT_FN i32 own_column(i32 chunk) { return chunk * CHUNK_UNITS + place_in_quad() * PACK; }

// Copies a word from global to shared memory in the background, through the nearest cache.
FXBT_FN void start_copy(u32* to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               :
               : "r"(u32(__cvta_generic_to_shared(to))), "l"(from));
}
FXBT_FN void wait_for_copies() { asm volatile("cp.async.wait_all;"); }

// Where a lane's sums of one product go: two columns of its upper row, and of its lower one.
struct Sums {
  f32 &upper_first, &upper_second, &lower_first, &lower_second;
};

// A Pair is two values along the dimension that a product sums over. Any order of that dimension
// will do if both sides keep it. A StoredPack is a pack as it lies in memory.
#if KNOWN_IS_BF16

using Element = Bf16;
using Pair = u32;
struct StoredPack {
  Pair pairs[PACK / 2];
};

FXBT_FN Pair pair_of(f32 first, f32 second) { return bf16_pair(first, second); }
FXBT_FN void store(Element* at, Pair pair) { *reinterpret_cast<Pair*>(at) = pair; }
FXBT_FN StoredPack load_stored(const Element* at) {
  const uint4 raw = __ldg(reinterpret_cast<const uint4*>(at));
  return StoredPack{{raw.x, raw.y, raw.z, raw.w}};
}
FXBT_FN Pack widened(const StoredPack& x) {
  return pack_of([&](i32 i) {
    return __uint_as_float(i % 2 ? x.pairs[i / 2] & 0xFFFF0000u : x.pairs[i / 2] << 16);
  });
}
// Element `i` of each of two packs.
FXBT_FN Pair across(const StoredPack& first, const StoredPack& second, i32 i) {
  return __byte_perm(first.pairs[i / 2], second.pairs[i / 2], i % 2 ? 0x7632 : 0x5410);
}

FXBT_FN void multiply_add(Pair upper, Pair lower, Pair right, Sums to) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(to.upper_first), "+f"(to.upper_second), "+f"(to.lower_first), "+f"(to.lower_second)
      : "r"(upper), "r"(lower), "r"(right));
}

FXBT_FN void multiply_add(const StoredPack& upper, const StoredPack& lower, const StoredPack& right,
                          Sums to) {
#pragma unroll
  for (i32 i = 0; i < PACK / 2; i += 2)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(to.upper_first), "+f"(to.upper_second), "+f"(to.lower_first), "+f"(to.lower_second)
        : "r"(upper.pairs[i]), "r"(lower.pairs[i]), "r"(upper.pairs[i + 1]),
          "r"(lower.pairs[i + 1]), "r"(right.pairs[i]), "r"(right.pairs[i + 1]));
}

#else

using Element = f32;
using Pair = float2;
struct StoredPack {
  Pair pairs[PACK / 2];
};

FXBT_FN Pair pair_of(f32 first, f32 second) { return Pair{first, second}; }
FXBT_FN void store(Element* at, Pair pair) { *reinterpret_cast<Pair*>(at) = pair; }
FXBT_FN StoredPack load_stored(const Element* at) {
  const float4 a = __ldg(reinterpret_cast<const float4*>(at)),
               b = __ldg(reinterpret_cast<const float4*>(at) + 1);
  return StoredPack{{{a.x, a.y}, {a.z, a.w}, {b.x, b.y}, {b.z, b.w}}};
}
FXBT_FN Pack widened(const StoredPack& x) {
  return pack_of([&](i32 i) { return i % 2 ? x.pairs[i / 2].y : x.pairs[i / 2].x; });
}
FXBT_FN Pair across(const StoredPack& first, const StoredPack& second, i32 i) {
  const Pair a = first.pairs[i / 2], b = second.pairs[i / 2];
  return i % 2 ? Pair{a.y, b.y} : Pair{a.x, b.x};
}

FXBT_FN void multiply_tf32(Pair upper, Pair lower, Pair right, Sums to) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(to.upper_first), "+f"(to.upper_second), "+f"(to.lower_first), "+f"(to.lower_second)
      : "r"(bits_of(upper.x)), "r"(bits_of(lower.x)), "r"(bits_of(upper.y)), "r"(bits_of(lower.y)),
        "r"(bits_of(right.x)), "r"(bits_of(right.y)));
}

// What is left of each value beyond the 11 significant bits that a tensor core reads.
FXBT_FN Pair remainder_of(Pair pair) {
  auto rest = [](f32 x) { return x - float_from_bits(i32(bits_of(x) & 0xFFFFE000u)); };
  return Pair{rest(pair.x), rest(pair.y)};
}

// Three TF32 products make one that is good to 20 bits (Ootomo and Yokota 2022).
FXBT_FN void multiply_add(Pair upper, Pair lower, Pair right, Sums to) {
  multiply_tf32(remainder_of(upper), remainder_of(lower), right, to);
  multiply_tf32(upper, lower, remainder_of(right), to);
  multiply_tf32(upper, lower, right, to);
}

FXBT_FN void multiply_add(const StoredPack& upper, const StoredPack& lower, const StoredPack& right,
                          Sums to) {
#pragma unroll
  for (i32 i = 0; i < PACK / 2; ++i)
    multiply_add(upper.pairs[i], lower.pairs[i], right.pairs[i], to);
}

#endif

FXBT_FN StoredPack stored_form(Pack x) {
  return StoredPack{
      {pair_of(x[0], x[1]), pair_of(x[2], x[3]), pair_of(x[4], x[5]), pair_of(x[6], x[7])}};
}

FXBT_FN StoredPack load_stored_if(bool is_there, const Element* at) {
  return is_there ? load_stored(at) : StoredPack{};
}

// Whether a column is inside a row of SPAN. It costs nothing if the row is whole STEPs.
template <i32 SPAN, i32 STEP = CHUNK_UNITS> FXBT_FN bool is_inside(i32 column) {
  return SPAN % STEP == 0 || column < SPAN;
}

// The bars of a lane's two rows. Past the end they repeat the last, and so does what is written.
struct OwnBars {
  i32 of_row[2];

  FXBT_FN OwnBars(i32 tile, i64 bars) {
    for (i32 r = 0; r < 2; ++r)
      of_row[r] = smaller(tile * TILE_BARS + 8 * r + quad_index(), i32(bars) - 1);
  }
  FXBT_FN i64 operator[](i32 r) const { return of_row[r]; }
};

FXBT_FN i32 tiles_in(i64 bars) { return (i32(bars) + TILE_BARS - 1) / TILE_BARS; }

// A lane's part of a warp's rows of SPAN columns. Columns past the end are zero.
template <i32 SPAN> struct Rows {
  static constexpr i32 CHUNKS = chunks_in(SPAN);
  // A transposed product fills chunks two at a time.
  Pack packs[2][CHUNKS + CHUNKS % 2] = {};

  // Calls body(row, chunk, column) for each of the lane's packs.
  template <class Body> static FXBT_FN void each(Body body) {
#pragma unroll
    for (i32 chunk = 0; chunk < CHUNKS; ++chunk)
#pragma unroll
      for (i32 r = 0; r < 2; ++r)
        if (is_inside<SPAN>(own_column(chunk))) body(r, chunk, own_column(chunk));
  }

  FXBT_FN void read(const Element* from, OwnBars bars, i32 stride = SPAN) {
    each([&](i32 r, i32 chunk, i32 at) { packs[r][chunk] = load(from + bars[r] * stride + at); });
  }

  FXBT_FN void write(Element* to, OwnBars bars, i32 stride = SPAN) const {
    each([&](i32 r, i32 chunk, i32 at) { store(to + bars[r] * stride + at, packs[r][chunk]); });
  }

  // Adds one chunk of inputs times the transpose of `weights` [SPAN, DEPTH].
  template <i32 DEPTH>
  FXBT_FN void add_chunk(Pack upper, Pack lower, i32 input_chunk, const Element* weights) {
    const StoredPack left[] = {stored_form(upper), stored_form(lower)};
    const i32 input = own_column(input_chunk), quad = quad_index();
#pragma unroll
    for (i32 chunk = 0; chunk < CHUNKS; ++chunk)
#pragma unroll
      for (i32 i = 0; i < PACK; i += 2) {
        const i32 output = chunk * CHUNK_UNITS + quad / 2 * PACK + i + quad % 2;
        f32 *above = packs[0][chunk].values + i, *below = packs[1][chunk].values + i;
        multiply_add(left[0], left[1],
                     load_stored_if(is_inside<SPAN>(output) && is_inside<DEPTH>(input),
                                    weights + output * DEPTH + input),
                     Sums{above[0], above[1], below[0], below[1]});
      }
  }

  // Adds `inputs` times the transpose of `weights` [SPAN, DEPTH], as a forward pass does.
  template <i32 DEPTH> FXBT_FN void add_forward(const Rows<DEPTH>& inputs, const Element* weights) {
#pragma unroll
    for (i32 chunk = 0; chunk < inputs.CHUNKS; ++chunk)
      add_chunk<DEPTH>(inputs.packs[0][chunk], inputs.packs[1][chunk], chunk, weights);
  }

  // Adds each lane's pairs of factors times two rows of SPAN, of which `first` is the first.
  FXBT_FN void add_rows(Pair upper, Pair lower, const Element* first, bool is_there) {
#pragma unroll
    for (i32 chunk = 0; chunk < CHUNKS; chunk += 2) {
      const i32 at = chunk * CHUNK_UNITS + lent_column();
      const bool is_read = is_there && is_inside<SPAN, 2 * CHUNK_UNITS>(at);
      add_packs(upper, lower, load_stored_if(is_read, first + at),
                load_stored_if(is_read, first + SPAN + at), chunk);
    }
  }

  // The column of two chunks at which a lane loads the packs for `add_packs`.
  static FXBT_FN i32 lent_column() {
    return quad_index() % 2 * CHUNK_UNITS + quad_index() / 2 * PACK;
  }

  FXBT_FN void add_packs(Pair upper, Pair lower, const StoredPack& first, const StoredPack& second,
                         i32 chunk) {
#pragma unroll
    for (i32 i = 0; i < PACK; ++i) add_pair(upper, lower, across(first, second, i), chunk, i);
  }

  // Adds to element `i` of the packs of two chunks.
  FXBT_FN void add_pair(Pair upper, Pair lower, Pair right, i32 chunk, i32 i) {
    multiply_add(upper, lower, right,
                 Sums{packs[0][chunk].values[i], packs[0][chunk + 1].values[i],
                      packs[1][chunk].values[i], packs[1][chunk + 1].values[i]});
  }

  // Adds `grads` times `weights` [DEPTH, SPAN], as a backward pass does.
  template <i32 DEPTH> FXBT_FN void add_backward(const Rows<DEPTH>& grads, const Element* weights) {
#pragma unroll
    for (i32 chunk = 0; chunk < grads.CHUNKS; ++chunk) {
      const StoredPack left[] = {stored_form(grads.packs[0][chunk]),
                                 stored_form(grads.packs[1][chunk])};
#pragma unroll
      for (i32 i = 0; i < PACK / 2; ++i)
        add_rows(left[0].pairs[i], left[1].pairs[i], weights + (own_column(chunk) + 2 * i) * SPAN,
                 is_inside<DEPTH>(own_column(chunk)));
    }
  }
};
