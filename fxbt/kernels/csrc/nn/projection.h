// The categorical projection of a target distribution onto the support. It gives what `project` in
// rewards.h does, with a row's lanes sharing the work.
//
// Each source atom adds its mass to the two atoms around its new place. Masses are added as
// integers, so the order in which lanes get there changes no bit.
#pragma once
#include "loss.h"
#include "softmax.h"

#ifdef __CUDACC__

// The projected mass of each atom of one row. In shared memory, for blocks of up to 128 threads. A
// spare word after each pack puts every lane of a warp in a bank of its own.
struct Masses {
  i32* row;

  FXBT_FN Masses(Lanes lanes, i32) {
    __shared__ i32 words[128 * (PACK + 1)];
    row = words + (threadIdx.x - lanes.first) * (PACK + 1);
    for (i32 i = 0; i < PACK; ++i) row[lanes.first * (PACK + 1) + i] = 0;
    __syncwarp();
  }
  FXBT_FN void add(Pack below, Pack lower, Pack upper) {
    for (i32 i = 0; i < PACK; ++i) {
      const u32 atom = u32(below[i]);
      atomicAdd(row + atom + atom / PACK, __float2int_rn(lower[i]));
      atomicAdd(row + atom + 1 + (atom + 1) / PACK, __float2int_rn(upper[i]));
    }
  }
  FXBT_FN void finish() const { __syncwarp(); }
  FXBT_FN Pack at(i32 first) const {
    return pack_of([&](i32 i) { return f32(row[first + first / PACK + i]); });
  }
};

FXBT_FN Pack floor_of(Pack x) {
  return pack_of([&](i32 i) { return floorf(x[i]); });
}

#else

// An entry holds what its atom gets in the low half, and what the next atom gets in the high half.
// So a source costs one addition.
struct Masses {
  using Pairs = u64 __attribute__((vector_size(8 * PACK), aligned(8), may_alias));
  u64 pairs[1 + OWN_PACKS * PACK];

  FXBT_FN Masses(Lanes, i32 span) {
    pairs[0] = 0;
    // Most supports are this short, and a fixed length needs no call.
    memset(pairs + 1, 0, 64 * sizeof(u64));
    if (span > 64) memset(pairs + 65, 0, (span - 64) * sizeof(u64));
  }
  FXBT_FN void add(Pack below, Pack lower, Pack upper) {
    auto whole = [](Pack x) FXBT_INLINE { return __builtin_convertvector(x, IntPack); };
    const IntPack atoms = whole(below), low = whole(lower + 0.5f), high = whole(upper + 0.5f);
    const Pairs both = __builtin_convertvector(WordPack(low), Pairs) |
                       __builtin_convertvector(WordPack(high), Pairs) << 32;
    for (i32 i = 0; i < PACK; ++i) pairs[1 + atoms[i]] += both[i];
  }
  FXBT_FN void finish() const {}
  FXBT_FN Pack at(i32 first) const {
    const Pairs sums = *reinterpret_cast<const Pairs*>(pairs + 1 + first) +
                       (*reinterpret_cast<const Pairs*>(pairs + first) >> 32);
    return __builtin_convertvector(IntPack(__builtin_convertvector(sums, WordPack)), Pack);
  }
};

// For x >= 0.
FXBT_FN Pack floor_of(Pack x) {
  return __builtin_convertvector(__builtin_convertvector(x, IntPack), Pack);
}

#endif

// One row's projected distribution, its mean, and the mass that fell outside the support.
struct Projection {
  Masses masses;
  f32 clipped, mean;

  FXBT_FN Projection(Lanes lanes, i32 atoms, const Loss& loss, f32 reward, const f32* sources)
      : masses(lanes, padded(atoms)) {
    const f32 last = f32(atoms - 1);
    const f32 first_place = 0.5f * last * (1.0f - loss.discount + reward / loss.value_range);
    Pack outside{}, places{};
    each_own(lanes, padded(atoms), [&](i32, i32 at) {
      const Pack mass = load(sources + at),
                 wanted = counting_from(at) * loss.discount + first_place;
      // Written so that no NaN is converted to an integer. It still reaches the mean.
      const Pack place = at_most(where_above(wanted, Pack{}, wanted, Pack{}), all(last));
      const Pack whole = where_above(mass, Pack{}, mass * WHOLE_MASS, Pack{});
      const Pack below = at_most(floor_of(place), all(last - 1.0f)),
                 upper = whole * (place - below);
      masses.add(below, whole - upper, upper);
      outside = outside + where_above((place - wanted) * (place - wanted), Pack{}, mass, Pack{});
      places = places + mass * place;
    });
    masses.finish();
    clipped = total(lanes, outside);
    mean = loss.value_range * (total(lanes, places) * (2.0f / last) - 1.0f);
  }

  FXBT_FN Pack at(i32 first_atom) const { return masses.at(first_atom) * (1.0f / WHOLE_MASS); }
};

// Writes the gradient of one row's logits: `share` of the cross-entropy's, and `q_grad` times the
// mean's. Returns the divergence of the target from the network's distribution.
template <class T>
FXBT_FN f32 descend_row(Lanes lanes, i32 span, const Projection& target, const Softmax& online,
                        const f32* support, f32 share, f32 q_grad, T* grads) {
  const f32 log_mass = online.peak + logf(online.mass), per_mass = 1.0f / online.mass;
  Pack divergence{};
  each_own(lanes, span, [&](i32 own, i32 at) {
    const Pack wanted = target.at(at), given = online.weights[own] * per_mass;
    const Pack log_wanted = log_of(at_least(wanted, all(1e-30f)));
    divergence = divergence + wanted * (log_wanted - (online.logits[own] - log_mass));
    store(grads + at,
          (given - wanted) * share + given * (load(support + at) - online.mean) * q_grad);
  });
  return total(lanes, divergence);
}
