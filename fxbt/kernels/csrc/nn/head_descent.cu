// The loss, and the backward pass through the head. head.h explains the scheme.
#include "head.h"
// After it, since it sets the sizes.
#include "branches.h"

// So many warps share the actions of one tile and level, where there would be too few warps.
#ifndef SHARERS
#define SHARERS 1
#endif

// The projected masses of a warp's rows, in shared memory. As in projection.h they are added as
// integers, so that their order changes no bit.
struct ProjectedMasses {
  // Four rows are interleaved, and the last atom has spare neighbours. Few lanes then share a bank.
  static constexpr i32 ATOM_STRIDE = 4, PLANE = (ATOM_SPAN + 3) * ATOM_STRIDE;
  i32* words;

  FXBT_FN ProjectedMasses() {
    __shared__ i32 by_warp[BLOCK_WARPS][4 * PLANE];
    words = by_warp[threadIdx.x / 32] + quad_index() / 4 * PLANE + quad_index() % 4;
#pragma unroll
    for (i32 i = 0; i < 2 * ATOM_PACKS; ++i) at(0, Atoms::atom(i)) = at(1, Atoms::atom(i)) = 0;
  }
  FXBT_FN i32& at(i32 r, i32 atom) const { return words[2 * r * PLANE + atom * ATOM_STRIDE]; }

  // Splits two masses among the three atoms around their places, which are at most one apart.
  FXBT_FN void add(i32 r, float2 places, float2 masses) const {
    // Rounding down onto 2^23 leaves the floor in the low bits.
    const f32 shifted = __fadd_rd(places.x, 0x1p23f), floor = shifted - 0x1p23f;
    const f32 first_upper = masses.x * (places.x - floor), beyond = places.y - floor - 1.0f;
    const f32 second_lower = masses.y * fmaxf(-beyond, 0.0f);
    const f32 second_upper = masses.y * fmaxf(beyond, 0.0f);
    i32* below = &at(r, i32(bits_of(shifted) - bits_of(0x1p23f)));
    atomicAdd(below, __float2int_rn(masses.x - first_upper + second_lower));
    atomicAdd(below + ATOM_STRIDE,
              __float2int_rn(first_upper + (masses.y - second_lower - second_upper)));
    atomicAdd(below + 2 * ATOM_STRIDE, __float2int_rn(second_upper));
  }

  // An atom's mass. It is then empty again.
  FXBT_FN f32 take(i32 r, i32 atom) const {
    const f32 mass = f32(at(r, atom)) * (1.0f / WHOLE_MASS);
    at(r, atom) = 0;
    return mass;
  }
};

// What is known of one row and action before its logits.
struct alignas(16) KnownOutput {
  f32 first_place, mean, log2_mass;
  i32 level_next;
};

// Does what `descend_logits` does, and goes on back through the output layer and the ReLU before
// it. `divergences` and `clipped` are [bars, levels, SHARERS], each summed over a warp's actions.
// For `weight_gradients` it leaves `hidden` [levels, bars, head], `logit_grads` [packs, levels,
// bars, PACK] and `hidden_grads` [bars, SHARERS, levels, head].
FXBT_KERNEL void FXBT_BOUNDS(32 * BLOCK_WARPS, RESIDENT_BLOCKS)
    descend_head(PassDims size, Loss loss, const u8* products, const f32* vectors,
                 const u8* arranged, const f32* bias, const f32* support, const f32* q,
                 const f32* log2_masses, const f32* probabilities_next, const f32* importances,
                 const f32* rewards, const i32* cells_next, u8* hidden, u8* logit_grads,
                 u8* hidden_grads, f32* divergences, f32* clipped) {
  const i32 warp = i32(thread_index() / 32), tiles = tiles_in(size.bars), level = warp % LEVELS;
  const i32 tile = warp / LEVELS % tiles, sharer = warp / LEVELS / tiles;
  if (sharer >= SHARERS) return;
  warm_action(arranged, ONLINE_FORWARD, ONLINE_BACKWARD, bias, sharer);
  constexpr i32 CELL_ATOMS = TILE_BARS * ATOM_SPAN;
  Warmer<1, CELL_ATOMS * sizeof(f32), 32>::start(
      0, probabilities_next + (tile * LEVELS + level) * CELL_ATOMS);
  constexpr f32 LAST = KNOWN_ATOMS - 1;
  __shared__ KnownOutput by_warp[BLOCK_WARPS][(ACTIONS + SHARERS - 1) / SHARERS][TILE_BARS + 1];
  auto& known = by_warp[threadIdx.x / 32];
  const f32 places_per_reward = 0.5f * LAST / loss.value_range;
  each_output<SHARERS>(tile, level, size.bars, sharer, [&](i32 row, i32 action, i32 at) {
    known[action / SHARERS][row] = KnownOutput{
        fmaf(__ldg(rewards + at), places_per_reward, 0.5f * LAST * (1.0f - loss.discount)),
        __ldg(q + at), __ldg(log2_masses + at), i32(u32(__ldg(cells_next + at)) % LEVELS)};
  });
  const OwnBars bars(tile, size.bars);
  const Head head(products, bars, level, vectors);
  const Atoms values = Atoms::of(support);
  const ProjectedMasses masses;

  Rows<HEAD_SPAN> grads;
  f32 shares[2], divergence[2] = {}, outside[2] = {};
  for (i32 r = 0; r < 2; ++r) shares[r] = importances[bars[r]] / f32(size.bars * LEVELS * ACTIONS);
  const i64 pack_stride = LEVELS * size.bars * PACK;
#pragma unroll 1
  for (i32 action = sharer; action < ACTIONS; action += SHARERS) {
    f32 means[2], log2_mass[2], q_grads[2];
    warm_action(arranged, ONLINE_FORWARD, ONLINE_BACKWARD, bias, action + SHARERS);
    __syncwarp();
    KnownOutput own[2];
    float2 sources[2][ATOM_PACKS];
#pragma unroll
    for (i32 r = 0; r < 2; ++r) {
      own[r] = known[action / SHARERS][8 * r + quad_index()];
#pragma unroll
      for (i32 pack = 0; pack < ATOM_PACKS; ++pack)
        sources[r][pack] = __ldg(reinterpret_cast<const float2*>(probabilities_next) +
                                 next_index(tile, own[r].level_next, r, pack));
    }
    const Atoms logits = head.logits(arranged, ONLINE_FORWARD, bias, action);
    auto backward_weights = [&](i32 pack, i32 chunk) {
      return load_arranged(arranged, arranged_index(ONLINE_BACKWARD, action, pack, chunk));
    };
    // Where they fit in registers, they arrive during the projection.
    constexpr bool IS_EARLY = ATOM_PACKS * ARRANGED_CHUNKS * PACK_QUADS <= 8;
    StoredPack early[ATOM_PACKS][ARRANGED_CHUNKS];
#pragma unroll
    for (i32 pack = 0; pack < ATOM_PACKS * IS_EARLY; ++pack)
#pragma unroll
      for (i32 chunk = 0; chunk < ARRANGED_CHUNKS; ++chunk)
        early[pack][chunk] = backward_weights(pack, chunk);
#pragma unroll
    for (i32 r = 0; r < 2; ++r) {
      const f32 first_place = fmaf(f32(Atoms::atom(0)), loss.discount, own[r].first_place);
      f32 moment = 0.0f;
      auto placed = [&](i32 atoms_on, f32 mass) {
        const f32 wanted = fmaf(f32(atoms_on), loss.discount, first_place);
        const f32 place = fminf(fmaxf(wanted, 0.0f), LAST);
        if (place != wanted) outside[r] += mass;
        moment = fmaf(mass, place, moment);
        return place;
      };
#pragma unroll
      for (i32 pack = 0; pack < ATOM_PACKS; ++pack) {
        const float2 pair = sources[r][pack];
        masses.add(r, float2{placed(pack * PACK, pair.x), placed(pack * PACK + 1, pair.y)}, pair);
      }
      const f32 target_share = own_quad().reduce(moment, Add{}) * (2.0f / LAST / WHOLE_MASS) - 1.0f;
      means[r] = own[r].mean, log2_mass[r] = own[r].log2_mass;
      q_grads[r] = huber_gradient(loss, means[r] - loss.value_range * target_share);
    }
    if (loss.cql_weight != 0.0f)
#pragma unroll
      for (i32 r = 0; r < 2; ++r)
        q_grads[r] += loss.cql_weight * ACTIONS *
                      cql_gradient(size, loss, q + (bars[r] * LEVELS + level) * ACTIONS, action);
    __syncwarp();
    Element* written = reinterpret_cast<Element*>(logit_grads) + level * size.bars * PACK +
                       action * ATOM_PACKS * pack_stride + 2 * place_in_quad();
#pragma unroll
    for (i32 pack = 0; pack < ATOM_PACKS; ++pack, written += pack_stride) {
      Pair pairs[2];
#pragma unroll
      for (i32 r = 0; r < 2; ++r) {
        auto gradient = [&](i32 i) {
          const f32 wanted = masses.take(r, Atoms::atom(i));
          const f32 log2_given = fmaf(logits.values[r][i], LOG2_E, -log2_mass[r]);
          divergence[r] = fmaf(wanted, log2_of(fmaxf(wanted, 1e-30f)) - log2_given, divergence[r]);
          const f32 pull = fmaf(values.values[0][i] - means[r], q_grads[r], 1.0f);
          return fmaf(two_to_the(log2_given), pull, -wanted) * shares[r];
        };
        pairs[r] = pair_of(gradient(2 * pack), gradient(2 * pack + 1));
        store(written + bars[r] * PACK, pairs[r]);
      }
#pragma unroll
      for (i32 chunk = 0; chunk < ARRANGED_CHUNKS; ++chunk) {
        const StoredPack weights = IS_EARLY ? early[pack][chunk] : backward_weights(pack, chunk);
#pragma unroll
        for (i32 i = 0; i < PACK / 2; ++i)
          grads.add_pair(pairs[0], pairs[1], weights.pairs[i], chunk - chunk % 2,
                         chunk % 2 * PACK / 2 + i);
      }
    }
  }

  for (i32 r = 0; r < 2; ++r) {
    const f32 sum = own_quad().reduce(divergence[r], Add{}) * (1.0f / LOG2_E);
    const f32 mass = own_quad().reduce(outside[r], Add{}) * (1.0f / WHOLE_MASS);
    const i64 part = (bars[r] * LEVELS + level) * SHARERS + sharer;
    if (place_in_quad() == 0) divergences[part] = sum, clipped[part] = mass;
  }
  Rows<HEAD_SPAN>::each([&](i32 r, i32 chunk, i32 at) {
    const Pack units = widened(head.hidden[r][chunk]);
    const i64 row = (bars[r] * SHARERS + sharer) * LEVELS + level;
    store(reinterpret_cast<Element*>(hidden_grads) + row * HEAD_SPAN + at,
          where_above(units, Pack{}, grads.packs[r][chunk], Pack{}));
    if (sharer == 0)
      store(reinterpret_cast<Element*>(hidden) + (level * size.bars + bars[r]) * HEAD_SPAN + at,
            units);
  });
}

// Adds up each bar's `hidden_grads`, into the gradient of the head's product.
FXBT_KERNEL void sum_levels(PassDims size, const u8* hidden_grads, u8* head_grads) {
  constexpr i32 PARTS = SHARERS * LEVELS, PACKS = HEAD_SPAN / PACK;
  for_threads(size.bars * PACKS, [&](u32 index) {
    const Element* own = reinterpret_cast<const Element*>(hidden_grads) +
                         i64(index / PACKS) * PARTS * HEAD_SPAN + index % PACKS * PACK;
    Pack sum{};
#pragma unroll
    for (i32 part = 0; part < PARTS; ++part) sum = sum + load(own + part * HEAD_SPAN);
    store(reinterpret_cast<Element*>(head_grads) + i64(index) * PACK, sum);
  });
}
