// Counter-based random numbers, from Philox4x32-10 (Salmon et al. 2011). A draw depends only on the
// seed, the update and its own index, so there is no generator state to save and a replayed CUDA
// graph draws afresh.
#pragma once
#include "common.h"

struct Words {
  u32 a, b, c, d;
};

FXBT_FN Words philox(Words counter, u64 key) {
  u32 key_low = u32(key), key_high = u32(key >> 32);
  for (i32 i = 0; i < 10; ++i) {
    const u64 first = u64(0xD2511F53u) * counter.a, second = u64(0xCD9E8D57u) * counter.c;
    counter = Words{u32(second >> 32) ^ counter.b ^ key_low, u32(second),
                    u32(first >> 32) ^ counter.d ^ key_high, u32(first)};
    key_low += 0x9E3779B9u;
    key_high += 0xBB67AE85u;
  }
  return counter;
}

enum Stream : u32 { REPLAY_STREAM, NOISE_STREAM, START_STREAM, EXPLORE_STREAM };

FXBT_FN Words random_words(i64 seed, Stream stream, i64 update, i64 index) {
  return philox(Words{u32(index), stream, u32(update), u32(u64(update) >> 32)}, u64(seed));
}

// sign(x) * sqrt(|x|) of a standard normal x: one factor of a noisy layer (Fortunato et al. 2018).
FXBT_FN f32 noise_factor(i64 seed, i64 update, i64 index) {
  const Words words = random_words(seed, NOISE_STREAM, update, index);
  const f32 above_zero = f32((words.a >> 8) + 1) * 0x1p-24f, turn = f32(words.b >> 8) * 0x1p-24f;
  const f32 normal = sqrtf(-2.0f * logf(above_zero)) * cosf(6.2831853f * turn);
  return copysignf(sqrtf(magnitude(normal)), normal);
}
