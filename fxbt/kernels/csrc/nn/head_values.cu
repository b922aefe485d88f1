// The forward passes through the head. head.h explains the scheme.
#include "head.h"

// Lays out `weights` [networks, actions, atoms, head], with a warp for each arrangement and pack of
// atoms. The target network is the last.
FXBT_KERNEL void arrange_outputs(PassDims size, const u8* weights, i64 networks, u8* arranged) {
  const i32 warp = i32(thread_index() / 32), pack = warp % ATOM_PACKS;
  const i32 action = warp / ATOM_PACKS % ACTIONS, arrangement = warp / ATOM_PACKS / ACTIONS;
  if (arrangement >= ARRANGEMENTS) return;
  const i64 network = arrangement == TARGET_FORWARD ? networks - 1 : 0;
  const Element* rows = reinterpret_cast<const Element*>(weights) +
                        ((network * ACTIONS + action) * ATOM_SPAN + pack * PACK) * HEAD_SPAN;
  auto pack_at = [&](i32 atom, i32 at) {
    return load_stored_if(at < HEAD_SPAN, rows + atom * HEAD_SPAN + at);
  };
#pragma unroll
  for (i32 chunk = 0; chunk < ARRANGED_CHUNKS; ++chunk) {
    StoredPack own;
    if (arrangement == ONLINE_BACKWARD) {
      // Half of the pairs that `add_packs` would make for these two chunks.
      const i32 at = (chunk - chunk % 2) * CHUNK_UNITS + Rows<HEAD_SPAN>::lent_column();
      const i32 atom = 2 * place_in_quad();
      const StoredPack first = pack_at(atom, at), second = pack_at(atom + 1, at);
#pragma unroll
      for (i32 i = 0; i < PACK / 2; ++i)
        own.pairs[i] = across(first, second, chunk % 2 * PACK / 2 + i);
    } else {
      own = pack_at(quad_index(), own_column(chunk));
    }
    uint4 quads[PACK_QUADS];
    memcpy(quads, &own, sizeof own);
    uint4* to =
        reinterpret_cast<uint4*>(arranged) + arranged_index(arrangement, action, pack, chunk);
    for (i32 i = 0; i < PACK_QUADS; ++i) to[32 * i] = quads[i];
  }
}

// The softmax of one row. It replaces the row's logits with weights that add up to `mass`.
struct RowSoftmax {
  f32 log2_peak, mass = 0.0f, mean = 0.0f;

  FXBT_FN RowSoftmax(f32 (&logits)[2 * ATOM_PACKS], const f32 (&support)[2 * ATOM_PACKS]) {
    f32 peak = logits[0];
#pragma unroll
    for (const f32 logit : logits) peak = fmaxf(peak, logit);
    // A NaN that this drops still reaches the result through its own weight.
    log2_peak = own_quad().reduce(peak, [](f32 a, f32 b) { return fmaxf(a, b); }) * LOG2_E;
#pragma unroll
    for (i32 i = 0; i < 2 * ATOM_PACKS; ++i) {
      logits[i] = two_to_the(fmaf(logits[i], LOG2_E, -log2_peak));
      mass += logits[i], mean = fmaf(logits[i], support[i], mean);
    }
    mass = own_quad().reduce(mass, Add{});
    mean = __fdividef(own_quad().reduce(mean, Add{}), mass);
  }
};

// Fills `q` [steps, bars, levels, actions], and for the first step the softmax's denominators as
// powers of two. From the last two copies it makes what `next_distributions` does. `vectors` and
// `bias` are the online network's, and the target's follow `networks` - 1 later.
FXBT_KERNEL void FXBT_BOUNDS(32 * BLOCK_WARPS, RESIDENT_BLOCKS)
    head_values(PassDims size, i64 networks, const u8* products, const f32* vectors,
                const u8* arranged, const f32* bias, const f32* support, f32* q, f32* log2_masses,
                f32* probabilities_next) {
  const i32 warp = i32(thread_index() / 32), tiles = tiles_in(size.bars), level = warp % LEVELS;
  const i32 tile = warp / LEVELS % tiles, copy = warp / LEVELS / tiles, steps = size.copies - 2;
  if (copy > steps) return;
  const i32 also_used = copy < steps ? ONLINE_FORWARD : TARGET_FORWARD;
  warm_action(arranged, ONLINE_FORWARD, also_used, bias, 0);
  const OwnBars bars(tile, size.bars);
  const Atoms values = Atoms::of(support);
  const i64 copy_bytes = size.bars * HEAD_SPAN * sizeof(Element);

  __shared__ float2 by_warp[BLOCK_WARPS][TILE_BARS][ACTIONS];
  auto& results = by_warp[threadIdx.x / 32];
  const Head online(products + copy * copy_bytes, bars, level, vectors);
  i32 best[2] = {};
  f32 best_q[2] = {};
#pragma unroll 1
  for (i32 action = 0; action < (copy < steps ? ACTIONS : LEVELS); ++action) {
    warm_action(arranged, ONLINE_FORWARD, also_used, bias, action + 1);
    Atoms logits = online.logits(arranged, ONLINE_FORWARD, bias, action);
#pragma unroll
    for (i32 r = 0; r < 2; ++r) {
      const RowSoftmax softmax(logits.values[r], values.values[0]);
      if (action == 0 || softmax.mean > best_q[r]) best[r] = action, best_q[r] = softmax.mean;
      if (place_in_quad() == 0)
        results[8 * r + quad_index()][action] =
            float2{softmax.mean, softmax.log2_peak + log2_of(softmax.mass)};
    }
  }
  wait_for_copies();
  if (copy < steps) {
    __syncwarp();
    return each_output<1>(tile, level, size.bars, 0, [&](i32 row, i32 action, i32 at) {
      q[copy * size.bars * LEVELS * ACTIONS + at] = results[row][action].x;
      if (copy == 0) log2_masses[at] = results[row][action].y;
    });
  }

  const Head target(products + (steps + 1) * copy_bytes, bars, level,
                    vectors + (networks - 1) * (1 + LEVELS) * HEAD_SPAN);
  Atoms chosen{};
#pragma unroll 1
  for (i32 action = 0; action < LEVELS; ++action) {
    if (!__any_sync(~0u, best[0] == action || best[1] == action)) continue;
    const Atoms logits = target.logits(arranged, TARGET_FORWARD,
                                       bias + (networks - 1) * ACTIONS * ATOM_SPAN, action);
#pragma unroll
    for (i32 r = 0; r < 2; ++r)
#pragma unroll
      for (i32 i = 0; i < 2 * ATOM_PACKS; ++i)
        if (best[r] == action) chosen.values[r][i] = logits.values[r][i];
  }
#pragma unroll
  for (i32 r = 0; r < 2; ++r) {
    f32(&own)[2 * ATOM_PACKS] = chosen.values[r];
    const f32 per_mass = WHOLE_MASS / RowSoftmax(own, values.values[0]).mass;
#pragma unroll
    for (i32 pack = 0; pack < ATOM_PACKS; ++pack)
      reinterpret_cast<float2*>(probabilities_next)[next_index(tile, level, r, pack)] =
          float2{own[2 * pack] * per_mass, own[2 * pack + 1] * per_mass};
  }
}
