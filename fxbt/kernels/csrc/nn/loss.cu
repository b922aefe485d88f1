// The loss of a fused update: its gradient with respect to the logits, and statistics of the batch.
// The target distributions are never stored.
#include "branches.h"
#include "projection.h"

// Double Q, for each cell: the target network's distribution for the online network's best
// exposure. `logits` is [2, cells, levels, atoms] and `bias` [2, actions, atoms].
FXBT_KERNEL void next_distributions(PassDims size, i64 cells, const u8* logits, const f32* bias,
                                    const f32* support, f32* probabilities) {
  const i32 span = padded(size.atoms), levels = i32(size.levels);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(cells, span / PACK, [&](Lanes lanes, i64 cell) {
      const auto* online = as(type, logits) + cell * levels * span;
      i32 best = 0;
      f32 best_q = 0.0f;
#pragma unroll 5
      for (i32 level = 0; level < levels; ++level) {
        const f32 q =
            Softmax(lanes, span, online + level * span, bias + level * span, support).mean;
        if (level == 0 || q > best_q) best = level, best_q = q;
      }
      const Softmax target(lanes, span, online + (cells * levels + best) * span,
                           bias + (size.actions + best) * span, support);
      each_own(lanes, span, [&](i32 own, i32 at) {
        store(probabilities + cell * span + at, target.weights[own] * (1.0f / target.mass));
      });
    });
  });
}

// Replaces the first copy's `logits` with the gradient of the loss. It does the softmax, the
// projection, the cross-entropy and the Huber and CQL terms in one pass.
FXBT_KERNEL void descend_logits(PassDims size, Loss loss, const f32* bias, const f32* support,
                                const f32* q, const f32* importances, const f32* rewards,
                                const i32* cells_next, const f32* probabilities_next, u8* logits,
                                f32* divergences, f32* clipped) {
  const i32 atoms = i32(size.atoms), span = padded(atoms);
  const u32 actions = u32(size.actions), outputs = u32(size.levels) * actions;
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.bars * outputs, span / PACK, [&](Lanes lanes, u32 row) {
      const u32 action = row % actions;
      auto* own_logits = as(type, logits) + i64(row) * span;
      const Projection target(lanes, atoms, loss, rewards[row],
                              probabilities_next + i64(cells_next[row]) * span);
      const Softmax online(lanes, span, own_logits, bias + action * span, support);

      f32 q_grad = huber_gradient(loss, online.mean - target.mean);
      if (loss.cql_weight != 0.0f)
        q_grad +=
            loss.cql_weight * f32(actions) * cql_gradient(size, loss, q + (row - action), action);
      const f32 share = importances[row / outputs] / f32(u32(size.bars) * outputs);
      const f32 sum =
          descend_row(lanes, span, target, online, support, share, share * q_grad, own_logits);
      if (lanes.first == 0) divergences[row] = sum, clipped[row] = target.clipped;
    });
  });
}

// Computes each sample's column of `stats` [SHARES + actions, bars], whose rows SampleStat names. A
// sample has a lane for each level. `divergences` and `clipped` have `parts` to add up in each
// cell.
FXBT_KERNEL void sample_stats(PassDims size, Loss loss, const f32* __restrict__ q, const f32* gains,
                              i64 parts, const f32* divergences, const f32* clipped,
                              f32* __restrict__ stats) {
  const i32 levels = i32(size.levels), actions = i32(size.actions), outputs = levels * actions;
  for_rows(size.bars, levels, [&](Lanes lanes, i64 sample) {
    const f32* own = q + sample * outputs;
    f32 divergence = 0.0f, outside = 0.0f, sum = 0.0f, low = -own[0], high = own[0];
    f32 best_to_hold = own[0], gain = 0.0f, chosen[MAX_ACTIONS] = {};
    for (i32 level = 1; level < levels; ++level)
      best_to_hold = larger(best_to_hold, own[level * (actions + 1)]);
    for (i32 level = lanes.first; level < levels; level += lanes.stride) {
      const i64 cell = sample * levels + level;
      const f32* values = own + level * actions;
      for (i64 part = cell * parts; part < (cell + 1) * parts; ++part)
        divergence += divergences[part], outside += clipped[part];
      const i32 third = levels + i32(loss.orders);
      const f32 exposure = Branch(size, loss, values, 0).best,
                order = Branch(size, loss, values, levels).best,
                urgency = Branch(size, loss, values, third).best;
#pragma unroll
      for (i32 action = 0; action < actions; ++action) {
        const f32 value = values[action];
        sum += value, low = larger(low, -value), high = larger(high, value);
        chosen[action] += f32(value == (action < levels  ? exposure
                                        : action < third ? order
                                                         : urgency));
        // The policy is taken to be at the level that is worth most to hold.
        if (action < levels && value == exposure && values[level] == best_to_hold)
          gain += gains[cell * actions + action];
      }
    }
    auto put_stat = [&](i32 stat, f32 value) {
      if (lanes.first == 0) stats[stat * size.bars + sample] = value;
    };
    gain = lanes.reduce(gain, Add{});
    put_stat(DIVERGENCE, larger(lanes.reduce(divergence, Add{}) / f32(outputs), 1e-9f));
    put_stat(GAIN, gain);
    put_stat(GAIN_SQUARE, gain * gain);
    put_stat(Q_MEAN, lanes.reduce(sum, Add{}) / f32(outputs));
    put_stat(CLIPPED, lanes.reduce(outside, Add{}) / f32(outputs));
    put_stat(Q_LOW_NEGATED, lanes.reduce(low, Larger{}));
    put_stat(Q_HIGH, lanes.reduce(high, Larger{}));
#pragma unroll
    for (i32 action = 0; action < actions; ++action)
      put_stat(SHARES + action, lanes.reduce(chosen[action], Add{}) * (1.0f / f32(levels)));
  });
}

// Reduces each row of `stats` over the batch, into the health statistics. The divergences also give
// the `errors` that priorities follow, relative to their mean, and the gains move the Sharpe
// reward's moments.
FXBT_KERNEL void reduce_sample_stats(PassDims size, Loss loss, const f32* stats, const i64* update,
                                     const i64* slots, const f32* emphasis, f32* errors, f64* sums,
                                     f32* peaks, f32* running_moments, f32* moments) {
  const i32 bars = i32(size.bars);
  for_teams(SHARES + size.actions, [&](Team team, i32 stat) {
    const f32* values = stats + i64(stat) * bars;
    if (stat == Q_LOW_NEGATED || stat == Q_HIGH) {
      f32 peak = values[0];
      team.each(bars, [&](i32 i) { peak = larger(peak, values[i]); });
      peak = team.reduce(peak, Larger{});
      f32& kept = peaks[stat - Q_LOW_NEGATED];
      if (team.leads()) kept = larger(peak, kept);
      return;
    }
    f32 sum = 0.0f;
    team.each(bars, [&](i32 i) { sum += values[i]; });
    const f32 mean = team.reduce(sum, Add{}) / f32(bars);
    if (stat == DIVERGENCE)
      team.each(bars, [&](i32 i) { errors[i] = values[i] / mean * emphasis[slots[i]]; });
    if (!team.leads()) return;
    sums[stat < SHARES ? 1 + stat : SHARE_SUMS + stat - SHARES] += mean;
    if (stat == DIVERGENCE) sums[0] += 1.0;
    if ((stat == GAIN || stat == GAIN_SQUARE) && loss.sharpe_weight != 0.0f) {
      f32& running = running_moments[stat - GAIN];
      running += loss.moment_weight * (mean - running);
      if ((*update + 1) % loss.epoch_updates == 0) moments[stat - GAIN] = running;
    }
  });
}
