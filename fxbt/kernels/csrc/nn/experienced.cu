// The kernels of a fused update that differ with experienced targets. A bar then has one held level
// and not all, and only the actions that were taken have a target.
#include "branches.h"
#include "layers.h"
#include "projection.h"

// `places` is [4, bars], as `unroll` in replay_buffer.h writes it. The first copy takes its first
// two rows, the slot and the held level, and the other copies take its last two.
FXBT_FN i64 place_of(const PassDims& size, const i64* places, u32 row, i32 field) {
  return places[(2 * (row >= size.bars) + field) * size.bars + row % u32(size.bars)];
}

// Copies the features of each copy's bars from `table` into the first layer's inputs.
FXBT_KERNEL void gather_places(PassDims size, const f32* table, const i64* places, u8* inputs) {
  const i32 count = i32(size.features), span = padded(count);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.copies * size.bars, span / PACK, [&](Lanes lanes, u32 row) {
      const f32* from = table + place_of(size, places, row, 0) * count;
      each_pack(lanes, span, [&](i32 at) {
        store(as(type, inputs) + i64(row) * span + at, input_pack(from, from, count, count, at));
      });
    });
  });
}

// `spread_levels` for the held level alone.
FXBT_KERNEL void add_held_level(PassDims size, const u8* products, const f32* vectors,
                                const i64* places, u8* hidden) {
  const i32 span = padded(size.head_width);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.copies * size.bars, span / PACK, [&](Lanes lanes, u32 row) {
      const f32* bias = vectors + row / u32(size.bars) * (1 + size.levels) * span;
      const f32* embedding = bias + (1 + place_of(size, places, row, 1)) * span;
      each_pack(lanes, span, [&](i32 at) {
        const i64 place = i64(row) * span + at;
        store(as(type, hidden) + place,
              rectified(load(as(type, products) + place) + load(bias + at) + load(embedding + at)));
      });
    });
  });
}

// Takes `grads` back through the ReLU in place. `by_level` [bars, levels, head_width] gets them at
// the held level, and zeros at the others.
FXBT_KERNEL void add_held_level_backward(PassDims size, const u8* hidden, const i64* places,
                                         u8* grads, u8* by_level) {
  const i32 span = padded(size.head_width), levels = i32(size.levels);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.bars, span / PACK, [&](Lanes lanes, u32 row) {
      const i64 held = place_of(size, places, row, 1);
      each_pack(lanes, span, [&](i32 at) {
        const i64 place = i64(row) * span + at;
        const Pack passed = where_above(load(as(type, hidden) + place), Pack{},
                                        load(as(type, grads) + place), Pack{});
        store(as(type, grads) + place, passed);
        for (i32 level = 0; level < levels; ++level)
          store(as(type, by_level) + (i64(row) * levels + level) * span + at,
                level == held ? passed : Pack{});
      });
    });
  });
}

// `descend_logits` with a row for each sample and action. `returns` and `taken` are from `unroll`.
FXBT_KERNEL void descend_taken(PassDims size, Loss loss, const f32* bias, const f32* support,
                               const f32* q, const f32* importances, const f32* returns,
                               const f32* taken, const f32* probabilities_next, u8* logits,
                               f32* divergences, f32* clipped) {
  const i32 atoms = i32(size.atoms), span = padded(atoms);
  const u32 actions = u32(size.actions);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.bars * actions, span / PACK, [&](Lanes lanes, u32 row) {
      const u32 action = row % actions, sample = row / actions;
      auto* own_logits = as(type, logits) + i64(row) * span;
      Loss own = loss;
      own.discount = returns[size.bars + sample];
      const Projection target(lanes, atoms, own, returns[sample],
                              probabilities_next + i64(sample) * span);
      const Softmax online(lanes, span, own_logits, bias + action * span, support);
      f32 q_grad = taken[row] * huber_gradient(loss, online.mean - target.mean);
      if (const f32* values = q + (row - action); loss.cql_weight != 0.0f)
        q_grad += loss.cql_weight *
                  (Branch(size, loss, values, action).soft_share(values, action) - taken[row]);
      const f32 share = importances[sample] / f32(size.bars * loss.branches);
      const f32 sum = descend_row(lanes, span, target, online, support, share * taken[row],
                                  share * q_grad, own_logits);
      if (lanes.first == 0) divergences[row] = sum * taken[row], clipped[row] = target.clipped;
    });
  });
}

// `sample_stats` for those rows. The episodes' `gains` are shared out among the samples.
FXBT_KERNEL void taken_stats(PassDims size, Loss loss, const f32* q, const f32* taken,
                             const f32* gains, i64 episodes, const f32* divergences,
                             const f32* clipped, f32* stats) {
  for_threads(size.bars, [&](i64 sample) {
    auto stat = [&](i64 index) -> f32& { return stats[index * size.bars + sample]; };
    const i64 first = sample * size.actions;
    f32 divergence = 0.0f, sum = 0.0f, low = -q[first], high = q[first], gain = 0.0f, square = 0.0f;
    for (i64 row = first; row < first + size.actions; ++row) {
      divergence += divergences[row], sum += q[row];
      low = larger(low, -q[row]), high = larger(high, q[row]);
      stat(SHARES + row - first) = taken[row];
    }
    for (i64 episode = sample; episode < episodes; episode += size.bars)
      gain += gains[episode], square += gains[episode] * gains[episode];
    const f32 weight = f32(size.bars) / f32(episodes);
    stat(DIVERGENCE) = larger(divergence / f32(loss.branches), 1e-9f);
    stat(GAIN) = gain * weight, stat(GAIN_SQUARE) = square * weight;
    stat(Q_MEAN) = sum / f32(size.actions), stat(CLIPPED) = clipped[first];
    stat(Q_LOW_NEGATED) = low, stat(Q_HIGH) = high;
  });
}
