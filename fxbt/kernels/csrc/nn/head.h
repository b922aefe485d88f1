// The head of a fused update on tensor cores, with a warp for each tile of bars and held level.
// Logits never leave the registers. head_values.cu and head_descent.cu compute with it what loss.cu
// does between library products.
#pragma once
#include "fragments.h"

// passes.py sets these for each launch. The warps of a block read the same weights, which then come
// from the nearest cache.
#ifndef BLOCK_WARPS
#define BLOCK_WARPS 4
#define RESIDENT_BLOCKS 1
#endif

constexpr i32 HEAD_SPAN = span_of(KNOWN_HEAD_WIDTH), ATOM_SPAN = span_of(KNOWN_ATOMS);
constexpr i32 LEVELS = KNOWN_LEVELS, ACTIONS = KNOWN_ACTIONS, ATOM_PACKS = ATOM_SPAN / PACK;
constexpr i32 HEAD_CHUNKS = chunks_in(HEAD_SPAN);

// `arrange_outputs` lays the output layer out as [3, actions, ATOM_PACKS, ARRANGED_CHUNKS] of a
// StoredPack for each lane, so that a warp's loads are contiguous. The three are the online
// network's for the forward pass, the target's, and the online network's for the backward pass.
enum Arrangement : i32 { ONLINE_FORWARD, TARGET_FORWARD, ONLINE_BACKWARD, ARRANGEMENTS };
constexpr i32 ARRANGED_CHUNKS = HEAD_CHUNKS + HEAD_CHUNKS % 2;
constexpr i32 PACK_QUADS = sizeof(StoredPack) / sizeof(uint4);

FXBT_FN i32 arranged_index(i32 arrangement, i32 action, i32 pack, i32 chunk) {
  const i32 index =
      ((arrangement * ACTIONS + action) * ATOM_PACKS + pack) * ARRANGED_CHUNKS + chunk;
  return index * PACK_QUADS * 32 + threadIdx.x % 32;
}

FXBT_FN StoredPack load_arranged(const u8* arranged, i32 index) {
  uint4 quads[PACK_QUADS];
  for (i32 i = 0; i < PACK_QUADS; ++i)
    quads[i] = __ldg(reinterpret_cast<const uint4*>(arranged) + index + 32 * i);
  StoredPack pack;
  memcpy(&pack, quads, sizeof pack);
  return pack;
}

// Brings COUNT ranges of BYTES into the nearest cache, with THREADS threads side by side.
// Every warp reads an action's weights at about the same time, so all would wait for each miss. A
// word of each sector is copied to shared memory and never read, as `prefetch` gains less.
template <i32 COUNT, i32 BYTES, i32 THREADS> struct Warmer {
  static constexpr i32 SECTOR_BYTES = 32, STRIDE = THREADS * SECTOR_BYTES;
  static constexpr i32 ROUNDS = (BYTES + STRIDE - 1) / STRIDE;

  // Call `wait_for_copies` before a range is used again, and before the kernel ends.
  static FXBT_FN void start(i32 range, const void* first) {
    __shared__ u32 unread[COUNT][ROUNDS][32 * BLOCK_WARPS];
#pragma unroll
    for (i32 round = 0; round < ROUNDS; ++round) {
      const i32 offset = round * STRIDE + threadIdx.x % THREADS * SECTOR_BYTES;
      if (offset < BYTES)
        start_copy(&unread[range][round][threadIdx.x], static_cast<const u8*>(first) + offset);
    }
  }
};

// Starts on an action's weights in two arrangements, or in one if they are the same.
FXBT_FN void warm_action(const u8* arranged, i32 first, i32 second, const f32* bias, i32 action) {
  constexpr i32 BYTES = ATOM_PACKS * ARRANGED_CHUNKS * 32 * sizeof(StoredPack);
  using Weights = Warmer<2, BYTES, 32 * BLOCK_WARPS>;
  wait_for_copies();
  if (action >= ACTIONS) return;
  Weights::start(0, arranged + (first * ACTIONS + action) * BYTES);
  if (second != first) Weights::start(1, arranged + (second * ACTIONS + action) * BYTES);
  Warmer<1, ATOM_SPAN * sizeof(f32), 32 * BLOCK_WARPS>::start(0, bias + action * ATOM_SPAN);
}

// A lane's part of one action's atoms: of each pack, two adjacent ones in each of its rows.
struct Atoms {
  f32 values[2][2 * ATOM_PACKS];

  static FXBT_FN i32 atom(i32 i) { return i / 2 * PACK + 2 * place_in_quad() + i % 2; }

  // The same values in both rows.
  static FXBT_FN Atoms of(const f32* by_atom) {
    Atoms found;
#pragma unroll
    for (i32 i = 0; i < 2 * ATOM_PACKS; i += 2) {
      const float2 pair = __ldg(reinterpret_cast<const float2*>(by_atom + atom(i)));
      for (i32 r = 0; r < 2; ++r) found.values[r][i] = pair.x, found.values[r][i + 1] = pair.y;
    }
    return found;
  }
};

// One network's head, for one tile of bars at one held level.
struct Head {
  StoredPack hidden[2][HEAD_CHUNKS] = {};

  // `vectors` has the hidden layer's bias, and then the levels' embeddings.
  FXBT_FN Head(const u8* products, OwnBars bars, i32 level, const f32* vectors) {
    Rows<HEAD_SPAN>::each([&](i32 r, i32 chunk, i32 at) {
      const Pack shared =
          load(reinterpret_cast<const Element*>(products) + bars[r] * HEAD_SPAN + at);
      hidden[r][chunk] = stored_form(
          rectified(shared + load(vectors + at) + load(vectors + (1 + level) * HEAD_SPAN + at)));
    });
  }

  FXBT_FN Atoms logits(const u8* arranged, i32 arrangement, const f32* bias, i32 action) const {
    Atoms found = Atoms::of(bias + action * ATOM_SPAN);
#pragma unroll
    for (i32 chunk = 0; chunk < HEAD_CHUNKS; ++chunk)
#pragma unroll
      for (i32 pack = 0; pack < ATOM_PACKS; ++pack) {
        f32 *upper = found.values[0] + 2 * pack, *lower = found.values[1] + 2 * pack;
        multiply_add(hidden[0][chunk], hidden[1][chunk],
                     load_arranged(arranged, arranged_index(arrangement, action, pack, chunk)),
                     Sums{upper[0], upper[1], lower[0], lower[1]});
      }
    return found;
  }
};

// The distributions to bootstrap from are kept in the order of the lanes that read them, as
// multiples of WHOLE_MASS.
FXBT_FN i32 next_index(i32 tile, i32 level, i32 r, i32 pack) {
  return (((tile * LEVELS + level) * 2 + r) * ATOM_PACKS + pack) * 32 + threadIdx.x % 32;
}

// Calls body(row of the tile, action, index in [bars, levels, actions]) for every `step`-th action
// from `first`, with a warp's lanes on adjacent actions.
template <i32 STEP, class Body>
FXBT_FN void each_output(i32 tile, i32 level, i64 bars, i32 first, Body body) {
  constexpr i32 COUNT = (ACTIONS + STEP - 1) / STEP;
#pragma unroll
  for (i32 base = 0; base < TILE_BARS * COUNT; base += 32) {
    const i32 index = base + threadIdx.x % 32, row = index / COUNT;
    const i32 action = first + index % COUNT * STEP;
    const i32 bar = smaller(tile * TILE_BARS + row, i32(bars) - 1);
    if (row < TILE_BARS && action < ACTIONS)
      body(row, action, (bar * LEVELS + level) * ACTIONS + action);
  }
}
