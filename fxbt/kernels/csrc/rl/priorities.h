// Prioritised sampling (Schaul et al. 2016) over integer priorities.
//
// Integer sums are exact in any order, so totals cannot drift, atomics are deterministic, and the
// CPU and CUDA draw the same slots. Slots are grouped into tiles, whose sums the update keeps
// current, and tiles into groups. A draw therefore scans one number a tile, not one a slot.
#pragma once
#include "random.h"

constexpr i32 TILE_SLOTS = 64;
constexpr i32 GROUP_TILES = 1024;
constexpr i32 PRIORITY_ONE = 1 << 16;

FXBT_FN i64 group_count(i64 tiles) { return (tiles + GROUP_TILES - 1) / GROUP_TILES; }

FXBT_FN u64 high_product(u64 a, u64 b) {
#ifdef __CUDACC__
  return __umul64hi(a, b);
#else
  return u64((unsigned __int128)a * b >> 64);
#endif
}

// The first entry of ascending `ends` that is above `point`. The last one must be.
FXBT_FN i64 first_above(const i64* ends, i64 count, i64 point) {
  // Sixteen ways at a time, since a GPU waits as long for one load as for many.
  i64 low = 0, step = 1;
  while (step * 16 < count) step *= 16;
  for (; step != 0; step /= 16) {
    i32 passed = 0;
    for (i32 i = 1; i < 16; ++i) passed += ends[smaller(low + i * step, count) - 1] <= point;
    low += passed * step;
  }
  return low;
}

// Draws one slot, by stratified sampling. Draw `index` falls in the index-th of `batch` equal spans
// of the total, so slots ascend. `tile_ends` are running sums within each group and `group_ends`
// running sums of the groups.
FXBT_FN i64 draw_slot(i64 index, i64 batch, i64 seed, i64 update, const i32* priorities,
                      const i64* tile_ends, i64 tiles, const i64* group_ends) {
  const Words words = random_words(seed, REPLAY_STREAM, update, index);
  const u64 span = ~0ULL / u64(batch);
  const u64 fraction = u64(index) * span + high_product(u64(words.a) << 32 | words.b, span);
  const i64 groups = group_count(tiles);
  // Strictly below the total, so the search cannot end on an empty slot.
  i64 point = i64(high_product(fraction, u64(group_ends[groups - 1])));

  const i64 group = first_above(group_ends, groups, point), first_tile = group * GROUP_TILES;
  if (group > 0) point -= group_ends[group - 1];
  const i64 tile = first_tile + first_above(tile_ends + first_tile,
                                            smaller<i64>(GROUP_TILES, tiles - first_tile), point);
  if (tile > first_tile) point -= tile_ends[tile - 1];
  // With no early exit, so that no load waits for the one before it.
  i32 passed = 0;
  for (i32 i = 0; i < TILE_SLOTS; ++i) passed += (point -= priorities[tile * TILE_SLOTS + i]) >= 0;
  return tile * TILE_SLOTS + passed;
}

// The weight that corrects for a slot's chance of being drawn. Scaled so that the largest weight in
// the batch is 1.
FXBT_FN f32 importance_weight(i32 priority, i32 lowest_drawn, f32 beta) {
  return powf(f32(lowest_drawn) / f32(priority), beta);
}

FXBT_FN bool is_valid_error(f32 error) { return is_finite(error) && error >= 0.0f; }

// The fixed-point priority for an error. Never zero: a slot that was filled stays reachable.
FXBT_FN i32 priority_of(f32 error, f32 exponent) {
  return i32(clamped(powf(error, exponent) * f32(PRIORITY_ONE) + 0.5f, 1.0f, 0x1p30f));
}

// Draws ascend, so repeats of a slot are adjacent. Keeping only the last makes the result the
// same whatever order threads run in.
FXBT_FN bool is_last_draw_of_slot(const i64* slots, i64 index, i64 batch) {
  return index + 1 == batch || slots[index + 1] != slots[index];
}
