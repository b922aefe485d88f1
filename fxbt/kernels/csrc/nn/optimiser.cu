// The parameters' side of a fused update: noise and dueling going in, and Adam coming out.
// Every kernel takes the geometry, so that one compilation serves them all.
#include "dims.h"
#include "loss.h"
#include "optimiser.h"
#include "simd.h"

constexpr f64 FIRST_DECAY = 0.9, SECOND_DECAY = 0.999;
constexpr f32 ADAM_EPSILON = 1e-8f;

// Takes the next `count` updates from the counter, so that a CUDA graph reads their values afresh.
FXBT_KERNEL void plan_updates(PassDims size, Schedule schedule, i64 count, i64* counter,
                              f32* adam_steps, f32* learning_rate, i64* updates, f32* betas,
                              AdamStep* paces) {
  for_teams(1, [&](Team team, u32) {
    team.each(i32(count), [&](i32 i) {
      updates[i] = *counter + i;
      const f64 progress = f64(updates[i]) / f64(schedule.updates), steps = f64(updates[i] + 1);
      const f64 root = cos(progress * 1.5707963267948966);
      const f64 rate = schedule.learning_rate * root * root;
      betas[i] = f32(schedule.first_beta + (1.0 - schedule.first_beta) * progress);
      paces[i] = AdamStep{f32(rate), f32(rate / (1.0 - pow(FIRST_DECAY, steps))),
                          f32(1.0 / sqrt(1.0 - pow(SECOND_DECAY, steps)))};
    });
    team.wait();
    if (!team.leads()) return;
    *adam_steps = f32(*counter += count);
    *learning_rate = paces[count - 1].learning_rate;
  });
}

struct Noise {
  const f32 *by_row, *by_column;

  FXBT_FN Noise(const ParameterTile& piece, const f32* factors)
      : by_row(factors + piece.row_noise),
        by_column(piece.column_noise < 0 ? nullptr : factors + piece.column_noise) {}
  FXBT_FN f32 at(i32 row, i32 column) const {
    return by_row[row] * (by_column ? by_column[column] : 1.0f);
  }
};

// value + advantage - mean advantage is linear, so it is applied to the weights.
template <class T>
FXBT_FN void draw_piece(Team team, const PassDims& size, const ParameterTile& piece,
                        const f32* parameters, const f32* factors, T* drawn) {
  const i32 columns = i32(piece.columns), first = i32(piece.first_row), rows = i32(piece.rows);
  const i32 atoms = i32(size.atoms), actions = i32(size.actions), stride = i32(piece.row_stride);
  const f32 *means = parameters + piece.mean, *sigmas = parameters + piece.sigma;
  const Noise noise(piece, factors);
  auto noisy = [=](i32 row, i32 column) {
    const i64 at = i64(row * columns) + column;
    return means[at] + sigmas[at] * noise.at(row, column);
  };
  drawn += first * stride;
  if (piece.sigma < 0)
    team.each(rows, columns, [=](i32 i, i32 column) {
      put(drawn + i * stride + column, means[(first + i) * columns + column]);
    });
  else if (!piece.is_dueling)
    team.each(rows, columns, [=](i32 i, i32 column) {
      put(drawn + i * stride + column, noisy(first + i, column));
    });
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

// Every copy's weights under its noise. The last copy is the target network, which has the second
// half of `noise`.
FXBT_KERNEL void draw_weights(PassDims size, const ParameterTile* pieces, i64 count,
                              const f32* online, const f32* target, const f32* noise,
                              i64 noise_size, u8* operands, f32* vectors) {
  for_teams(count * size.copies, [&](Team team, u32 job) {
    const ParameterTile piece = pieces[job / u32(size.copies)];
    const i64 copy = job % u32(size.copies), at = piece.drawn + copy * piece.copy_stride;
    const bool is_target = copy + 1 == size.copies;
    auto draw = [&](auto* drawn) {
      draw_piece(team, size, piece, is_target ? target : online, noise + is_target * noise_size,
                 drawn + at);
    };
    if (piece.is_operand)
      with_element(size.is_bf16, [&](auto type) { draw(as(type, operands)); });
    else
      draw(vectors);
  });
}

// The reverse of `draw_weights`. Leaves the sum of each piece's squared gradients in `squares`.
FXBT_KERNEL void gather_gradients(PassDims size, const ParameterTile* pieces, i64 count,
                                  const u8* slopes, const f32* noise, f32* gradients,
                                  f32* squares) {
  const i32 atoms = i32(size.atoms), actions = i32(size.actions);
  with_element(size.is_bf16, [&](auto type) {
    for_teams(count, [&](Team team, u32 job) {
      const ParameterTile piece = pieces[job];
      const i32 columns = i32(piece.columns), first = i32(piece.first_row), rows = i32(piece.rows);
      f32 *of_means = gradients + piece.mean, square = 0.0f;
      auto summed = [&](i32 row, i32 column) {
        const auto* at = as(type, slopes) + piece.slopes + row * piece.row_stride + column;
        if (piece.slices * piece.folds == 1) return widened(*at);
        f32 sum = 0.0f;
        for (i32 fold = 0; fold < i32(piece.folds); ++fold, at += piece.fold_stride)
#pragma unroll 8
          for (i32 slice = 0; slice < i32(piece.slices); ++slice)
            sum += widened(at[slice * piece.slice_stride]);
        return sum;
      };
      auto finish = [&](i32 row, i32 column, f32 gradient) {
        const f32 of_sigma =
            piece.sigma < 0 ? 0.0f : gradient * Noise(piece, noise).at(row, column);
        of_means[row * columns + column] = gradient;
        if (piece.sigma >= 0) gradients[piece.sigma + row * columns + column] = of_sigma;
        square += gradient * gradient + of_sigma * of_sigma;
      };
      if (!piece.is_dueling) {
        team.each(rows, columns,
                  [&](i32 i, i32 column) { finish(first + i, column, summed(first + i, column)); });
      } else {
        auto each_advantage = [&](auto body) {
          team.each(actions * rows, columns, [&](i32 i, i32 column) {
            const i32 action = i / rows, atom = first + i % rows;
            body(action, atom, (1 + action) * atoms + atom, column);
          });
          team.wait();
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
        team.wait();
        each_advantage([&](i32, i32 atom, i32 row, i32 column) {
          const f32 mean = of_means[atom * columns + column] * (1.0f / f32(actions));
          finish(row, column, of_means[row * columns + column] - mean);
        });
      }
      square = team.reduce(square, Add{});
      if (team.leads()) squares[job] = square;
    });
  });
}

// Clipping, Adam and the target network's average, for `share` parameters a team. Those of a
// span are left out of the average and copied, for a constraint to move them first.
FXBT_KERNEL void step_parameters(PassDims size, i64 count, i64 share, const f32* gradients,
                                 const f32* squares, i64 square_count, f32 max_norm,
                                 const AdamStep* pace, f32 target_rate, i64 span_first,
                                 i64 span_count, f32* span_copy, f32* online, f32* target,
                                 f32* averages, f32* square_averages, f64* sums, f32* peaks) {
  constexpr f32 first_weight = f32(1.0 - FIRST_DECAY), second_weight = f32(1.0 - SECOND_DECAY);
  for_teams((count + share - 1) / share, [&](Team team, i64 job) {
    const AdamStep now = *pace;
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
    team.each(own, [=](i32 i) {
      const i64 at = first + i;
      const f32 gradient = gradients[at] * clip, before = target[at];
      const f32 average = averages[at] + first_weight * (gradient - averages[at]);
      const f32 square_average =
          square_averages[at] + second_weight * (gradient * gradient - square_averages[at]);
      const f32 deviation = sqrtf(square_average) * now.deviation_scale + ADAM_EPSILON;
      const f32 weight = online[at] - now.step_size * average / deviation;
      // A dead unit's average would decay into denormals, which are slow on a CPU.
      averages[at] = magnitude(average) < 1e-30f ? 0.0f : average;
      square_averages[at] = square_average;
      online[at] = weight;
      target[at] =
          before + ((i >= span_from) & (i < span_to) ? 0.0f : target_rate) * (weight - before);
    });
    if (span_from < own && span_to > 0)
      team.each(own, [&](i32 i) {
        if (i >= span_from && i < span_to) span_copy[i - span_from] = online[first + i];
      });
  });
}

// `shrink_inputs` of constraints.py, and then the average. `unshrunk` is a copy of the input layer
// [width, features], so that every team can measure all of it and write only its own `share` rows.
// `scratch` is [teams, 1 + parts, features].
FXBT_KERNEL void shrink_columns(PassDims size, const AdamStep* pace, f32 shrinkage, f32 target_rate,
                                i64 share, i64 parts, const f32* unshrunk, f32* scratch,
                                f32* online, f32* target) {
  const i32 rows = i32(size.width), columns = i32(size.features), stride = i32(parts);
  for_teams((rows + share - 1) / share, [&](Team team, i32 job) {
    const f32 most = pace->learning_rate * shrinkage;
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
