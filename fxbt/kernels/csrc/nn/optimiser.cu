// The kernels of a fused update that work on parameters. Before the pass they apply noise and the
// dueling sum, and after it they gather gradients and run Adam. Every kernel takes the PassDims, so
// that one compilation serves them all.
#include "dims.h"
#include "loss.h"
#include "optimiser.h"
#include "simd.h"

constexpr f64 FIRST_DECAY = 0.9, SECOND_DECAY = 0.999;
constexpr f32 ADAM_EPSILON = 1e-8f;

// Computes the number, priority beta and Adam step of each of the next `count` updates, and
// advances the counter. It runs on the device, so that a CUDA graph reads the values afresh.
FXBT_KERNEL void schedule_updates(PassDims size, Schedule schedule, i64 count, i64* counter,
                                  f32* adam_steps, f32* learning_rate, i64* updates, f32* betas,
                                  AdamStep* step_params) {
  for_teams(1, [&](Team team, u32) {
    team.each(i32(count), [&](i32 i) {
      updates[i] = *counter + i;
      const f64 progress = f64(updates[i]) / f64(schedule.updates), steps = f64(updates[i] + 1);
      const f64 root = cos(progress * 1.5707963267948966);
      const f64 rate = schedule.learning_rate * root * root;
      betas[i] = f32(schedule.first_beta + (1.0 - schedule.first_beta) * progress);
      step_params[i] = AdamStep{f32(rate), f32(rate / (1.0 - pow(FIRST_DECAY, steps))),
                                f32(1.0 / sqrt(1.0 - pow(SECOND_DECAY, steps)))};
    });
    team.wait();
    if (!team.leads()) return;
    *adam_steps = f32(*counter += count);
    *learning_rate = step_params[count - 1].learning_rate;
  });
}

// The factorised noise of one tile's weights.
struct Noise {
  const f32 *by_row, *by_column;

  FXBT_FN Noise(const ParameterTile& tile, const f32* factors)
      : by_row(factors + tile.row_noise),
        by_column(tile.column_noise < 0 ? nullptr : factors + tile.column_noise) {}
  FXBT_FN f32 at(i32 row, i32 column) const {
    return unchanging(by_row + row) * (by_column ? unchanging(by_column + column) : 1.0f);
  }
};

// Writes one tile's weights under its noise. The dueling sum value + advantage - mean advantage is
// linear, so it is applied to the weights.
template <class T>
FXBT_FN void draw_tile(Team team, const PassDims& size, const ParameterTile& tile,
                       const f32* parameters, const f32* factors, T* drawn) {
  const i32 columns = i32(tile.columns), first = i32(tile.first_row), rows = i32(tile.rows);
  const i32 atoms = i32(size.atoms), actions = i32(size.actions), stride = i32(tile.row_stride);
  const f32 *means = parameters + tile.mean, *sigmas = parameters + tile.sigma;
  const Noise noise(tile, factors);
  auto noisy = [=](i32 row, i32 column) {
    const i64 at = i64(row * columns) + column;
    return unchanging(means + at) + unchanging(sigmas + at) * noise.at(row, column);
  };
  drawn += first * stride;
  auto write = [=](i32 i, i32 column, f32 weight) { put(drawn + i * stride + column, weight); };
  if (tile.sigma < 0)
    team.each(
        rows, columns, [=](i32 i, i32 column) { return means[(first + i) * columns + column]; },
        write);
  else if (!tile.is_dueling)
    team.each(rows, columns, [=](i32 i, i32 column) { return noisy(first + i, column); }, write);
  else
    team.each(rows, columns, [=](i32 i, i32 column) {
      f32 sum = 0.0f, advantages[MAX_ACTIONS];
      for (i32 action = 0; action < actions; ++action)
        sum += advantages[action] = noisy((1 + action) * atoms + first + i, column);
      const f32 base = noisy(first + i, column) - sum / f32(actions);
      for (i32 action = 0; action < actions; ++action)
        put(drawn + (action * padded(atoms) + i) * stride + column, base + advantages[action]);
    });
}

// Writes `copies` of the weights under their noise. The last copy is the target network, which has
// the second half of `noise`.
FXBT_KERNEL void draw_weights(PassDims size, const ParameterTile* tiles, i64 count, i64 copies,
                              const f32* online, const f32* target, const f32* noise,
                              i64 noise_size, u8* operands, f32* vectors) {
  for_teams(count * copies, [&](Team team, u32 job) {
    const ParameterTile tile = tiles[job / u32(copies)];
    const i64 copy = job % u32(copies), at = tile.drawn + copy * tile.copy_stride;
    const bool is_target = copy + 1 == copies;
    auto draw = [&](auto* drawn) {
      draw_tile(team, size, tile, is_target ? target : online, noise + is_target * noise_size,
                drawn + at);
    };
    if (tile.is_operand)
      with_element(size.is_bf16, [&](auto type) { draw(as(type, operands)); });
    else
      draw(vectors);
  });
}

// The backward pass of `draw_weights`: turns the operands' gradients, `operand_gradients`, into the
// parameters'. Leaves the sum of each tile's squared gradients in `squares`.
FXBT_KERNEL void gather_gradients(PassDims size, const ParameterTile* tiles, i64 count,
                                  const u8* operand_gradients, const f32* noise, f32* gradients,
                                  f32* squares) {
  const i32 atoms = i32(size.atoms), actions = i32(size.actions);
  with_element(size.is_bf16, [&](auto type) {
    for_teams(count, [&](Team team, u32 job) {
      const ParameterTile tile = tiles[job];
      const i32 columns = i32(tile.columns), first = i32(tile.first_row), rows = i32(tile.rows);
      f32 *of_means = gradients + tile.mean, square = 0.0f;
      auto summed = [&](i32 row, i32 column) {
        const auto* at =
            as(type, operand_gradients) + tile.operand_gradients + row * tile.row_stride + column;
        if (tile.slices * tile.folds == 1) return widened(*at);
        f32 sum = 0.0f;
        for (i32 fold = 0; fold < i32(tile.folds); ++fold, at += tile.fold_stride)
#pragma unroll 8
          for (i32 slice = 0; slice < i32(tile.slices); ++slice)
            sum += widened(at[slice * tile.slice_stride]);
        return sum;
      };
      auto finish = [&](i32 row, i32 column, f32 gradient) {
        const f32 of_sigma = tile.sigma < 0 ? 0.0f : gradient * Noise(tile, noise).at(row, column);
        of_means[row * columns + column] = gradient;
        if (tile.sigma >= 0) gradients[tile.sigma + row * columns + column] = of_sigma;
        square += gradient * gradient + of_sigma * of_sigma;
      };
      if (!tile.is_dueling) {
        team.each(
            rows, columns, [&](i32 i, i32 column) { return summed(first + i, column); },
            [&](i32 i, i32 column, f32 gradient) { finish(first + i, column, gradient); });
      } else {
#ifdef __CUDACC__
        // A thread takes all actions of one weight, so that it waits for no other.
        team.each(rows, columns, [&](i32 i, i32 column) {
          const i32 atom = first + i, stride = i32(tile.row_stride);
          const auto* at = as(type, operand_gradients) + tile.operand_gradients + column;
          f32 sum = 0.0f, advantages[MAX_ACTIONS] = {};
#pragma unroll 4
          for (i32 slice = 0; slice < i32(tile.slices); ++slice, at += tile.slice_stride)
#pragma unroll
            for (i32 action = 0; action < actions; ++action)
              advantages[action] += widened(at[(action * padded(atoms) + atom) * stride]);
#pragma unroll
          for (i32 action = 0; action < actions; ++action) sum += advantages[action];
          finish(atom, column, sum);
#pragma unroll
          for (i32 action = 0; action < actions; ++action)
            finish((1 + action) * atoms + atom, column,
                   advantages[action] - sum * (1.0f / f32(actions)));
        });
#else
        // In three passes, each of which runs along the columns as whole vectors.
        auto each_advantage = [&](auto body) {
          team.each(actions * rows, columns, [&](i32 i, i32 column) {
            const i32 action = i / rows, atom = first + i % rows;
            body(action, atom, (1 + action) * atoms + atom, column);
          });
        };
        each_advantage([&](i32 action, i32 atom, i32 row, i32 column) {
          of_means[row * columns + column] = summed(action * padded(atoms) + atom, column);
        });
        team.each(rows, columns, [&](i32 i, i32 column) {
          f32 sum = 0.0f;
          for (i32 action = 1; action <= actions; ++action)
            sum += of_means[(action * atoms + first + i) * columns + column];
          finish(first + i, column, sum);
        });
        each_advantage([&](i32, i32 atom, i32 row, i32 column) {
          const f32 mean = of_means[atom * columns + column] * (1.0f / f32(actions));
          finish(row, column, of_means[row * columns + column] - mean);
        });
#endif
      }
      square = team.reduce(square, Add{});
      if (team.leads()) squares[job] = square;
    });
  });
}

// Clips the gradient, takes an Adam step and updates the target network's average. Each team takes
// `share` parameters, which like `count` is whole packs. The `span_count` parameters from
// `span_first` are left out of the average and copied to `span_copy`, so that a constraint can move
// them first.
FXBT_KERNEL void step_parameters(PassDims size, i64 count, i64 share, const f32* gradients,
                                 const f32* squares, i64 square_count, f32 max_norm,
                                 const AdamStep* step_params, f32 target_rate, i64 span_first,
                                 i64 span_count, f32* span_copy, f32* online, f32* target,
                                 f32* averages, f32* square_averages, f64* sums, f32* peaks) {
  constexpr f32 first_weight = f32(1.0 - FIRST_DECAY), second_weight = f32(1.0 - SECOND_DECAY);
  for_teams((count + share - 1) / share, [&](Team team, i64 job) {
    const AdamStep now = *step_params;
    f32 square = 0.0f;
    team.each(i32(square_count), [&](i32 i) { square += squares[i]; });
    const f32 norm = sqrtf(team.reduce(square, Add{}));
    const f32 clip = smaller(max_norm / (norm + 1e-6f), 1.0f);
    if (job == 0 && team.leads())
      sums[NORM_SUM] += norm, peaks[NORM_PEAK] = larger(norm, peaks[NORM_PEAK]);
    const i64 first = job * share;
    const i32 span_from = i32(span_first - first), span_to = span_from + i32(span_count);
    const i32 own = i32(smaller(share, count - first));
    // By value, or the compiler must assume that each store changes what it captured.
    team.each(own / PACK, [=](i32 pack) {
      const i64 at = first + pack * PACK;
      const Pack gradient = load(gradients + at) * clip, before = load(target + at);
      const Pack weight = load(online + at);
      Pack average = load(averages + at), square_average = load(square_averages + at);
      average = average + (gradient - average) * first_weight;
      square_average = square_average + (gradient * gradient - square_average) * second_weight;
      const Pack deviation = root_of(square_average) * now.deviation_scale + ADAM_EPSILON;
      const Pack moved = weight - average * now.step_size / deviation;
      const Pack index = counting_from(0), from = all(f32(span_from - pack * PACK)),
                 to = all(f32(span_to - pack * PACK)), rate = all(target_rate);
      const Pack rates = where_above(from, index, rate, where_above(to, index, Pack{}, rate));
      // A dead unit's average would decay into denormals, which are slow on a CPU.
      store(averages + at,
            where_above(all(1e-30f), at_least(average, Pack{} - average), Pack{}, average));
      store(square_averages + at, square_average);
      store(online + at, moved);
      store(target + at, before + rates * (moved - before));
    });
    team.wait();
    if (span_from < own && span_to > 0)
      team.each(own, [&](i32 i) {
        if (i >= span_from && i < span_to) span_copy[i - span_from] = online[first + i];
      });
  });
}

// Does what `shrink_inputs` in train/constraints.py does, and then updates the target network's
// average. `unshrunk` is a copy of the input layer [width, features], so that every team can
// measure all of it and write only its own `share` rows. `scratch` is [teams, 1 + parts, features].
FXBT_KERNEL void shrink_columns(PassDims size, const AdamStep* step_params, f32 shrinkage,
                                f32 target_rate, i64 share, i64 parts, const f32* unshrunk,
                                f32* scratch, f32* online, f32* target) {
  const i32 rows = i32(size.width), columns = i32(size.features), stride = i32(parts);
  for_teams((rows + share - 1) / share, [&](Team team, i32 job) {
    const f32 most = step_params->learning_rate * shrinkage;
    f32 *lengths = scratch + job * (1 + stride) * columns, *partial = lengths + columns;
    team.each(stride, columns, [&](i32 part, i32 column) {
      f32 sum = 0.0f;
#pragma unroll 16
      for (i32 row = part; row < rows; row += stride)
        sum += unshrunk[row * columns + column] * unshrunk[row * columns + column];
      partial[part * columns + column] = sum;
    });
    team.wait();
    f32 longest = 0.0f, before = 0.0f, after = 0.0f;
    team.each(columns, [&](i32 column) {
      f32 sum = 0.0f;
#pragma unroll 16
      for (i32 part = 0; part < stride; ++part) sum += partial[part * columns + column];
      longest = larger(longest, lengths[column] = sqrtf(sum));
      before += sum;
    });
    const f32 amount = smaller(most, team.reduce(longest, Larger{}) / 2);
    auto shrunk = [&](i32 column) { return larger(lengths[column] - amount, 0.0f); };
    team.each(columns, [&](i32 column) { after += shrunk(column) * shrunk(column); });
    const f32 restored = sqrtf(team.reduce(before, Add{})) / sqrtf(team.reduce(after, Add{}));
    const i32 first = job * i32(share);
    team.each(smaller(i32(share), rows - first), columns, [&](i32 i, i32 column) {
      const i32 at = (first + i) * columns + column;
      const f32 weight =
          unshrunk[at] * (shrunk(column) * restored / larger(lengths[column], 1e-12f));
      target[at] += target_rate * (weight - target[at]);
      online[at] = weight;
    });
  });
}
