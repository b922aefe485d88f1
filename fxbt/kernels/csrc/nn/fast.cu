// The `fast` runtime's head, on tensor cores from sm_80 on. It does the work of `spread_levels`,
// the output layer's product and `mean_values`, and the logits never leave the registers.

// layers.py sets these for each network. The values here only let the file compile alone.
#ifndef KNOWN_ATOMS
#define KNOWN_IS_BF16 1
#define KNOWN_COPIES 1
#define KNOWN_FEATURES 64
#define KNOWN_WIDTH 256
#define KNOWN_HEAD_WIDTH 128
#define KNOWN_LEVELS 5
#define KNOWN_ACTIONS 11
#define KNOWN_ATOMS 51
#endif

#include "simd.h"

// A product is 16 bars by 8 atoms by 16 units. A lane's place in its four gives the units and the
// two atoms that it holds, and the four's place in the warp gives its bars, which are 8 apart.
constexpr i32 ROWS = WARP_BARS / 8;
constexpr i32 CHUNKS = (KNOWN_HEAD_WIDTH + CHUNK_UNITS - 1) / CHUNK_UNITS;
constexpr i32 TILES = (KNOWN_ATOMS + PACK - 1) / PACK;

// One tensor-core product. Any order of the units will do if both sides keep it, so a lane simply
// takes adjacent ones.
FXBT_FN void multiply_add(uint2 upper, uint2 lower, uint2 weights, float2& upper_sums,
                          float2& lower_sums) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper_sums.x), "+f"(upper_sums.y), "+f"(lower_sums.x), "+f"(lower_sums.y)
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(weights.x), "r"(weights.y));
}

// Computes Q from the head's product, with one warp for each WARP_BARS bars and held level.
// `weights` is [actions, TILES, CHUNKS, lane, PACK].
extern "C" __global__ void fast_head(PassDims size, const u8* products, const f32* vectors,
                                     const u8* weights, const f32* bias, const f32* support,
                                     f32* q) {
  const i32 lane = threadIdx.x % 32, place = lane % 4, span = padded(size.head_width);
  const i64 warp = thread_index() / 32, first = warp / size.levels * WARP_BARS + lane / 4;
  const i32 level = i32(warp % size.levels);
  if (first - lane / 4 >= size.bars) return;

  uint2 hidden[ROWS][CHUNKS][2];
#pragma unroll
  for (i32 chunk = 0; chunk < CHUNKS; ++chunk) {
    const i32 at = chunk * CHUNK_UNITS + place * PACK;
#pragma unroll
    for (i32 r = 0; r < ROWS; ++r) {
      const Bf16* row =
          reinterpret_cast<const Bf16*>(products) + smaller(first + 8 * r, size.bars - 1) * span;
      const Pack x = at < span ? rectified(load(row + at) + load(vectors + at) +
                                           load(vectors + (1 + level) * span + at))
                               : Pack{};
      hidden[r][chunk][0] = uint2{bf16_pair(x[0], x[1]), bf16_pair(x[2], x[3])};
      hidden[r][chunk][1] = uint2{bf16_pair(x[4], x[5]), bf16_pair(x[6], x[7])};
    }
  }

  auto own_pair = [&](const f32* atoms, i32 tile) {
    return __ldg(reinterpret_cast<const float2*>(atoms + tile * PACK) + place);
  };
#pragma unroll 1
  for (i32 action = 0; action < size.actions; ++action) {
    const uint4* own =
        reinterpret_cast<const uint4*>(weights) + action * TILES * CHUNKS * 32 + lane;
    float2 logits[ROWS][TILES];
#pragma unroll
    for (i32 tile = 0; tile < TILES; ++tile) {
#pragma unroll
      for (i32 r = 0; r < ROWS; ++r) logits[r][tile] = own_pair(bias + action * TILES * PACK, tile);
#pragma unroll
      for (i32 chunk = 0; chunk < CHUNKS; ++chunk) {
        const uint4 w = __ldg(own + (tile * CHUNKS + chunk) * 32);
#pragma unroll
        for (i32 half = 0; half < 2; ++half)
#pragma unroll
          for (i32 r = 0; r < ROWS; r += 2)
            multiply_add(hidden[r][chunk][half], hidden[r + 1][chunk][half],
                         half ? uint2{w.z, w.w} : uint2{w.x, w.y}, logits[r][tile],
                         logits[r + 1][tile]);
      }
    }

    const Lanes four{place, 4};
    f32 own_mass = 0.0f, own_moment = 0.0f;
#pragma unroll
    for (i32 r = 0; r < ROWS; ++r) {
      f32 peak = Larger::NONE, mass = 0.0f, moment = 0.0f;
#pragma unroll
      for (const float2& pair : logits[r]) peak = fmaxf(peak, fmaxf(pair.x, pair.y));
      peak = four.reduce(peak, Larger{}) * LOG2_E;
#pragma unroll
      for (i32 tile = 0; tile < TILES; ++tile) {
        const f32 x = two_to_the(fmaf(logits[r][tile].x, LOG2_E, -peak));
        const f32 y = two_to_the(fmaf(logits[r][tile].y, LOG2_E, -peak));
        const float2 values = own_pair(support, tile);
        mass += x + y;
        moment = fmaf(y, values.y, fmaf(x, values.x, moment));
      }
      mass = four.reduce(mass, Add{}), moment = four.reduce(moment, Add{});
      if (r == place) own_mass = mass, own_moment = moment;
    }
    if (const i64 bar = first + 8 * place; bar < size.bars)
      q[(bar * size.levels + level) * size.actions + action] = own_moment / own_mass;
  }
}
