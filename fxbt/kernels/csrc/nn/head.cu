// The head of a fused update on tensor cores, with a warp for each tile of bars and held level.
// Logits never leave the registers. It computes what loss.cu does between library products.
#include "fragments.h"
// After it, since it sets the sizes.
#include "branches.h"

constexpr i32 HEAD_SPAN = span_of(KNOWN_HEAD_WIDTH), ATOM_SPAN = span_of(KNOWN_ATOMS);
constexpr i32 LEVELS = KNOWN_LEVELS, ACTIONS = KNOWN_ACTIONS, ATOM_PACKS = ATOM_SPAN / PACK;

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
  const Element* weights;  // of the output layer
  const f32* bias;
  StoredPack hidden[2][chunks_in(HEAD_SPAN)] = {};

  // `vectors` has the hidden layer's bias, and then the levels' embeddings.
  FXBT_FN Head(const Element* products, OwnBars bars, i32 level, const f32* vectors,
               const Element* weights, const f32* bias)
      : weights(weights), bias(bias) {
    Rows<HEAD_SPAN>::each([&](i32 r, i32 chunk, i32 at) {
      hidden[r][chunk] =
          stored_form(rectified(load(products + bars[r] * HEAD_SPAN + at) + load(vectors + at) +
                                load(vectors + (1 + level) * HEAD_SPAN + at)));
    });
  }

  FXBT_FN const Element* weights_of(i32 action, i32 atom) const {
    return weights + (action * ATOM_SPAN + atom) * HEAD_SPAN;
  }

  FXBT_FN Atoms logits(i32 action) const {
    Atoms found = Atoms::of(bias + action * ATOM_SPAN);
#pragma unroll
    for (i32 chunk = 0; chunk < chunks_in(HEAD_SPAN); ++chunk)
#pragma unroll
      for (i32 pack = 0; pack < ATOM_PACKS; ++pack) {
        const i32 at = own_column(chunk);
        f32 *upper = found.values[0] + 2 * pack, *lower = found.values[1] + 2 * pack;
        multiply_add(hidden[0][chunk], hidden[1][chunk],
                     load_stored_if(is_inside<HEAD_SPAN>(at),
                                    weights_of(action, pack * PACK + quad_index()) + at),
                     Sums{upper[0], upper[1], lower[0], lower[1]});
      }
    return found;
  }
};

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

// The distributions to bootstrap from are kept in the order of the lanes that read them.
FXBT_FN i32 next_index(i32 tile, i32 level, i32 r, i32 pack) {
  return (((tile * LEVELS + level) * 2 + r) * ATOM_PACKS + pack) * 32 + threadIdx.x % 32;
}

// Fills `q` [steps, bars, levels, actions], and for the first step the softmax's denominators as
// powers of two. From the last two copies it makes what `next_distributions` does. `vectors`,
// `weights` and `bias` are the online network's, and the target's follow `networks` - 1 later.
FXBT_KERNEL void head_values(PassDims size, const u8* head_products, i64 networks,
                             const f32* vectors, const u8* weights, const f32* bias,
                             const f32* support, f32* q, f32* log2_masses,
                             f32* probabilities_next) {
  const i32 warp = i32(thread_index() / 32), tiles = tiles_in(size.bars), level = warp % LEVELS;
  const i32 tile = warp / LEVELS % tiles, copy = warp / LEVELS / tiles, steps = size.copies - 2;
  if (copy > steps) return;
  const OwnBars bars(tile, size.bars);
  const Atoms values = Atoms::of(support);
  auto head_of = [&](i32 copy, i64 network) {
    return Head(reinterpret_cast<const Element*>(head_products) + copy * size.bars * HEAD_SPAN, bars,
                level, vectors + network * (1 + LEVELS) * HEAD_SPAN,
                reinterpret_cast<const Element*>(weights) + network * ACTIONS * ATOM_SPAN * HEAD_SPAN,
                bias + network * ACTIONS * ATOM_SPAN);
  };

  // Each lane of a quad writes one of the four results of its rows.
  const i32 own_row = place_in_quad() % 2;
  const bool writes_q = place_in_quad() < 2;
  f32* written = (writes_q ? q + copy * size.bars * LEVELS * ACTIONS : log2_masses) +
                 ((own_row ? bars[1] : bars[0]) * LEVELS + level) * ACTIONS;
  const Head online = head_of(copy, 0);
  i32 best[2] = {};
  f32 best_q[2] = {};
#pragma unroll 1
  for (i32 action = 0; action < (copy < steps ? ACTIONS : LEVELS); ++action) {
    Atoms logits = online.logits(action);
    f32 result = 0.0f;
#pragma unroll
    for (i32 r = 0; r < 2; ++r) {
      const RowSoftmax softmax(logits.values[r], values.values[0]);
      if (action == 0 || softmax.mean > best_q[r]) best[r] = action, best_q[r] = softmax.mean;
      if (r == own_row) result = writes_q ? softmax.mean : softmax.log2_peak + log2_of(softmax.mass);
    }
    if (writes_q ? copy < steps : copy == 0) written[action] = result;
  }
  if (copy < steps) return;

  const Head target = head_of(steps + 1, networks - 1);
  Atoms chosen{};
#pragma unroll 1
  for (i32 action = 0; action < LEVELS; ++action) {
    if (!__any_sync(~0u, best[0] == action || best[1] == action)) continue;
    const Atoms logits = target.logits(action);
#pragma unroll
    for (i32 r = 0; r < 2; ++r)
#pragma unroll
      for (i32 i = 0; i < 2 * ATOM_PACKS; ++i)
        if (best[r] == action) chosen.values[r][i] = logits.values[r][i];
  }
#pragma unroll
  for (i32 r = 0; r < 2; ++r) {
    f32(&own)[2 * ATOM_PACKS] = chosen.values[r];
    const f32 per_mass = 1.0f / RowSoftmax(own, values.values[0]).mass;
#pragma unroll
    for (i32 pack = 0; pack < ATOM_PACKS; ++pack)
      reinterpret_cast<float2*>(probabilities_next)[next_index(tile, level, r, pack)] =
          float2{own[2 * pack] * per_mass, own[2 * pack + 1] * per_mass};
  }
}

// The projected masses of a warp's rows, in shared memory. As in projection.h they are added as
// integers: the bits of 1 + x count x in steps of 2^-23, and need no slow conversion.
struct ProjectedMasses {
  static constexpr i32 ONE = 0x3F800000;
  // Four rows are interleaved, and the last atom's neighbour is spare. Few lanes then share a bank.
  static constexpr i32 ATOM_STRIDE = 4, PLANE = (ATOM_SPAN + 1) * ATOM_STRIDE;
  i32* words;

  FXBT_FN ProjectedMasses(i32 warp) {
    __shared__ i32 all_words[LEVELS * 4 * PLANE];
    words = all_words + (4 * warp + quad_index() / 4) * PLANE + quad_index() % 4;
#pragma unroll
    for (i32 i = 0; i < 2 * ATOM_PACKS; ++i) at(0, Atoms::atom(i)) = at(1, Atoms::atom(i)) = ONE;
  }
  FXBT_FN i32& at(i32 r, i32 atom) const { return words[2 * r * PLANE + atom * ATOM_STRIDE]; }

  // Splits `mass` between the two atoms around `place`.
  FXBT_FN void add(i32 r, f32 place, f32 mass) const {
    const f32 shifted = __fadd_rd(place, 0x1p23f);
    const i32 upper = i32(bits_of(fmaf(mass, place - (shifted - 0x1p23f), 1.0f)));
    i32* below = &at(r, i32(bits_of(shifted) - bits_of(0x1p23f)));
    atomicAdd(below, i32(bits_of(mass + 1.0f)) - upper);
    atomicAdd(below + ATOM_STRIDE, upper - ONE);
  }

  // An atom's mass. It is then empty again.
  FXBT_FN f32 take(i32 r, i32 atom) const {
    const f32 mass = float_from_bits(at(r, atom)) - 1.0f;
    at(r, atom) = ONE;
    return mass;
  }
};

// Does what `descend_logits` does, and goes on back to the gradient of the head's product. A block
// has one tile of bars. `divergences` and `clipped` are [bars, levels], summed over the actions.
// For `weight_gradients` it leaves `hidden` [levels, bars, head], `logit_grads` [packs, levels,
// bars, PACK], `hidden_grads` [bars, levels, head] and `head_grads` [bars, head].
FXBT_KERNEL void descend_head(PassDims size, Loss loss, const u8* head_products, const f32* vectors,
                              const u8* weights, const f32* bias, const f32* support, const f32* q,
                              const f32* log2_masses, const f32* importances, const f32* rewards,
                              const i32* cells_next, const f32* probabilities_next, u8* hidden,
                              u8* logit_grads, u8* hidden_grads, u8* head_grads, f32* divergences,
                              f32* clipped) {
  const i32 tile = blockIdx.x, level = threadIdx.x / 32;
  const OwnBars bars(tile, size.bars);
  const Element* products = reinterpret_cast<const Element*>(head_products);
  const Head head(products, bars, level, vectors, reinterpret_cast<const Element*>(weights), bias);
  const Atoms values = Atoms::of(support);
  const ProjectedMasses masses(level);
  constexpr f32 LAST = KNOWN_ATOMS - 1;
  const f32 places_per_reward = 0.5f * LAST / loss.value_range;
  const f32 lowest_place = 0.5f * LAST * (1.0f - loss.discount);

  Rows<HEAD_SPAN> grads;
  f32 shares[2], divergence[2] = {}, outside[2] = {};
  for (i32 r = 0; r < 2; ++r) shares[r] = importances[bars[r]] / f32(size.bars * LEVELS * ACTIONS);
  Element* written = reinterpret_cast<Element*>(logit_grads) + level * size.bars * PACK;
  const i64 pack_stride = LEVELS * size.bars * PACK;
#pragma unroll 1
  for (i32 action = 0; action < ACTIONS; ++action) {
    f32 means[2], log2_mass[2], q_grads[2];
    __syncwarp();
#pragma unroll
    for (i32 r = 0; r < 2; ++r) {
      const i32 cell = i32(bars[r]) * LEVELS + level, row = cell * ACTIONS + action;
      const i32 level_next = __ldg(cells_next + row) - (cell - level);
      const f32 first_place = fmaf(__ldg(rewards + row), places_per_reward, lowest_place);
      means[r] = __ldg(q + row), log2_mass[r] = __ldg(log2_masses + row);
      f32 places = 0.0f;
#pragma unroll
      for (i32 i = 0; i < 2 * ATOM_PACKS; ++i) {
        const float2 sources = __ldg(reinterpret_cast<const float2*>(probabilities_next) +
                                     next_index(tile, level_next, r, i / 2));
        const f32 mass = i % 2 ? sources.y : sources.x;
        const f32 wanted = fmaf(f32(Atoms::atom(i)), loss.discount, first_place);
        const f32 place = fminf(fmaxf(wanted, 0.0f), LAST);
        masses.add(r, place, mass);
        if (place != wanted) outside[r] += mass;
        places = fmaf(mass, place, places);
      }
      const f32 target_mean =
          loss.value_range * (own_quad().reduce(places, Add{}) * (2.0f / LAST) - 1.0f);
      q_grads[r] = huber_gradient(loss, means[r] - target_mean);
      if (loss.cql_weight != 0.0f)
        q_grads[r] += loss.cql_weight * ACTIONS * cql_gradient(size, loss, q + cell * ACTIONS, action);
    }
    const Atoms logits = head.logits(action);
    __syncwarp();
#pragma unroll
    for (i32 pack = 0; pack < ATOM_PACKS; ++pack, written += pack_stride) {
      Pair pairs[2];
#pragma unroll
      for (i32 r = 0; r < 2; ++r) {
        auto gradient = [&](i32 i) {
          const f32 wanted = masses.take(r, Atoms::atom(i));
          const f32 log2_given = fmaf(logits.values[r][i], LOG2_E, -log2_mass[r]);
          divergence[r] = fmaf(wanted, log2_of(wanted + 1e-30f) - log2_given, divergence[r]);
          const f32 pull = fmaf(values.values[0][i] - means[r], q_grads[r], 1.0f);
          return fmaf(two_to_the(log2_given), pull, -wanted) * shares[r];
        };
        pairs[r] = pair_of(gradient(2 * pack), gradient(2 * pack + 1));
        store(written + bars[r] * PACK + 2 * place_in_quad(), pairs[r]);
      }
      grads.add_rows(pairs[0], pairs[1], head.weights_of(action, Atoms::atom(2 * pack)));
    }
  }

  for (i32 r = 0; r < 2; ++r) {
    const f32 sum = own_quad().reduce(divergence[r], Add{}) / LOG2_E;
    const f32 mass = own_quad().reduce(outside[r], Add{});
    if (place_in_quad() == 0)
      divergences[bars[r] * LEVELS + level] = sum, clipped[bars[r] * LEVELS + level] = mass;
  }
  Element* by_level = reinterpret_cast<Element*>(hidden_grads);
  Rows<HEAD_SPAN>::each([&](i32 r, i32 chunk, i32 at) {
    const Pack units = widened(head.hidden[r][chunk]);
    store(reinterpret_cast<Element*>(hidden) + (level * size.bars + bars[r]) * HEAD_SPAN + at, units);
    store(by_level + (bars[r] * LEVELS + level) * HEAD_SPAN + at,
          where_above(units, Pack{}, grads.packs[r][chunk], Pack{}));
  });
  __syncthreads();
  const i32 tile_bars = smaller(TILE_BARS, i32(size.bars) - tile * TILE_BARS);
  Team{}.each(tile_bars, HEAD_SPAN / PACK, [&](i32 row, i32 pack) {
    const i64 bar = tile * TILE_BARS + row;
    Pack sum{};
#pragma unroll
    for (i32 other = 0; other < LEVELS; ++other)
      sum = sum + load(by_level + (bar * LEVELS + other) * HEAD_SPAN + pack * PACK);
    store(reinterpret_cast<Element*>(head_grads) + bar * HEAD_SPAN + pack * PACK, sum);
  });
}
